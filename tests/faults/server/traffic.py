"""What goes on through every mishap: uploads, rollouts and check-ins. It notes what it was told."""

import hashlib
import itertools
import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime

from tests import servers
from tests.needs import DEMO_MODELS
from tinyship import Client
from tinyship.errors import Refused, TinyshipError
from tinyship.simulator import Fleet
from tinyship_device.transport import HttpTransport

MODEL = "gesture"
MIN_ACCURACY = 0.8  # "bad" passes the static gate, and only a worker finds that it falls short of this
UPLOAD_SECONDS, ROLLOUT_SECONDS = 1.5, 6
_DESCRIPTION = b"MLIR Converted."


@dataclass
class Upload:
    version: str
    data: bytes
    good: bool
    id: int | None = None  # once the server has acknowledged it
    corrupted: bool = False

    @property
    def sha256(self):
        return hashlib.sha256(self.data).hexdigest()


class Traffic(ExitStack):
    def __init__(self, site, devices, seed):
        super().__init__()
        self.client = client = self.enter_context(Client(site.url, site.token))
        self.uploads, self.refusals, self._numbers = [], Counter(), itertools.count(1)
        self._chance, self._kinds = random.Random(seed), itertools.cycle(["bad", "v2", "hybrid", "v2", "v2"])
        self.ran = set()  # each device and the hash of what it ran, or None for nothing
        client.set_evaluation(MODEL, DEMO_MODELS / "gesture-eval.npz", min_accuracy=MIN_ACCURACY)
        token = client.create_enroll_token(uses=devices + 1)["token"]
        transport = HttpTransport(site.url, site.ca)
        self.fleet = self.enter_context(Fleet(transport, token, devices, flaky=0.1, seed=seed))
        (self.probe,) = self.enter_context(Fleet(transport, token, 1)).devices
        self.devices = [*self.fleet.devices, self.probe]
        self.deliver(self.upload("v2"))

    def upload(self, kind):
        """A model that the server has not seen. It is on the list even if the upload then fails."""
        number = next(self._numbers)
        data = (DEMO_MODELS / f"gesture-{kind}.tflite").read_bytes()
        data = data.replace(_DESCRIPTION, b"%*d" % (len(_DESCRIPTION), number))
        self.uploads.append(upload := Upload(str(number), data, good=kind == "v2"))
        self.send(upload)
        return upload

    def send(self, upload):
        upload.id = self.client.publish(upload.data, MODEL, upload.version, timeout=0)["id"]

    def deliver(self, upload):
        """Roll it out to every device, on a server that is well."""
        verdict = self.client.verdict(self.client.release(upload.id), timeout=200)
        assert verdict["status"] == "signed", verdict
        rollout = self.client.start_rollout(f"{MODEL}@{upload.version}", stages=[100])["id"]

        def arrived():
            for device in self.devices:
                device.sync()
            there = all(device.versions.get(MODEL) == upload.version for device in self.devices)
            return there and self.client.rollout(rollout)["state"] == "complete"

        servers.until(arrived, seconds=120, pause=0.2)

    def checks_in(self):
        self.probe.sync()
        return self.probe.error is None

    @contextmanager
    def tolerating(self):
        try:
            yield
        except TinyshipError as error:
            self.refusals[str(error)] += 1

    @contextmanager
    def flowing(self):
        stop = threading.Event()

        def repeat(action, seconds):
            while not stop.wait(self._chance.uniform(0.5, 1.5) * seconds):
                with self.tolerating():
                    action()

        pace = {self._publish: UPLOAD_SECONDS, self._roll_out: ROLLOUT_SECONDS, self.look: 1}
        with ThreadPoolExecutor(len(pace)) as pool, self.fleet.running():
            loops = [pool.submit(repeat, action, seconds) for action, seconds in pace.items()]
            try:
                yield
            finally:
                stop.set()
        for loop in loops:
            loop.result()

    def look(self):
        """`status` hashes the active bank."""
        self.ran |= {(device.id, device.status()["models"][MODEL]["sha256"]) for device in self.devices}

    def summary(self):
        statuses = Counter(release["status"] for release in self.client.releases())
        states = Counter(rollout["state"] for rollout in self.client.rollouts())
        moment = datetime.fromisoformat
        waits = sorted(
            (moment(release["decided_at"]) - moment(release["uploaded_at"])).total_seconds()
            for release in self.client.releases()
            if release["decided_at"]
        )
        acknowledged = sum(upload.id is not None for upload in self.uploads)
        return (
            f"{acknowledged} of {len(self.uploads)} uploads acknowledged, releases {dict(statuses)}, "
            f"rollouts {dict(states)}, {len(self.ran)} models seen running on {len(self.devices)} devices. "
            f"Half the verdicts took under {waits[len(waits) // 2]:.1f} s, and the slowest {waits[-1]:.0f} s."
        )

    def _publish(self):
        self.upload(next(self._kinds))

    def _roll_out(self):
        (newest,) = self.client.releases(1, status="signed")
        with suppress(Refused):  # it is rolled out already
            self.client.start_rollout(f"{MODEL}@{newest['version']}", stages=[30, 100], soak=1)
