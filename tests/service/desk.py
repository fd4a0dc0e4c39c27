"""An operator's terminal and real agents, in front of a bench whose processes hold only their own keys."""

import io
import json
import sqlite3
import sys
from contextlib import closing, contextmanager
from functools import partial
from typing import NamedTuple

import httpx2
import pytest

from tests.service.bench import Bench
from tinyship.main import main
from tinyship.simulator import Fleet
from tinyship_device.transport import Response
from tinyship_service.audit import sequencer
from tinyship_service.audit.events import Event
from tinyship_service.audit.log import record
from tinyship_service.keys import trust
from tinyship_service.server import Server
from tinyship_service.settings import Settings


class Done(NamedTuple):
    status: int
    out: str
    err: str


class Desk(Bench):
    """`server` is the coordinator's. The API's, with the director key alone, is `api_server`."""

    def __init__(self, folder, monkeypatch, capsys, database=None):
        super().__init__(folder, database)
        self.folder, self._monkeypatch, self._capsys = folder, monkeypatch, capsys
        self.api_server, settings = self.server, self.server.settings
        self.root_pub = settings.data / "root.pub"
        own = Settings(**settings.model_dump() | {"data": folder / "coordinator", "keys": folder / "volume"})
        own.keys.mkdir()
        for role in ("release", "log"):
            (settings.keys / role).rename(own.keys / role)
        self.server = self.enter_context(closing(Server(own, self.clock)))
        monkeypatch.chdir(folder)
        monkeypatch.setenv("TINYSHIP_TOKEN", self.token)
        monkeypatch.setenv("TINYSHIP_URL", "http://testserver")
        monkeypatch.setattr(
            httpx2, "Client", partial(httpx2.Client, transport=httpx2.MockTransport(self._relay))
        )

    def _relay(self, request):
        self.step()
        answer = self.api.request(
            request.method, request.url, headers=request.headers, content=request.read()
        )
        return httpx2.Response(answer.status_code, headers=answer.headers, content=answer.content)

    def run(self, *arguments):
        """The `tinyship` command. The coordinator takes a step before each of its requests."""
        self._monkeypatch.setattr(sys, "argv", ["tinyship", *map(str, arguments)])
        self._capsys.readouterr()
        with pytest.raises(SystemExit) as exit:
            main()
        return Done(exit.value.code, *self._capsys.readouterr())

    def lines(self, *arguments):
        done = self.run(*arguments, "--json")
        assert done.status == 0, done
        return [json.loads(line) for line in done.out.splitlines()]

    def json(self, *arguments):
        (line,) = self.lines(*arguments)
        return line

    def export(self, name="log.jsonl"):
        self.json("audit", "export", name)
        return self.folder / name

    def verify(self, file=None, *options):
        """What `audit verify` finds, of a fresh export by default."""
        done = self.run("audit", "verify", file or self.export(), "--root", self.root_pub, *options, "--json")
        found = json.loads(done.out)
        assert done.status == (0 if found["verified"] else 1)
        return found

    def key(self, role):
        return next(key["id"] for key in self.lines("keys", "list") if key["role"] == role)

    def rotate(self, *arguments):
        return self.json("keys", "rotate", *arguments, "--yes")

    def trust(self):
        with self.server.read() as session:
            return trust.current(session).document

    def label(self, *devices):
        """One plain entry for each."""
        with self.server.write("test") as tx:
            for device in devices:
                record(tx, Event.DEVICE_LABELLED, device=device)

    def back_up(self):
        """Only the database, as with PostgreSQL: the keys' volumes go on."""
        self.copy("data/tinyship.db", "backup.db")

    def restore(self):
        self.copy("backup.db", "data/tinyship.db")
        with self.server.write("local:operator") as tx:
            sequencer.record_restore(self.server, tx)

    def copy(self, source, target):
        with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(target)) as new:
            old.backup(new)

    def devices(self, count, token=None):
        token = token or self.json("enroll-token", "create", "--uses", count)["token"]
        return self.enter_context(Fleet(self._transport, token, count))

    @contextmanager
    def _transport(self, method, path, headers, body):
        answer = self.api.request(method, path, headers=headers, content=body)
        yield Response(answer.status_code, dict(answer.headers), io.BytesIO(answer.content))

    def roll_out(self, fleet, version):
        started = self.json("rollout", "start", f"gesture@{version}", "--stages", "100")
        self.settle(fleet, version)
        return started["id"]

    def settle(self, fleet, version):
        """Until every device that is online runs this version, and the server knows."""
        for _ in range(20):
            arrived = all(d.versions.get("gesture") == version for d in fleet.devices if d.online)
            self.clock.advance(1)
            self.step()
            fleet.sync()
            self.step()
            if arrived:
                return
        pytest.fail(f"not at {version}: {[(d.versions, d.error) for d in fleet.devices]}")


@pytest.fixture
def desk(request, tmp_path, monkeypatch, capsys):
    on_postgres = getattr(request, "param", None) == "postgres"
    database = request.getfixturevalue("postgres").new_database() if on_postgres else None
    with Desk(tmp_path, monkeypatch, capsys, database) as running:
        yield running


on_both_databases = pytest.mark.parametrize("desk", ["sqlite", "postgres"], indirect=True)
