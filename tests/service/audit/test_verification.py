import codecs
import dataclasses
import json
import re

import pytest

from tests.service.bench import HYBRID, V2
from tinyship_protocol import documents, verify
from tinyship_protocol.log import LogError, export, signatures, tree, verification
from tinyship_protocol.log.checkpoint import to_base64
from tinyship_protocol.log.roots import Roots
from tinyship_protocol.p256 import P256Signer
from tinyship_service.audit import exporting, sequencer
from tinyship_service.audit.events import Event
from tinyship_service.keys import keyring
from tinyship_service.releases.tables import ReleaseRow


def objection(desk, lines, earlier=None):
    with pytest.raises(LogError) as refusal:
        verification.verify(lines, Roots.parse(desk.root_pub.read_bytes()), earlier)
    return str(refusal.value)


def lines_of(desk):
    return desk.export().read_bytes().splitlines(keepends=True)


def mended(lines):
    """As a careful forger would: every entry gets its number and hash anew."""
    read = list(export.Reader(lines))
    numbers = iter(range(len(read)))
    return [export.header_line(sum(not isinstance(line, str) for line in read))] + [
        export.checkpoint_line(line)
        if isinstance(line, str)
        else export.entry_line(next(numbers), tree.leaf_hash(line[2]), line[2])
        for line in read
    ]


def test_a_whole_story_verifies_and_says_what_was_not_checked(desk):
    desk.publish()
    first = desk.export("first.jsonl")
    desk.publish(V2, version="2")
    desk.publish(HYBRID, version="3")
    alone = desk.run("audit", "verify", desk.export(), "--root", desk.root_pub)
    assert (alone.status, "Signed releases: 2" in alone.out, "Not checked" in alone.out) == (0, True, True)
    assert desk.verify(None, "--since", first)["grew_from"] == desk.verify(first)["size"]


def test_every_edit_deletion_move_and_insertion_is_detected(desk):
    desk.publish()
    desk.label("a", "b")
    lines = lines_of(desk)
    for at in range(1, len(lines) - 1):
        edited = [*lines[:at], lines[at].replace(b'"actor":"', b'"actor":"x'), *lines[at + 1 :]]
        deleted, doubled = lines[:at] + lines[at + 1 :], lines[: at + 1] + lines[at:]
        moved = [*lines[:at], lines[at + 1], lines[at], *lines[at + 2 :]]
        assert f"Entry {at - 1} was changed" in objection(desk, edited)
        assert f"Entry {at - 1} is not as in the earlier export" in objection(desk, mended(edited), lines)
        for forged in (edited, deleted, doubled, moved):
            assert re.search(r"[Ee]ntry (from )?\d|No trust", objection(desk, forged))
            assert objection(desk, mended(forged))


def test_no_changed_byte_goes_unnoticed(desk):
    data = b"".join(lines_of(desk))
    for at in range(0, len(data), 3):
        assert objection(desk, (data[:at] + b"~" + data[at + 1 :]).splitlines())


def test_a_careful_forgery_is_narrowed_down_by_checkpoints(desk, monkeypatch):
    monkeypatch.setattr(exporting, "CHUNK", 4)
    for name in "abcdefghijkl":
        desk.label(name)
        desk.step()
    lines = lines_of(desk)
    index = next(json.loads(line)["index"] for line in lines if b'"device":"f"' in line)
    forged = mended([line.replace(b'"device":"f"', b'"device":"x"') for line in lines])
    assert f"from {index // 4 * 4} to {index // 4 * 4 + 3}" in objection(desk, forged)


def test_a_download_that_broke_off_is_detected(desk):
    lines = lines_of(desk)
    assert "cut short" in objection(desk, lines[:2])
    assert "cut short" in objection(desk, [*lines[:-1], lines[-1][:50]])
    assert "No checkpoint" in objection(desk, lines[:-1])
    assert "No checkpoint" in objection(desk, [export.header_line(0)])


def test_a_truncated_or_forked_log_is_detected_given_an_earlier_export(desk):
    short = desk.export("short.jsonl")
    desk.back_up()
    desk.label("a")
    long = desk.export("long.jsonl")
    assert "truncated" in desk.verify(short, "--since", long)["error"]

    desk.copy("backup.db", "data/tinyship.db")
    sequencer.witness_file(desk.server).unlink()
    desk.label("b", "c")
    fork = desk.export("fork.jsonl")
    assert desk.verify(fork)["verified"]
    assert (
        f"forked: entry {desk.verify(short)['size']} differs" in desk.verify(fork, "--since", long)["error"]
    )


def test_another_root_is_refused(desk):
    log = desk.export()
    desk.root_pub.write_bytes(Roots((P256Signer().public_key,)).pem())
    assert "another fleet" in desk.verify(log)["error"]


def test_files_verify_as_other_systems_save_them(desk):
    log = desk.export()
    for file in (log, desk.root_pub):
        file.write_bytes(codecs.BOM_UTF8 + file.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    assert desk.verify(log)["verified"]


def test_wrong_files_are_named(desk):
    log = desk.export()
    assert "does not begin like" in desk.verify(desk.root_pub)["error"]
    assert "earlier export does not verify" in desk.verify(log, "--since", desk.root_pub)["error"]
    done = desk.run("audit", "verify", log, "--root", log)
    assert (done.status, "no public root file" in done.err) == (2, True)


def misbehave(desk, event=Event.RELEASE_SIGNED, signer=None, claims=(), approver=None, **changes):
    """Sign and log a variant of the first release, as a coordinator in other hands could."""
    release = desk.publish()
    with desk.server.write("coordinator") as tx:
        log = sequencer.Appender(desk.server, tx)
        genuine = verify.read_release(tx.get(ReleaseRow, release["id"]).document).document
        signer = signer or keyring.signer(desk.server, log.chain.newest, "release")
        signed = documents.sign(dataclasses.replace(genuine, **changes), signer)
        if approver:
            log.append(Event.RELEASE_APPROVED, **signatures.describe(signed))
        log.append(event, **signatures.describe(signed) | dict(claims), document=to_base64(signed))
        log.sign()


@pytest.mark.parametrize(
    ("misdeed", "named"),
    [
        ({"sha256": bytes(32)}, "no passing report for the same bytes"),
        ({"report_sha256": bytes(32)}, "no passing report"),
        ({"profile": "other"}, "no passing report"),
        ({"self_test": None}, "no one approved"),
        ({"signer": P256Signer()}, "may not sign"),
        ({"claims": {"version": "9"}}, "version is not that of the signed document"),
        ({"event": Event.RELEASE_SIGNED_AGAIN, "sha256": bytes(32)}, "not signed before"),
    ],
)
def test_a_signature_with_nothing_behind_it_is_named(desk, misdeed, named):
    misbehave(desk, **misdeed)
    assert re.match(rf"Entry \d+ \(release.signed.*{named}", desk.verify()["error"])


def test_releases_that_were_approved_without_being_run_are_listed(desk):
    misbehave(desk, approver=True, version="2", self_test=None)
    done = desk.run("audit", "verify", desk.export(), "--root", desk.root_pub)
    assert (done.status, "Approved without being run: gesture@2" in done.out) == (0, True)


def test_an_export_never_destroys_one_that_the_log_has_left(desk):
    desk.back_up()
    desk.export()
    desk.label("only-before")
    assert desk.json("audit", "export", "log.jsonl")["kept"] is None
    evidence = (desk.folder / "log.jsonl").read_bytes()
    desk.restore()

    kept = desk.folder / desk.json("audit", "export", "log.jsonl")["kept"]

    assert kept.read_bytes() == evidence
    assert "rewound" in desk.verify("log.jsonl", "--since", kept)["error"]


def test_an_export_into_a_pipe_leaves_standard_output_to_it(desk):
    done = desk.run("audit", "export", "/dev/null")
    assert (done.status, done.out, "Wrote" in done.err) == (0, "", True)
