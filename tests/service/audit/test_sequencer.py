import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import delete, insert, select, update

from tests import needs
from tests.servers import clean_environment
from tests.service.desk import on_both_databases
from tinyship_protocol.log import entries
from tinyship_service.audit import sequencer
from tinyship_service.audit.events import Event
from tinyship_service.audit.log import record
from tinyship_service.audit.proofs import Tampered
from tinyship_service.audit.tables import CheckpointRow, EntryRow, PendingRow


def labelled(desk):
    found = desk.lines("audit", "list", "--event", "device.labelled", "--oldest-first")
    return [entry["details"]["device"] for entry in found]


def edit(desk, *statements):
    with desk.server.write("intruder") as tx:
        for statement in statements:
            tx.execute(statement)


def at(position):
    return update(EntryRow).filter_by(position=position)


def test_a_change_that_fails_leaves_no_entry(desk):
    with pytest.raises(ZeroDivisionError), desk.server.write("test") as tx:
        record(tx, Event.DEVICE_LABELLED, device="a")
        tx.flush()
        raise ZeroDivisionError
    assert labelled(desk) == []


@on_both_databases
def test_a_kill_at_any_step_loses_no_entry_and_doubles_none(desk):
    settings = desk.server.settings
    environment = clean_environment(TINYSHIP_DATABASE=settings.database, TINYSHIP_KEYS=str(settings.keys))
    command = [sys.executable, "-m", "tests.service.audit.killing"]
    kills = int(subprocess.run(command, env=environment, cwd=needs.ROOT, check=True, stdout=-1).stdout)
    changes = [token["name"] for token in desk.lines("token", "list")]
    logged = desk.lines("audit", "list", "--event", "token.created", "--oldest-first")
    assert 10 < len(changes) < kills
    assert [entry["details"]["name"] for entry in logged] == changes
    assert desk.verify()["verified"]


@on_both_databases
def test_two_coordinators_and_two_writers_make_one_log(desk):
    def work(name):
        for number in range(15):
            desk.label(f"{name}{number}")
            sequencer.step(desk.server)

    with ThreadPoolExecutor() as pool:
        list(pool.map(work, "ab"))
    assert sorted(labelled(desk)) == sorted(f"{name}{number}" for name in "ab" for number in range(15))
    assert desk.verify()["verified"]


STRAY = {"hashes": bytes(32), "reached": "", "actor": "", "event": ""}
FORGED = entries.encode(0, "token:admin", Event.DEVICE_RETIRED, {})


@pytest.mark.parametrize(
    ("statements", "named"),
    [
        ([at(4).values(entry=FORGED)], "Entry 4 was changed"),
        ([delete(EntryRow).filter_by(position=4)], "Entry 5 stands where entry 4 belongs"),
        (
            [at(4).values(position=-1), at(5).values(position=4), at(-1).values(position=5)],
            "changed or moved",
        ),
        ([insert(EntryRow).values(position=900, entry=FORGED, **STRAY)], "Entry 900 stands where"),
    ],
    ids=["edit", "delete", "reorder", "insert"],
)
@on_both_databases
def test_tampering_in_the_database_is_detected(desk, statements, named):
    desk.label(*"abcdefgh")
    desk.step()
    edit(desk, *statements)
    assert named in desk.verify()["error"]


def test_new_checkpoints_never_bless_an_edited_entry(desk):
    desk.label(*"abcdefgh")
    desk.step()
    edit(desk, at(4).values(entry=FORGED))
    desk.label("i")
    assert "Entry 4 was changed" in desk.verify()["error"]


def test_the_coordinator_signs_no_log_that_was_cut_short(desk):
    size = desk.verify()["size"]
    desk.label("a", "b")
    desk.step()
    edit(
        desk,
        delete(EntryRow).where(EntryRow.position >= size),
        delete(CheckpointRow).where(CheckpointRow.size > size),
    )
    desk.label("c")
    with pytest.raises(Tampered, match=f"it had {size + 2}"):
        sequencer.step(desk.server)
    with desk.server.read() as session:
        assert len(session.scalars(select(PendingRow)).all()) == 1


@pytest.mark.parametrize("found", [b"\xff\n", entries.encode(0, "coordinator", Event.RELEASE_SIGNED, {})])
def test_what_no_process_queued_is_quoted_and_blocks_nothing(desk, found):
    edit(desk, insert(PendingRow).values(entry=found))
    desk.label("a")
    assert labelled(desk) == ["a"]
    assert desk.verify()["refused_entries"] == 1


def test_a_restore_is_explained_and_the_log_goes_on(desk):
    older = desk.export("older.jsonl")
    desk.back_up()
    desk.label("lost")
    before = desk.export("before.jsonl")
    desk.restore()
    desk.label("new")
    after = desk.export("after.jsonl")

    (restored,) = desk.lines("audit", "list", "--event", "server.restored")
    assert f"\n{restored['details']['kept'] + 1}\n" in restored["details"]["last_checkpoint"]
    assert [notice["index"] for notice in desk.verify(after, "--since", older)["restores"]] == [
        restored["index"]
    ]
    error = desk.verify(after, "--since", before)["error"]
    assert f"rewound. Entry {restored['index']} says that local:operator restored a backup" in error
