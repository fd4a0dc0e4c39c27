"""The folders that each released version wrote. They are made by make.py, and their keys are public."""

import json
import shutil
from importlib.metadata import version

import pytest

from tests import servers
from tests.stored.make import HERE, deliver, device
from tinyship import Client
from tinyship.exported import ExportedLog

STORED = sorted(HERE.glob("*.zip"))


@pytest.fixture(params=STORED, ids=lambda path: path.name.partition("-")[0])
def stored(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path)
    return tmp_path


def running(text):
    model = json.loads(text)["models"]["gesture"]
    return model["version"], model["state"]


def test_this_version_is_stored():
    assert any(path.name.startswith(f"{version('tinyship')}-") for path in STORED)


def test_server_and_device_go_on_from_their_folders(stored):
    board, settings = stored / "device", stored / "device" / "settings.json"
    with (
        servers.serve(stored / "data", TINYSHIP_CONCURRENCY="1") as live,
        Client(live.url, live.token) as client,
    ):
        settings.write_text(json.dumps(json.loads(settings.read_text()) | {"url": live.url}))
        assert running(device(live, board, "sync")) == ("2", "confirmed")
        assert client.device("stored")["labels"] == {"site": "lab"}
        assert [release["status"] for release in client.releases()] == ["signed", "rejected", "signed"]

        client.roll_back(next(client.rollouts())["id"])
        servers.until(lambda: running(device(live, board, "sync")) == ("1", "confirmed"))
        live.json("keys", "rotate", "release", "--root", stored / "root.pem", "--yes")
        deliver(live, client, board, "v2", "3")
        client.export_audit(stored / "later.jsonl")
    found = ExportedLog(stored / "later.jsonl").verify(stored / "data" / "root.pub", stored / "audit.jsonl")
    assert 0 < found["grew_from"] < found["size"]


def test_backup_is_restored(stored):
    done = servers.run("tinyship", "restore", stored / "backup.zip", "--data", stored / "new", "--json")
    assert json.loads(done.stdout)["paused"], done.stderr
    assert (stored / "new" / "root.pub").read_bytes() == (stored / "data" / "root.pub").read_bytes()
