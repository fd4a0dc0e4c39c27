"""Each runbook of docs/keys.md, run as it is written there, on a fleet that must go on taking updates."""

import dataclasses
import re
import shlex
import shutil

import pytest

from tests import needs
from tests.service.bench import V2
from tests.service.keys.test_roots import take_root, three_roots
from tinyship_protocol import documents, verify
from tinyship_protocol.failures import ProtocolError
from tinyship_protocol.log.entries import timestamp
from tinyship_service import coordinator
from tinyship_service.audit import sequencer
from tinyship_service.keys import keyring
from tinyship_service.releases.tables import ReleaseRow

MANUAL = needs.ROOT / "docs" / "keys.md"


def follow(desk, heading, **words):
    section = MANUAL.read_text().split(f"\n### {heading}\n")[1].split("\n#")[0]
    commands = re.findall(r"(?m)^tinyship (.*)", section)
    assert commands
    for command in commands:
        arguments = [words.get(word, word) for word in shlex.split(command, comments=True)]
        asks = arguments[0] == "keys" and arguments[1] in ("rotate", "revoke", "sign")
        done = desk.run(*arguments, *["--yes"] * asks)
        assert done.status == 0, (command, done)


@pytest.fixture
def fleet(desk):
    desk.publish()
    fleet = desk.devices(1)
    desk.roll_out(fleet, "1")
    desk.export("earlier.jsonl")
    return fleet


def still_updates(desk, fleet):
    desk.publish(V2, version="3")
    desk.roll_out(fleet, "3")
    return desk.verify(None, "--since", "earlier.jsonl")["verified"]


def test_a_stolen_release_key(desk, fleet):
    take_root(desk)
    thief = keyring.signer(desk.server, desk.trust(), "release")
    desk.clock.advance(60)
    stolen_at = timestamp(desk.clock.now)
    # The worst that it allows: a release whose security version no later one can pass.
    bad = desk.publish(V2, version="2", security_version=2**32 - 1)
    desk.roll_out(fleet, "2")

    follow(desk, "Release key", KEY=desk.key("release"), TIME=stolen_at)
    assert [release["status"] for release in desk.lines("release", "list")] == ["revoked", "signed"]
    with desk.server.read() as session:
        document = verify.read_release(session.get(ReleaseRow, bad["id"]).document).document
    with pytest.raises(ProtocolError, match="may not sign"):
        verify.release(desk.trust(), documents.sign(document, thief))
    assert still_updates(desk, fleet)
    newest = desk.json("release", "list", "--limit", 1)
    assert (newest["epoch"], newest["security_version"]) == (1, 0)


def test_a_stolen_director_key(desk, fleet):
    take_root(desk)
    stolen = desk.key("director")
    follow(desk, "Director key", KEY=stolen, TIME=timestamp(0))
    assert desk.key("director") != stolen and still_updates(desk, fleet)


def test_a_stolen_log_key(desk, fleet):
    take_root(desk)
    follow(desk, "Log key", KEY=desk.key("log"))
    assert still_updates(desk, fleet)
    # A thief can continue only the log from before the rotation, which the new root file rules out.
    desk.root_pub = desk.folder / "root.pub"
    assert "older than that file" in desk.verify("earlier.jsonl")["error"]


def test_a_stolen_root_key_of_several(desk, fleet):
    ids = three_roots(desk)
    follow(desk, "One root key of several", KEY=ids["cy"])
    roots = [
        key["id"] for key in desk.lines("keys", "list") if key["role"] == "root" and not key["dropped_in"]
    ]
    assert (len(roots), ids["cy"] in roots, desk.trust().root_threshold) == (3, False, 2)
    assert "not a root" in desk.run("keys", "rotate", "log", "--root", "cy.pem", "--yes").err
    assert still_updates(desk, fleet)


def test_a_stolen_only_root_key(desk, fleet):
    take_root(desk)
    before = desk.trust()
    follow(desk, "The only root key, or the whole server")
    after = desk.trust()
    kept = [name for name, value in dataclasses.asdict(after).items() if value == getattr(before, name)]
    assert kept == ["format", "fleet", "root_threshold"] and still_updates(desk, fleet)


def test_lost_online_keys(desk, fleet, monkeypatch):
    take_root(desk)
    for server, role in ((desk.server, "log"), (desk.server, "release"), (desk.api_server, "director")):
        shutil.rmtree(server.settings.keys / role)
    (desk.server.settings.keys / "log").mkdir()
    shutil.copy(desk.root_pub, desk.server.settings.keys / "log")
    with monkeypatch.context() as ailing:  # a real coordinator's other duties go on while this one fails
        ailing.setattr(coordinator, "DUTIES", [duty for duty in coordinator.DUTIES if duty != sequencer.step])
        follow(desk, "Lost keys")
    assert still_updates(desk, fleet)
