import json
import zipfile

import pytest

from tests.needs import DEMO_MODELS
from tests.service.bench import HYBRID, V2


def refused(done, status=2):
    assert (done.status, done.out) == (status, "")
    return done.err


def test_backup_is_private_and_holds_all_that_the_database_names(node):
    node.json("eval", "set", "gesture", DEMO_MODELS / "gesture-eval.npz")
    node.publish()
    node.publish(HYBRID, version="2")
    node.work(patches=True)
    made = node.json("backup", "b.zip")
    assert (made["blobs"], made["lost_blobs"], made["root_key"]) == (3, [], True)
    assert (node.folder / "b.zip").stat().st_mode & 0o777 == 0o600
    with zipfile.ZipFile("b.zip") as contents:
        blobs = {name for name in contents.namelist() if name.startswith("blobs/")}
    assert blobs == {f"blobs/{path.name}" for path in (node.data / "blobs").iterdir()}


def test_backup_into_a_folder_is_named_after_the_time(node):
    (node.folder / "nightly").mkdir()
    assert node.json("backup", "nightly")["file"].startswith("nightly/tinyship-20")


def test_backup_replaces_only_a_backup(node):
    assert "is not a backup" in refused(node.run("backup", node.data / "tinyship.db"))
    assert node.json("backup", "b.zip")["blobs"] == 0
    node.publish()
    assert node.json("backup", "b.zip")["blobs"] == 1


def test_lost_blob_is_named_and_the_rest_is_saved(node):
    lost, kept = node.publish(), node.publish(V2, version="2")
    node.work(patches=True)
    for blob in (node.data / "blobs").iterdir():
        if blob.name != kept["sha256"]:
            blob.write_bytes(b"rot")
    done = node.run("backup", "b.zip", "--json")
    assert (done.status, json.loads(done.out)["lost_blobs"]) == (1, [lost["sha256"]])
    with zipfile.ZipFile("b.zip") as contents:
        assert contents.read(f"blobs/{kept['sha256']}") == V2


def test_damaged_database_does_not_replace_the_last_good_backup(node):
    node.json("backup", "b.zip")
    good = (node.folder / "b.zip").read_bytes()
    node.stop()
    with (node.data / "tinyship.db").open("r+b") as file:
        file.seek(5 * 4096)
        file.write(b"\xff" * 4096)
    assert "No backup was made" in refused(node.run("backup", "b.zip"))
    assert (node.folder / "b.zip").read_bytes() == good


def test_folder_with_no_server_is_not_backed_up(node):
    assert "not a server's data folder" in refused(node.run("backup", "b.zip", "--data", "elsewhere"))
    assert not {"b.zip", "elsewhere"} & {path.name for path in node.folder.iterdir()}


@pytest.mark.parametrize("node", ["postgres"], indirect=True)
def test_postgresql_is_never_left_out_unasked(node):
    assert "pg_dump" in refused(node.run("backup", "b.zip"))
    assert node.json("backup", "b.zip", "--without-database")["database"] is False
    assert "--without-database" in refused(node.run("restore", "b.zip", "--yes"))
