import csv
import hashlib
import io
import json
import re

import pytest
from sqlalchemy import event

from tests import needs
from tests.service.bench import HYBRID, V1, V2
from tests.service.desk import on_both_databases
from tinyship import Client
from tinyship_protocol.log.entries import timestamp
from tinyship_service import coordinator
from tinyship_service.audit import search, sequencer, tracing
from tinyship_service.audit.events import Event
from tinyship_service.audit.log import record
from tinyship_service.audit.tables import SUBJECTS


def listed(desk, *options):
    return [entry["index"] for entry in desk.lines("audit", "list", *options)]


@on_both_databases
def test_filters_and_pages_agree_with_reading_everything(desk):
    events = [Event.DEVICE_CONFIRMED, Event.DEVICE_FAILED, Event.ROLLOUT_HALTED]
    start = desk.clock.now
    for second in range(1, 10):
        desk.clock.now = start + second
        with desk.server.write(f"actor{second % 2}") as tx:
            for n in range(130):
                record(tx, events[n % 3], device=f"d{n % 50}", model=f"m{n % 2}", rollout=n % 4)
    everything = desk.lines("audit", "list")
    assert [entry["index"] for entry in everything] == list(reversed(range(len(everything))))

    def where(test):
        return [
            e["index"] for e in everything if test(e | e["details"] | {"family": e["event"].split(".")[0]})
        ]

    assert listed(desk, "--event", "Device", "--model", "m1", "--actor", "actor0") == where(
        lambda e: e["family"] == "device" and e["model"] == "m1" and e["actor"] == "actor0"
    )
    assert listed(desk, "--event", "rollout.halted", "--device", "d2", "--rollout", 2) == where(
        lambda e: e["family"] == "rollout" and e["device"] == "d2" and e["rollout"] == 2
    )
    since, until = timestamp(start + 3), timestamp(start + 5)
    window = where(lambda e: since <= e["time"] < until)
    assert listed(desk, "--since", since, "--until", until) == window
    assert listed(desk, "--since", since, "--after", window[9], "--limit", 3) == window[10:13]
    assert listed(desk, "--oldest-first", "--after", 4, "--limit", 2) == [5, 6]
    assert f"--after {len(everything) - 100}" in desk.run("audit", "list").err


def test_no_search_reads_the_table_where_an_index_would_do(desk):
    plans = []

    def explain(connection, cursor, statement, values, *_):
        if re.search(r"WHERE.*log_entries.(?!position)", statement, re.S):
            steps = cursor.connection.execute(f"EXPLAIN QUERY PLAN {statement}", values)
            plans.append(" ".join(step[3] for step in steps))

    event.listen(desk.server.engine, "before_cursor_execute", explain)
    filters = dict.fromkeys(SUBJECTS, "1") | {
        "sha256": "0" * 64,
        "actor": "a",
        "event": "key",
        "since": "2027-01-01",
    }
    with desk.server.read() as session:
        for name, value in filters.items():
            search.listing(session, search.EntryQuery(**{name: value}))
        tracing.of_model(session, "0" * 64)
    assert len(plans) > len(filters)
    assert [plan for plan in plans if "INDEX ix_log_entries" not in plan or "TEMP" in plan] == []


def test_a_reader_is_told_of_entries_that_wait_for_the_coordinator(desk, monkeypatch, caplog):
    desk.step()
    monkeypatch.setattr(
        coordinator, "DUTIES", [duty for duty in coordinator.DUTIES if duty != sequencer.step]
    )
    desk.label("a", "b")
    with Client() as client:
        assert client.checkpoint(wait=0.01)["overdue"]
    assert "newest 2 entries are missing" in caplog.text


def test_the_manual_lists_every_event():
    manual = (needs.ROOT / "docs" / "audit.md").read_text()
    assert [name for name in Event if f"`{name}`" not in manual] == []


def test_entries_after_an_index_serve_as_an_outbox(desk):
    desk.label(*"abc")
    desk.step()
    with desk.server.read() as session:
        first, *rest = search.after(session, -1, [Event.DEVICE_LABELLED, Event.ROLLOUT_HALTED])
        assert search.after(session, first.index, [Event.DEVICE_LABELLED], limit=1) == rest[:1]
    assert [entry.details["device"] for entry in (first, *rest)] == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        (["--event", "release.sined"], "release.signed"),
        (["--event", "nonsense"], "rollout"),
        (["--since", "last week"], "2027-03-01"),
        (["--device", "a b"], "device is not valid"),
    ],
)
def test_a_mistyped_filter_is_refused(desk, options, advice):
    done = desk.run("audit", "list", *options)
    assert (done.status, advice in done.err) == (2, True)


def test_no_user_text_becomes_a_formula(desk):
    texts = ["=1+1", "+1", "-1", "@A1", "\t=1", "\r=1", " =1", "\uff1d1", "a;=1", "a\n=1", 'a",=1']
    desk.label(*texts)
    options = ("audit", "list", "--event", "device", "--oldest-first", "--csv")
    desk.json(*options, "log.csv")
    written = (desk.folder / "log.csv").read_bytes().decode()
    assert written == desk.run(*options).out
    for delimiter in ",;\t":
        for row in csv.reader(io.StringIO(written), delimiter=delimiter):
            assert not any(cell.lstrip().startswith(tuple("=+-@\uff1d")) for cell in row)
    assert [json.loads(row["details"])["device"] for row in csv.DictReader(io.StringIO(written))] == texts


@on_both_databases
def test_a_model_and_a_device_are_traced_alike_on_the_server_and_in_an_export(desk):
    release = desk.publish(meta=["commit=4f2a", "data=march"])
    desk.publish(V2, version="2")
    fleet = desk.devices(2)
    desk.roll_out(fleet, "1")
    between = timestamp(desk.clock.now)
    desk.clock.advance(10)
    desk.roll_out(fleet, "2")
    file = desk.folder / "v1.tflite"
    file.write_bytes(V1)
    offline = ("--export", desk.export(), "--root", desk.root_pub)

    traced = desk.json("audit", "trace", file)
    (upload,) = traced["uploads"]
    assert (upload["uploaded_by"], upload["meta"]) == ("token:admin", {"commit": "4f2a", "data": "march"})
    assert (upload["findings"], upload["signatures"][0]["key"]) == (release["findings"], release["key_id"])
    assert sorted(run["device"] for run in traced["runs"]) == sorted(device.id for device in fleet.devices)
    assert all(run["start"] <= between < run["end"] for run in traced["runs"])
    for subject in ("gesture@1", release["sha256"].upper(), release["sha256"][:12]):
        assert (
            desk.json("audit", "trace", subject) == desk.json("audit", "trace", subject, *offline) == traced
        )
    path = f"/audit/trace/models/{release['sha256']}"
    page = desk.call("GET", path, params={"limit": 1})
    assert page["runs"] + desk.call("GET", path, params={"after": page["next"]})["runs"] == traced["runs"]

    asked = ("audit", "trace", "--device", fleet.devices[0].id)
    then = desk.json(*asked, "--at", between)
    assert ([run["version"] for run in then["running"]], then["doubt"]) == (["1"], None)
    assert desk.json(*asked, "--at", between, *offline) == then
    assert "gesture@2" in desk.run(*asked).out.splitlines()[1]
    assert "ran it: 2. Now: 0." in desk.run("audit", "trace", file).out


def test_a_time_in_which_a_device_was_away_is_a_gap(desk):
    desk.publish()
    fleet = desk.devices(1)
    desk.roll_out(fleet, "1")
    away = timestamp(desk.clock.now + 43200)
    desk.clock.advance(86400)
    for _ in range(2):
        desk.settle(fleet, "1")
    traced = desk.json("audit", "trace", "--device", fleet.devices[0].id, "--at", away)
    (gap,) = traced["gaps"]
    assert gap["start"] < away < gap["end"] and "not heard from" in traced["doubt"]


def test_a_rejected_model_is_traced_to_its_findings(desk):
    desk.publish(HYBRID)
    out = desk.run("audit", "trace", hashlib.sha256(HYBRID).hexdigest()).out
    assert "rejected" in out and "error" in out


@pytest.mark.parametrize("subject", [["0" * 64], ["gesture@9"], ["--device", "nobody"]])
def test_what_the_log_does_not_know_is_a_no(desk, subject):
    done = desk.run("audit", "trace", *subject)
    assert (done.status, done.out, "knows no" in done.err) == (1, "", True)
