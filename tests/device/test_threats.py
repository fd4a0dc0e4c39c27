"""One test for each threat. Each names the error, and finds the old model running and the flash as it was."""

import io
from contextlib import contextmanager
from dataclasses import replace

import pytest

from tests.device.conftest import weights
from tests.device.mock_server import MockServer
from tests.device.rig import Rig
from tinyship_device import director, pacing
from tinyship_device.errors import SETBACKS
from tinyship_protocol import cbor, cose, documents, verify
from tinyship_protocol.documents import Directive, Release
from tinyship_protocol.failures import Failure
from tinyship_protocol.messages import BankState, Phase
from tinyship_protocol.p256 import P256Signer


@contextmanager
def unwritten(rig):
    operations = rig.chip.operations
    yield
    assert rig.chip.operations == operations
    assert rig.versions == rig.boot().versions == {"wakeword": "1"}


@contextmanager
def only_the_spare_written(rig):
    def kept():
        slot = rig.storage.record.slot("wakeword")
        return rig.versions, slot.active, slot.floor, rig.storage.trust, rig.storage.identity

    before = kept()
    yield
    assert kept() == before
    rig.boot()
    assert kept() == before
    assert rig.storage.record.slot("wakeword").spare.state is BankState.DOWNLOADING
    assert set(rig.loaded) == {weights(1)}


def fails(rig, code):
    with pytest.raises(SETBACKS) as caught:
        rig.sync()
    assert caught.value.code is code
    return str(caught.value)


def refuses(rig, code):
    rig.sync()
    order = rig.server.reported(rig.server.order.items[0].model).order
    assert (order.phase, order.failure) == (Phase.REFUSED, code)


def bend_directive(server, **changes):
    server.bend["check-in"] = lambda _: server.directive(server.last_check_in, **changes)


class Endless(io.RawIOBase):
    given = 0

    def read(self, size):
        self.given += size
        return bytes(size)


def test_tampered_download(rig, server, second):
    server.roll_out(second)
    server.bend["blobs"] = lambda data: data[:-1] + bytes([data[-1] ^ 1])
    with only_the_spare_written(rig):
        fails(rig, Failure.HASH_MISMATCH)
    assert server.reported().order.failure == Failure.HASH_MISMATCH


def test_truncated_download(rig, server, second):
    server.roll_out(second)
    server.blobs[second.transfer.sha256] = second.data[:-100]
    with only_the_spare_written(rig):
        assert "ended at 39900 of 40000" in fails(rig, Failure.FETCH_FAILED)


def test_endless_download(rig, server, second):
    server.roll_out(second)
    endless = Endless()
    server.bend["blobs"] = lambda _: endless
    with only_the_spare_written(rig):
        assert "goes on past" in fails(rig, Failure.FETCH_FAILED)
    assert endless.given == len(second.data) + 1


@pytest.mark.parametrize("route", ["check-in", "releases", "profile"])
def test_endless_document(rig, server, second, route):
    server.roll_out(second)
    server.bend[route] = lambda _: Endless()
    with unwritten(rig):
        assert "longer than" in fails(rig, Failure.FETCH_FAILED)


@pytest.mark.parametrize("route", ["check-in", "releases"])
def test_tampered_document(rig, server, second, route):
    server.roll_out(second)
    server.bend[route] = lambda data: data.replace(b"wakeword", b"makeword")
    with unwritten(rig):
        fails(rig, Failure.BAD_SIGNATURE)


def test_release_signed_by_a_foreign_key(rig, server):
    server.roll_out(server.publish(weights(2), "2", signer=P256Signer()))
    with unwritten(rig):
        fails(rig, Failure.UNKNOWN_KEY)


def test_directive_signed_by_a_foreign_key(rig, server, second):
    server.roll_out(second)
    bend_directive(server, signer=P256Signer())
    with unwritten(rig):
        fails(rig, Failure.UNKNOWN_KEY)


@pytest.mark.parametrize("role", ["director", "root"])
def test_release_signed_by_a_key_of_the_wrong_role(rig, server, role):
    server.roll_out(server.publish(weights(2), "2", signer=getattr(server, role)))
    with unwritten(rig):
        fails(rig, Failure.UNKNOWN_KEY)


def test_directive_signed_by_a_key_of_the_wrong_role(rig, server, second):
    server.roll_out(second)
    bend_directive(server, signer=server.release_key)
    with unwritten(rig):
        fails(rig, Failure.UNKNOWN_KEY)


def test_one_kind_of_document_passed_off_as_another(rig, server, second):
    server.bend["check-in"] = lambda _: documents.sign(second.release, server.director)
    with unwritten(rig):
        fails(rig, Failure.WRONG_KIND)


def test_release_signed_by_a_dropped_key(rig, server):
    dropped = server.release_key
    server.rotate()
    rig.sync()
    server.roll_out(server.publish(weights(2), "2", signer=dropped))
    with unwritten(rig):  # version 1, which that key also signed, still runs and boots
        fails(rig, Failure.UNKNOWN_KEY)


def test_staged_release_whose_key_was_dropped_since(rig, server, second):
    server.stage_only = True
    rig.take(second)
    server.stage_only, server.release_key = False, P256Signer()
    server.issue_trust()
    fails(rig, Failure.UNKNOWN_KEY)
    with unwritten(rig):
        fails(rig, Failure.UNKNOWN_KEY)


def test_directive_signed_by_a_dropped_key(rig, server, second):
    dropped = server.director
    server.rotate()
    rig.sync()
    server.roll_out(second)
    bend_directive(server, signer=dropped, trust_version=1)
    with unwritten(rig):
        fails(rig, Failure.UNKNOWN_KEY)


def test_withheld_trust_document(rig, server, second):
    server.roll_out(second)
    bend_directive(server, trust_version=2)
    with unwritten(rig):
        assert "does not serve it" in fails(rig, Failure.UNKNOWN_KEY)


def test_trust_document_signed_by_foreign_roots(rig, server):
    server.root, server.director = P256Signer(), P256Signer()
    server.issue_trust()
    with unwritten(rig):
        fails(rig, Failure.BROKEN_TRUST_CHAIN)


def test_another_fleets_release(rig, server):
    server.roll_out(server.publish(weights(2), "2", fleet=bytes(16)))
    with unwritten(rig):
        fails(rig, Failure.WRONG_FLEET)


def test_another_fleets_directive(rig, server, second):
    server.roll_out(second)
    bend_directive(server, fleet=bytes(16))
    with unwritten(rig):
        fails(rig, Failure.WRONG_FLEET)


def test_another_devices_directive(rig, server, second):
    server.roll_out(second)
    bend_directive(server, device="device-2")
    with unwritten(rig):
        fails(rig, Failure.WRONG_DEVICE)


def test_another_models_release(rig, server):
    server.roll_out(server.publish(weights(2), "2", "vision", security_version=1))
    server.order = replace(server.order, items=(replace(server.order.items[0], model="wakeword"),))
    with unwritten(rig):
        refuses(rig, Failure.WRONG_MODEL)


def test_another_profiles_release(rig, server):
    server.roll_out(server.publish(weights(2), "2", profile="other", security_version=1))
    with unwritten(rig):
        refuses(rig, Failure.WRONG_PROFILE)


def test_another_release_than_the_one_ordered(rig, server, first, second):
    server.roll_out(second)
    server.bend["releases"] = lambda _: server.releases[first.id]
    with unwritten(rig):
        fails(rig, Failure.WRONG_RELEASE)


def test_replayed_directive(rig, server, second):
    server.roll_out(second)
    recorded = server.directive(server.last_check_in)
    server.bend["check-in"] = lambda _: recorded
    with unwritten(rig):
        fails(rig, Failure.STALE_NONCE)


def test_late_directive(rig, server, second, monkeypatch):
    def hold_back(directive):
        later = pacing.uptime() + director.NONCE_SECONDS
        monkeypatch.setattr(pacing, "uptime", lambda: later)
        return directive

    server.roll_out(second)
    server.bend["check-in"] = hold_back
    with unwritten(rig):
        assert "too late" in fails(rig, Failure.STALE_NONCE)


def test_release_under_the_floor(rig, server):
    server.roll_out(server.publish(weights(0), "0", security_version=0))
    with unwritten(rig):
        refuses(rig, Failure.UNDER_FLOOR)


def test_release_with_an_epoch_that_the_roots_never_granted(rig, server):
    server.roll_out(server.publish(weights(2), "2", epoch=1))
    with unwritten(rig):
        fails(rig, Failure.UNGRANTED_EPOCH)


def test_non_canonical_release(rig, server, second):
    padded = cbor.encode(second.release).replace(b"\x01\x01", b"\x01\x18\x01", 1)
    server.roll_out(second)
    server.bend["releases"] = lambda _: cose.sign(Release.CONTENT_TYPE, padded, server.release_key)
    with unwritten(rig):
        assert "canonical" in fails(rig, Failure.MALFORMED)


def test_non_canonical_directive(rig, server, second):
    def trailing(signed):
        payload = cose.parse(Directive.CONTENT_TYPE, signed).payload
        return cose.sign(Directive.CONTENT_TYPE, payload + b"\0", server.director)

    server.roll_out(second)
    server.bend["check-in"] = trailing
    with unwritten(rig):
        fails(rig, Failure.MALFORMED)


def test_enrolment_with_an_impostor_server(server):
    rig = Rig(MockServer())
    with pytest.raises(SETBACKS) as caught:
        rig.enroll(token=server.token)
    assert caught.value.code is Failure.BROKEN_TRUST_CHAIN
    assert (rig.boot().storage.trust, rig.storage.identity.secret) == (None, None)


def test_bank_and_release_swapped_behind_the_boot_record(rig, server):
    forged = server.publish(weights(1), "9", signer=P256Signer())
    rig.host.close()
    rig.storage.save_release(
        "wakeword", rig.storage.record.slot("wakeword").active.bank, server.releases[forged.id]
    )
    assert verify.read_release(server.releases[forged.id]).document.sha256 == forged.transfer.sha256
    assert rig.boot().versions == {}
