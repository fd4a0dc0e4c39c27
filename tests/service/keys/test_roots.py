import codecs
import shutil
import stat
import sys
from pathlib import Path

import click.termui
import pytest

from tinyship_service.keys import files
from tinyship_service.keys.settings import KeySettings
from tinyship_service.keys.setup import root_file, warnings


def take_root(desk, file="root.pem"):
    return desk.run("keys", "take-root", file, "--data", desk.api_server.settings.data)


def three_roots(desk):
    """Ann, Bo and Cy hold a root each, and any two may sign."""
    ids = {name: desk.json("keys", "new-root", f"{name}.pem")["id"] for name in ("ann", "bo", "cy")}
    new = [word for name in ids for word in ("--new-root", f"{name}.pub")]
    desk.rotate("root", *new, "--threshold", 2, "--out", "roots.json")
    desk.json("keys", "sign", "roots.json", "--root", "ann.pem", "--root", "bo.pem", "--yes")
    desk.json("keys", "import", "roots.json")
    return ids


def test_one_command_takes_the_root_off_the_server(desk, monkeypatch):
    monkeypatch.setenv("TINYSHIP_ROOT_PASSPHRASE", "correct horse")
    assert "take-root" in next(warnings(desk.api_server)) and "take-root" in desk.run("keys", "list").err
    assert take_root(desk).status == 0
    assert "take-root" not in "".join(warnings(desk.api_server))
    assert (root_file(desk.api_server), desk.run("keys", "list").err) == (None, "")
    assert stat.S_IMODE(Path("root.pem").stat().st_mode) == 0o600
    assert desk.json("audit", "list", "--event", "key.root_taken")["details"]["key"] == desk.key("root")

    assert "--root FILE" in desk.run("keys", "rotate", "log", "--yes").err
    assert desk.rotate("log", "--root", "root.pem")["trust_version"] == 2
    monkeypatch.setenv("TINYSHIP_ROOT_PASSPHRASE", "wrong")
    assert "TINYSHIP_ROOT_PASSPHRASE" in desk.run("keys", "rotate", "log", "--root", "root.pem", "--yes").err


@pytest.fixture
def typed(monkeypatch):
    """The answers that someone at a terminal will give to hidden prompts. All must be asked for."""
    answers = []
    monkeypatch.setattr(sys.stdin, "isatty", lambda: True)
    monkeypatch.setattr(click.termui, "hidden_prompt_func", lambda _: answers.pop(0))
    yield answers
    assert not answers


def test_a_terminal_is_asked_for_the_passphrase_of_a_new_root_file(desk, typed):
    typed += ["one", "one", "two", "tow", "two", "two", "", ""]
    assert take_root(desk).status == 0
    desk.json("keys", "new-root", "new.pem")
    plain = desk.run("keys", "new-root", "plain.pem")
    assert "not encrypted" in plain.err and not files.is_encrypted(Path("plain.pem").read_bytes())

    typed += ["wrong", "one", "two"]
    assert desk.rotate("root", "--root", "root.pem", "--new-root", "new.pem")["trust_version"] == 2


def test_a_root_opens_with_whichever_passphrase_is_its_own(desk, monkeypatch):
    first = root_file(desk.api_server)
    monkeypatch.setenv("TINYSHIP_KEY_PASSPHRASE", "the server's")
    monkeypatch.setenv("TINYSHIP_ROOT_PASSPHRASE", "mine")
    files.write(first, files.encode(files.load(first, None), KeySettings().key_passphrase))
    desk.json("keys", "new-root", "new.pem")
    assert desk.rotate("root", "--new-root", "new.pem")["trust_version"] == 2


def test_a_revoked_root_cannot_be_its_own_replacement(desk):
    done = desk.run("keys", "revoke", desk.key("root"), "--new-root", desk.root_pub, "--yes")
    assert (done.status, "changes nothing" in done.err, desk.trust().version) == (2, True, 1)


def test_no_key_is_lost_to_a_careless_file_name(desk):
    desk.json("keys", "new-root", "other.pem")
    other = Path("other.pem").read_bytes()
    for done in (
        take_root(desk, "other.pem"),
        take_root(desk, "data/root.pem"),
        take_root(desk, "not-mounted/root.pem"),
        desk.run("keys", "new-root", "other.pem"),
        desk.run("keys", "new-root", "not-mounted/new.pem"),
        desk.run("keys", "root-pub", "other.pem"),
        desk.run("keys", "rotate", "log", "--out", "other.pem", "--yes"),
    ):
        assert done.status and "unexpected" not in done.err
    assert root_file(desk.api_server) and Path("other.pem").read_bytes() == other


def test_a_threshold_of_roots_signs_elsewhere(desk, monkeypatch):
    fleet = desk.devices(1)
    ids = three_roots(desk)
    desk.publish()
    assert desk.rotate("release", "director", "--out", "ann.json")["lacking"] == [
        f"2 of {', '.join(ids.values())}"
    ]
    shutil.copy("ann.json", "cy.json")
    Path("cy.json").write_bytes(codecs.BOM_UTF8 + Path("cy.json").read_bytes().replace(b"\n", b"\r\n"))

    with monkeypatch.context() as elsewhere:
        elsewhere.delenv("TINYSHIP_TOKEN")
        ann, cy = (
            desk.run("keys", "sign", f"{n}.json", "--root", f"{n}.pem", "--yes") for n in ("ann", "cy")
        )
    assert "drop release key" in ann.err and "add director key" in cy.err
    assert ("signed no earlier" in ann.err, "signed no earlier" in cy.err) == (False, True)

    alone = desk.run("keys", "import", "ann.json")
    assert (alone.status, f"1 of {ids['bo']}, {ids['cy']}" in alone.err, desk.trust().version) == (
        1,
        True,
        2,
    )
    for _ in range(2):
        assert desk.json("keys", "import", "ann.json", "cy.json")["trust_version"] == 3
    desk.roll_out(fleet, "1")
    assert desk.verify()["trust_version"] == 3


def test_a_proposal_that_another_overtook_is_refused(desk):
    desk.rotate("log", "--out", "late.json")
    desk.rotate("director")
    done = desk.run("keys", "import", "late.json")
    assert (done.status, "Start again" in done.err) == (1, True)


def test_wrong_files_are_named(desk):
    desk.rotate("log", "--out", "next.json")
    desk.json("keys", "new-root", "stranger.pem")
    for arguments, named in (
        (("next.json", "--root", "stranger.pem"), "not a root of this fleet"),
        (("next.json", "--root", desk.root_pub), "private key"),
        ((desk.root_pub, "--root", "stranger.pem"), "not a proposal"),
        (("next.json",), "no root key"),
    ):
        assert named in desk.run("keys", "sign", *arguments, "--yes").err
