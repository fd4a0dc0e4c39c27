import codecs
import shutil
import stat
from pathlib import Path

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
    assert "take-root" in warnings(desk.api_server)[0] and "take-root" in desk.run("keys", "list").err
    assert take_root(desk).status == 0
    assert (warnings(desk.api_server), root_file(desk.api_server), desk.run("keys", "list").err) == (
        [],
        None,
        "",
    )
    assert stat.S_IMODE(Path("root.pem").stat().st_mode) == 0o600
    assert desk.json("audit", "list", "--event", "key.root_taken")["details"]["key"] == desk.key("root")

    assert "--root FILE" in desk.run("keys", "rotate", "log", "--yes").err
    assert desk.rotate("log", "--root", "root.pem")["trust_version"] == 2
    monkeypatch.setenv("TINYSHIP_ROOT_PASSPHRASE", "wrong")
    assert "TINYSHIP_ROOT_PASSPHRASE" in desk.run("keys", "rotate", "log", "--root", "root.pem", "--yes").err


def test_no_key_is_lost_to_a_careless_file_name(desk):
    desk.json("keys", "new-root", "other.pem")
    other = Path("other.pem").read_bytes()
    for done in (
        take_root(desk, "other.pem"),
        take_root(desk, "data/root.pem"),
        take_root(desk, "not-mounted/root.pem"),
        desk.run("keys", "new-root", "other.pem"),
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
