import dataclasses
from base64 import b64decode, b64encode

import pytest
from sqlalchemy import update

from tests.service.bench import V2
from tests.service.desk import on_both_databases
from tinyship_protocol import documents, verify
from tinyship_protocol.p256 import P256Signer
from tinyship_service.audit.proofs import Tampered
from tinyship_service.keys import files, keyring, making
from tinyship_service.keys.setup import root_file
from tinyship_service.keys.tables import KeyRow, TrustRow
from tinyship_service.releases.tables import ReleaseRow

STRANGER = P256Signer()


def hand_in(desk, signed):
    """Why the API or the coordinator refuses a document."""
    asked = desk.api.post("/api/v1/keys/imports", json={"document": b64encode(signed).decode()}).json()
    desk.step()
    return asked.get("detail") or desk.call("GET", f"/keys/imports/{asked['id']}")["trouble"]


@on_both_databases
def test_every_role_rotates_on_a_live_fleet_and_a_sleeper_catches_up(desk):
    first = desk.publish()
    desk.publish(V2, version="2")
    fleet = desk.devices(2)
    _, sleeper = fleet.devices
    desk.roll_out(fleet, "1")
    earlier = desk.export("earlier.jsonl")
    early_token = desk.json("enroll-token", "create")["token"]
    sleeper.online = False
    rollout = desk.roll_out(fleet, "2")

    desk.json("keys", "new-root", "next.pem")
    for arguments in (["release"], ["director"], ["log"], ["root", "--new-root", "next.pem"]):
        desk.rotate(*arguments)
        desk.settle(fleet, "2")
    last = desk.rotate("release", "director", "log", "--root", "next.pem")
    assert (last["trust_version"], len(last["signed_again"]), last["revoked"]) == (6, 2, [])

    sleeper.online = True
    desk.settle(fleet, "2")
    desk.settle(desk.devices(1, early_token), "2")
    desk.json("rollout", "rollback", rollout, "--yes")
    desk.settle(fleet, "1")
    again = desk.call("GET", f"/releases/{first['id']}")
    assert (again["document_id"], again["key_id"]) == (first["document_id"], desk.key("release"))
    assert desk.publish(version="3")["key_id"] == again["key_id"]
    assert desk.verify(earlier)["verified"]
    assert desk.verify(None, "--since", earlier)["trust_version"] == 6

    def folders(server):
        return {path.parent.name for path in server.settings.keys.glob("*/*.pem")}

    assert (folders(desk.api_server), folders(desk.server)) == ({"root", "director"}, {"release", "log"})


@pytest.mark.parametrize(
    ("changes", "signer", "why"),
    [
        ({"release_keys": (STRANGER.public_key,)}, None, "holds no release key"),
        ({"director_keys": (STRANGER.public_key,)}, None, "holds no director key"),
        ({"log_keys": (bytes(32),)}, None, "holds no log key"),
        ({"release_keys": (b"\4" + bytes(64),)}, None, "no P-256 key"),
        ({"root_keys": (STRANGER.public_key,)}, None, "signed by 0 of the roots of trust version 2"),
        ({"root_keys": (STRANGER.public_key,)}, STRANGER, "signed by 0 of the roots of trust version 1"),
        ({"root_threshold": 2}, None, "never meet"),
        ({"version": 3}, None, "take only 2"),
        ({"fleet": bytes(16)}, None, "another fleet"),
        ({"epoch": 2**32 - 1}, None, "rise by one"),
    ],
)
def test_a_document_that_would_lock_devices_out_is_refused(desk, changes, signer, why):
    before = desk.trust()
    root = files.signer_of(files.load(root_file(desk.api_server), None))
    document = dataclasses.replace(before, **{"version": 2} | changes)
    assert why in hand_in(desk, verify.pack_trust([documents.sign(document, signer or root)]))
    assert desk.trust() == before
    assert why in desk.json("audit", "list", "--event", "trust.refused")["details"]["reason"]


def test_bytes_that_are_no_document_are_refused(desk):
    for signed in (b"", b"\x81junk", b64decode(desk.call("GET", "/keys")["documents"][0])[:-1]):
        assert "Devices would refuse" in hand_in(desk, signed)


def test_a_dropped_key_never_comes_back(desk):
    desk.json("keys", "new-root", "next.pem")
    desk.rotate("root", "--new-root", "next.pem")
    back = ("--new-root", root_file(desk.api_server), "--root", "next.pem")
    done = desk.run("keys", "rotate", "root", *back, "--yes")
    assert (done.status, "was dropped" in done.err) == (1, True)


def test_only_an_admin_rotates_and_only_when_sure(desk, monkeypatch):
    assert "--yes" in desk.run("keys", "rotate", "log").err
    monkeypatch.setenv("TINYSHIP_TOKEN", desk.headers("operator")["Authorization"].split()[1])
    assert "admin role" in desk.run("keys", "rotate", "log", "--yes").err
    assert desk.trust().version == 1


def test_a_rotation_signs_nothing_that_is_only_in_the_database(desk):
    release = desk.publish()
    with desk.server.write("intruder") as tx:
        row = tx.get(ReleaseRow, release["id"])
        forged = dataclasses.replace(verify.read_release(row.document).document, sha256=bytes(32))
        row.document = documents.sign(forged, keyring.signer(desk.server, desk.trust(), "release"))
    outcome = desk.rotate("release")
    assert (outcome["signed_again"], outcome["revoked"]) == ([], ["gesture@1 for profile default"])


@pytest.mark.parametrize(
    ("role", "theirs"), [("release", STRANGER.public_key), ("log", bytes(32))], ids=["release", "log"]
)
def test_the_root_signs_no_key_that_was_swapped_in_the_database(desk, monkeypatch, role, theirs):
    make = making.make_asked

    def make_and_swap(server):
        make(server)
        with server.write("intruder") as tx:
            tx.execute(update(KeyRow).filter_by(role=role).values(public_key=theirs))

    monkeypatch.setattr(making, "make_asked", make_and_swap)
    done = desk.run("keys", "rotate", role, "--yes")
    assert (done.status, "does not vouch" in done.err) == (1, True)


def test_the_coordinator_signs_under_no_chain_that_the_database_made_up(desk):
    forged = dataclasses.replace(desk.trust(), root_keys=(STRANGER.public_key,))
    with desk.server.write("intruder") as tx:
        tx.execute(update(TrustRow).values(signed=verify.pack_trust([documents.sign(forged, STRANGER)])))
    with pytest.raises(Tampered, match="matches the root file"):
        desk.publish()


def test_a_restored_database_gets_back_the_trust_that_devices_hold(desk):
    desk.publish()
    fleet = desk.devices(1)
    desk.settle(fleet, None)
    desk.back_up()
    desk.rotate("release", "director", "log")
    desk.settle(fleet, None)
    held = desk.trust()
    desk.restore()
    desk.step()
    assert desk.trust() == held
    desk.roll_out(fleet, "1")
    assert desk.verify()["verified"]


def test_since_names_the_releases_before_it_asks_and_is_never_past_the_log(desk):
    desk.publish()
    second = desk.publish(version="2")
    revoke = "keys", "revoke", desk.key("release"), "--since"

    dated = desk.run(*revoke, "20270301", "--yes")
    assert (dated.status, "2027-03-01" in dated.err, desk.trust().version) == (2, True, 1)
    asked = desk.run(*revoke, second["log_index"]).err
    assert "gesture@2" in asked and "gesture@1" not in asked
    assert "No release" in desk.run(*revoke, "2999-01-01").err
