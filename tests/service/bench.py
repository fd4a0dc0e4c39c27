"""A whole server in the test's own process, with a clock and a coordinator that the test steps."""

import time
from contextlib import ExitStack, closing

from fastapi.testclient import TestClient
from sqlalchemy import select

from tests.needs import DEMO_MODELS
from tinyship_service import coordinator, setup
from tinyship_service.api import create_app
from tinyship_service.releases import jobs
from tinyship_service.releases.tables import JobRow
from tinyship_service.server import Server
from tinyship_service.settings import Settings
from tinyship_worker.jobs import SmokeJob, SmokeResult
from tinyship_worker.work import perform

V1, V2, BAD, HYBRID = (
    (DEMO_MODELS / f"gesture-{name}.tflite").read_bytes() for name in ("v1", "v2", "bad", "hybrid")
)
_smoke_results = {}  # the real interpreter's answers, which depend on the job alone


def codes(release):
    return {finding["code"] for finding in release["findings"] if finding["severity"] == "error"}


class Clock:
    def __init__(self):
        self.now = time.time()

    def __call__(self):
        return self.now

    def advance(self, seconds):
        self.now += seconds


class Bench(ExitStack):
    def __init__(self, folder, database=None, **settings):
        super().__init__()
        settings |= {"database": database} if database else {}
        self.clock = Clock()
        self.server = self.enter_context(
            closing(Server(Settings(data=folder / "data", **settings), self.clock))
        )
        setup.prepare(self.server)
        self.token = setup.admin_token_file(self.server).read_text().strip()
        self.app = create_app(self.server)
        self.api = self.enter_context(TestClient(self.app, headers={"Authorization": f"Bearer {self.token}"}))

    def call(self, method, path, **arguments):
        """The JSON of an operator API call that must succeed."""
        response = self.api.request(method, f"/api/v1{path}", **arguments)
        assert response.is_success, response.text
        return response.json()

    def headers(self, role, name=None):
        created = self.call("POST", "/tokens", json={"name": name or f"a-{role}", "role": role})
        return {"Authorization": f"Bearer {created['token']}"}

    def upload(self, data=V1, model="gesture", version="1", headers=None, **params):
        params |= {"model": model, "version": version}
        return self.api.post("/api/v1/releases", params=params, content=data, headers=headers)

    def publish(self, data=V1, model="gesture", version="1", **params):
        """The release, after its smoke test. Its patches wait for `work(patches=True)`."""
        response = self.upload(data, model, version, **params)
        assert response.is_success, response.text
        self.work()
        return self.call("GET", f"/releases/{response.json()['id']}")

    def owed(self):
        with self.server.read() as session:
            return [jobs.load(row) for row in session.scalars(select(JobRow).order_by(JobRow.release_id))]

    def answer(self, job):
        key = job.model_dump_json(exclude={"id"})
        result = _smoke_results.get(key) or perform(job, self.server.blobs)
        if isinstance(result, SmokeResult):
            _smoke_results[key] = result
        return result.model_copy(update={"id": job.id})

    def work(self, patches=False):
        """Do what a worker would with the jobs that are owed, and hand the coordinator its answers."""
        for job in self.owed():
            if patches or isinstance(job, SmokeJob):
                coordinator.take(self.server, self.answer(job))

    def step(self):
        """Every periodic duty once, and the API's write-behind before and after."""
        self.app.state.devices.flush()
        for duty in coordinator.DUTIES:
            duty(self.server)
        self.app.state.devices.flush()
