import shutil
import sqlite3
import subprocess
import zipfile
from contextlib import closing
from pathlib import Path

import pytest

from tests import needs, servers
from tests.service.backups.test_backup import refused
from tests.service.bench import V1, V2, Bench
from tinyship import Client
from tinyship.simulator import Fleet
from tinyship_service import occupancy
from tinyship_service.backups import restoring


def versions(node):
    return [release["version"] for release in node.lines("release", "list")]


def a_while(node, *fleets):
    for _ in range(4):
        node.clock.advance(1)
        node.step()
        for fleet in fleets:
            fleet.sync()


def rewritten(name, change):
    with zipfile.ZipFile(name) as old:
        parts = {part: old.read(part) for part in old.namelist()}
    change(parts)
    with zipfile.ZipFile(name, "w") as new:
        for part, content in parts.items():
            new.writestr(part, content)


@pytest.mark.parametrize("node", ["sqlite", "postgres"], indirect=True)
def test_restore_moves_no_device_until_an_operator_says_so(node):
    database, on_postgres = node.server.settings.database, node.server.engine.name == "postgresql"
    node.publish()
    moved = node.devices(2)
    first = node.roll_out(moved, "1")
    if on_postgres:
        subprocess.run([needs.program("pg_dump"), "-Fc", "-f", "db.dump", database], check=True)
    how = ["b.zip", *["--without-database"] * on_postgres]
    node.json("backup", *how)
    node.publish(V2, version="2")
    newcomers = node.devices(1)
    node.roll_out(moved, "2")
    node.settle(newcomers, "2")
    earlier = node.export("earlier.jsonl")

    if on_postgres:
        node.stop()
        address, _, name = database.rpartition("/")
        subprocess.run(
            [needs.program("dropdb"), "--maintenance-db", f"{address}/postgres", "-f", name], check=True
        )
        subprocess.run(
            [needs.program("createdb"), "--maintenance-db", f"{address}/postgres", name], check=True
        )
        assert "Load its dump first" in refused(node.run("restore", *how, "--yes"))
        subprocess.run([needs.program("pg_restore"), "-1", "-d", database, "db.dump"], check=True)
    assert node.go_back(*how)["paused"] == [first]
    assert versions(node) == ["1"]
    assert len(node.verify()["restores"]) == 1
    assert not node.verify(None, "--since", earlier)["verified"]

    node.json("rollout", "resume", first)
    a_while(node, moved, newcomers)
    (newcomer,) = newcomers.devices
    assert newcomer.error.status == 401
    newcomer.enroll(node.json("enroll-token", "create")["token"])
    a_while(node, moved, newcomers)
    assert moved.census() + newcomers.census() == {("gesture", "2"): 3}
    assert len(node.lines("device", "list", "--state", "held")) == 3

    node.json("device", "release", "--all", "--yes")
    node.settle(moved, "1")
    node.settle(newcomers, "1")


def test_lost_folder_comes_back_whole(node):
    node.publish()
    fleet = node.devices(1)
    rollout = node.roll_out(fleet, "1")
    node.json("backup", "b.zip")
    node.stop()
    shutil.rmtree(node.data)
    restored = node.go_back("b.zip")
    assert (restored["replaced"], restored["new_admin_token"]) == (None, True)
    assert {path.stat().st_mode & 0o077 for path in (node.data, *node.data.glob("keys/*/*"))} == {0}
    token = (node.data / "admin.token").read_text().strip()
    assert (
        node.call("GET", f"/rollouts/{rollout}", headers={"Authorization": f"Bearer {token}"})["state"]
        == "paused"
    )
    node.publish(V2, version="2")
    node.roll_out(fleet, "2")
    assert node.verify()["verified"]


def test_any_folder_can_take_a_restore(node):
    node.json("backup", "b.zip")
    node.json("restore", "b.zip", "--data", "50%20 sure?")
    assert (node.folder / "50%20 sure?" / "tinyship.db").exists()


def test_what_was_revoked_since_stays_revoked(node):
    node.publish()
    (device,) = node.devices(1).devices
    pipeline, enrolling = node.headers("publisher", "ci"), node.json("enroll-token", "create")
    node.json("backup", "b.zip")
    node.json("token", "revoke", "ci", "--yes")
    node.json("enroll-token", "revoke", enrolling["id"], "--yes")
    node.json("device", "retire", device.id, "--yes")
    node.json("release", "revoke", "gesture@1", "--yes")
    assert len(node.go_back("b.zip")["revoked_again"]) == 4
    assert node.api.get("/api/v1/releases", headers=pipeline).status_code == 401
    assert node.json("release", "list")["status"] == "revoked"
    assert node.call("GET", f"/devices/{device.id}")["state"] == "retired"
    assert node.verify()["verified"]


def test_later_keys_stay_and_a_root_that_left_does_not_return(node):
    node.publish()
    fleet = node.devices(1)
    node.json("backup", "b.zip")
    node.json("keys", "take-root", "root.pem")
    node.lines("keys", "rotate", "release", "director", "log", "--root", "root.pem", "--yes")
    a_while(node, fleet)
    director = node.key("director")
    node.go_back("b.zip")
    assert not list((node.data / "keys" / "root").iterdir())
    node.roll_out(fleet, "1")
    assert node.key("director") == director
    assert node.verify()["trust_version"] == 2


def test_replaced_database_is_kept_even_if_it_is_damaged(node):
    release = node.publish()
    node.json("backup", "b.zip")
    node.stop()
    (node.data / "tinyship.db").write_bytes(b"rubbish" * 1000)
    (node.data / "blobs" / release["sha256"]).write_bytes(b"rot")
    assert "tinyship restore" in servers.refusal(
        servers.run("tinyship", "serve", "--data", node.data, "--port", 0), 2
    )
    restored = node.go_back("b.zip")
    assert Path(restored["replaced"]).read_bytes() == b"rubbish" * 1000
    assert restored["revoked_again"] is None
    assert node.server.blobs.get(release["sha256"]) == V1


def test_interrupted_restore_leaves_the_old_database_and_can_be_repeated(node, monkeypatch):
    node.json("backup", "b.zip")
    node.publish()
    with monkeypatch.context() as patch:
        patch.setattr(restoring, "_replace", lambda *_: 1 / 0)
        refused(node.run("restore", "b.zip", "--yes"))
    assert versions(node) == ["1"]
    node.go_back("b.zip")
    assert versions(node) == []


def test_bad_backups_change_nothing(node, tmp_path):
    node.publish()
    node.json("backup", "b.zip")
    node.publish(V2, version="2")
    file = node.folder / "b.zip"
    good = file.read_bytes()
    assert "--yes" in refused(node.run("restore", file))
    for bad in (b"", V1, good[:-200], good.replace(V1[5000:5020], bytes(20))):
        file.write_bytes(bad)
        assert "cut short or damaged" in refused(node.run("restore", file, "--yes"))

    file.write_bytes(good)
    rewritten(file, lambda p: p.update({"backup.json": p["backup.json"].replace(b":1,", b":2,", 1)}))
    assert "Upgrade tinyship" in refused(node.run("restore", file, "--yes"))

    file.write_bytes(good)
    with (
        zipfile.ZipFile(file) as contents,
        closing(sqlite3.connect(contents.extract("tinyship.db"))) as newer,
    ):
        newer.executescript("UPDATE alembic_version SET version_num = '9999'")
    rewritten(file, lambda parts: parts.update({"tinyship.db": Path("tinyship.db").read_bytes()}))
    assert "newer tinyship" in refused(node.run("restore", file, "--yes"))

    with Bench(tmp_path / "other"):
        node.json("backup", file, "--data", tmp_path / "other" / "data")
    assert "another fleet" in refused(node.run("restore", file, "--yes"))
    assert (versions(node), node.verify()["restores"]) == (["2", "1"], [])


def test_names_in_a_backup_lead_nowhere_else(node):
    node.json("backup", "b.zip")
    strays = ("keys/../stray", "keys/log/../../stray", "blobs/../stray", "../stray")
    rewritten("b.zip", lambda parts: parts.update(dict.fromkeys(strays, b"x")))
    node.go_back("b.zip")
    assert not list(node.folder.rglob("stray"))


def test_database_that_a_process_keeps_open_is_not_replaced(node, monkeypatch):
    node.json("backup", "b.zip")
    monkeypatch.setattr(occupancy, "PATIENCE_SECONDS", 0)
    with occupancy.using(node.server):
        assert "still in use" in refused(node.run("restore", "b.zip", "--yes"))


def test_running_server_is_backed_up_and_restored_in_place(tmp_path):
    with (
        servers.serve(tmp_path / "data", TINYSHIP_CONCURRENCY="1") as live,
        Client(live.url, live.token) as client,
        Fleet(live.url, client.create_enroll_token(uses=4)["token"], 4) as fleet,
        fleet.running(),
    ):
        client.publish(V1, "gesture", "1")
        client.start_rollout("gesture@1", stages=[100])
        live.json("backup", tmp_path / "b.zip", "--data", live.data)
        client.publish(V2, "gesture", "2")
        client.start_rollout("gesture@2", stages=[100])
        servers.until(lambda: fleet.census() == {("gesture", "2"): 4})

        live.json("restore", tmp_path / "b.zip", "--data", live.data, "--yes")
        assert [rollout["state"] for rollout in client.rollouts()] == ["paused"]
        assert client.publish(V2, "gesture", "3")["status"] == "signed"
        servers.until(lambda: client.fleet()["held"] == 4, pause=0.3)
        assert fleet.census() == {("gesture", "2"): 4}
