"""`enroll-token`, `device` and `rollout`, as an operator types them, with real agents."""

import pytest

from tests.service.bench import V2
from tests.service.desk import Desk
from tests.service.fleet.wire import Wire
from tinyship.simulator import Fleet


@pytest.fixture
def desk(tmp_path, monkeypatch, capsys):
    with Desk(tmp_path, monkeypatch, capsys) as desk:
        desk.publish()
        desk.publish(V2, version="2")
        yield desk


def agents(desk, count):
    token = desk.json("enroll-token", "create", "--uses", count)["token"]
    return desk.enter_context(Fleet(Wire(desk), token, count, prefix="d"))


def test_watch_exits_with_how_the_rollout_ended(desk):
    fleet = agents(desk, 3)
    started = desk.run("rollout", "start", "gesture@1", "--stages", "50%, 100%", "--soak", "0")
    assert (started.status, "cannot roll back" in started.err) == (0, True)
    assert desk.run("rollout", "watch", 1, "--timeout", "0").status == 2
    desk.settle(fleet, "1")
    assert desk.lines("rollout", "watch", 1)[-1]["state"] == "complete"

    assert (
        "3 of 3 matching devices would get gesture@2"
        in desk.run("rollout", "start", "gesture@2", "--dry-run").out
    )
    desk.json(
        "rollout",
        "start",
        "gesture@2",
        "--guard",
        "errors<=1%",
        "--window",
        "0:00-24:00",
        "--max-downloads",
        5,
    )
    for device in fleet.devices:
        device.failing = True
    fleet.sync()
    watched = desk.run("rollout", "watch", 2)

    assert watched.status == 1
    assert "is rolled back: 2 canaries failed" in watched.out
    assert "2  health check failed (such as d-1" in watched.out
    assert "Its last try at gesture@2 failed: health check failed" in desk.run("device", "show", "d-1").out
    assert [each["state"] for each in desk.lines("rollout", "list")] == ["rolled_back", "complete"]
    assert desk.run("rollout", "resume", 2).status == 1
    assert desk.json("rollout", "pause", 1)["state"] == "paused"
    unasked = desk.run("rollout", "rollback", 1)
    assert (unasked.status, "which 3 devices run" in unasked.err) == (2, True)
    assert "stay on it" in desk.run("rollout", "rollback", 1, "--yes").err


def test_devices_are_labelled_pinned_and_retired(desk):
    fleet = agents(desk, 2)
    sheet = desk.folder / "labels.csv"
    sheet.write_bytes(b"\xef\xbb\xbfDevice;Ring\r\nd-1;beta\r\nd-2;stable\r\n")

    assert desk.json("device", "label", "--csv", sheet) == {"devices": 2, "changed": 2}
    assert desk.json("device", "label", "d-2", "site=lima", "--remove", "ring")["labels"] == {"site": "lima"}
    desk.json("device", "pin", "d-1", "gesture@2")
    fleet.sync()

    assert "gesture@2 (pinned to 2)" in desk.run("device", "list", "--label", "ring=beta").out
    assert [each["id"] for each in desk.lines("device", "list", "--running", "gesture@2")] == ["d-1"]
    assert desk.lines("device", "list", "--unseen-for", "1h") == []
    assert "1  gesture@2 (default)" in desk.run("device", "summary").out
    desk.json("rollout", "start", "gesture@1")
    assert "has no model gestur." in desk.run("device", "unpin", "d-1", "gestur").err
    assert "It runs gesture@2, and is to run 1 (rollout 1)" in desk.run("device", "unpin", "d-1").err
    assert desk.json("device", "show", "d-1")["models"]["gesture"]["pin"] is None
    assert desk.run("device", "retire", "d-1").status == 2
    assert desk.json("device", "retire", "d-1", "--yes")["state"] == "retired"
    assert desk.json("device", "release", "--all", "--yes")["changed"] == 0
    assert "2 of 2" in desk.run("enroll-token", "list").out
    assert desk.json("enroll-token", "revoke", 1, "--yes")["revoked_at"]
    for words in (["show", "nobody"], ["label", "d-2"], ["pin", "d-2", "gesture"], ["release"]):
        done = desk.run("device", *words)
        assert (done.status, done.out, "Traceback" in done.err) == (2, "", False)
