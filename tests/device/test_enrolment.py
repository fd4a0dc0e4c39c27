from dataclasses import replace

import pytest

from tests.device.conftest import weights
from tests.device.mock_server import MockServer
from tests.device.rig import Rig
from tinyship_device import enrolment
from tinyship_device.errors import DeviceError, NetworkError
from tinyship_device.factory import install
from tinyship_device.flash.simulated import Geometry, SimulatedChip
from tinyship_protocol import bundle
from tinyship_protocol.documents import Runtime
from tinyship_protocol.failures import Failure, ProtocolError


def test_enrolment_whose_reply_was_lost_can_be_repeated(server):
    rig = Rig(server)
    server.bend["enroll"] = lambda _: (502, {}, b"")
    with pytest.raises(NetworkError):
        rig.enroll()
    server.bend.clear()
    assert rig.boot().enroll().storage.identity.device == "device-1"


def test_enrolling_again_keeps_credential_and_model_and_writes_nothing(rig):
    operations = rig.chip.operations
    assert (rig.enroll().boot().versions, rig.chip.operations) == ({"wakeword": "1"}, operations)


def test_another_devices_id_cannot_be_taken(rig, server):
    with pytest.raises(NetworkError, match="409: that id is taken"):
        Rig(server).enroll()


def test_refused_enrolment_does_not_spoil_the_next(rig, server):
    server.credentials["device-2"] = bytes(32)
    with pytest.raises(NetworkError):
        rig.enroll("device-2")
    assert rig.enroll("device-1").storage.identity.device == "device-1"


def test_device_refuses_a_runtime_that_it_lacks(server):
    rig = Rig(server)
    with pytest.raises(DeviceError, match="needs TFLM"):
        enrolment.enroll(rig.storage, server, server.token, "device-1", [Runtime.LITERT])
    assert rig.storage.identity.device is None


def test_moving_to_another_fleet_needs_a_wipe_and_takes_a_new_secret(rig):
    secret, rig.server = rig.storage.identity.secret, MockServer()
    with pytest.raises(ProtocolError, match="--wipe"):
        rig.enroll()
    assert rig.boot().versions == {"wakeword": "1"}
    rig.host.close()
    rig.enroll(wipe=True).boot().take(rig.server.publish(weights(5), "0"))
    assert rig.versions == {"wakeword": "0"}
    assert rig.storage.identity.secret != secret


def test_token_for_another_profile_does_not_cost_the_model(rig, server):
    server.profile = replace(server.profile, name="other")
    with pytest.raises(DeviceError, match="runs profile default"):
        rig.enroll()
    assert rig.boot().versions == {"wakeword": "1"}


def test_factory_release_runs_with_no_server_and_survives_enrolment(server, first):
    rig = Rig(server)
    install(rig.storage, server.bundle(first))
    assert (rig.boot().versions, server.requests) == ({"wakeword": "1"}, [])
    server.rotate()
    server.rotate()
    rig.enroll().boot().sync()
    assert (server.reported().active.release_id, rig.storage.trust) == (first.id, server.trust)


def test_enrolment_exposes_a_forged_factory_bundle(server):
    forger = MockServer()
    forger.fleet, forger.trusts = server.fleet, []
    forger.issue_trust()
    rig = Rig(server)
    install(rig.storage, forger.bundle(forger.publish(weights(1), "1")))
    with pytest.raises(ProtocolError, match="another fleet"):
        rig.enroll()


def test_install_repeats_but_never_replaces_a_model(rig, server, first, second):
    operations = rig.chip.operations
    install(rig.storage, server.bundle(first))
    with pytest.raises(DeviceError, match="with a rollout"):
        install(rig.storage, server.bundle(second))
    assert rig.chip.operations == operations


def test_new_firmware_brings_its_own_release(rig, server):
    rig.host.close()
    server.rotate()
    install(
        rig.storage,
        server.bundle(server.publish(weights(2), "2", profile="mark-2", security_version=1)),
        "mark-2",
    )
    assert (rig.boot().versions, rig.storage.trust) == ({"wakeword": "2"}, server.trust)


def test_new_firmware_may_lay_the_chip_out_afresh(server, first):
    rig = Rig(server, SimulatedChip(Geometry(size=2**18))).enroll()
    rig.take(first)
    rig.host.close()
    install(rig.storage, server.bundle(server.publish(weights(2), "1", "vision", profile="mark-2")), "mark-2")
    assert rig.boot().versions == {"vision": "1"}
    assert rig.storage.record.slot("wakeword").floor == (0, 1)


@pytest.mark.parametrize(
    "failure",
    [
        Failure.HASH_MISMATCH,
        Failure.UNKNOWN_KEY,
        Failure.UNDER_FLOOR,
        Failure.WRONG_PROFILE,
        Failure.MALFORMED,
    ],
    ids=lambda failure: failure.name,
)
def test_bad_bundle_writes_nothing(rig, server, failure):
    signer = MockServer() if failure is Failure.UNKNOWN_KEY else server
    floor = 0 if failure is Failure.UNDER_FLOOR else 1
    packed = signer.bundle(signer.publish(weights(2), "2", profile="mark-2", security_version=floor))
    if failure is Failure.HASH_MISMATCH:
        packed = bundle.pack(bundle.unpack(packed) | {bundle.MODEL: weights(3)})
    operations = rig.chip.operations
    with pytest.raises(ProtocolError) as caught:
        profile = None if failure is Failure.WRONG_PROFILE else "mark-2"
        install(rig.storage, packed[:-30] if failure is Failure.MALFORMED else packed, profile)
    assert (caught.value.code, rig.chip.operations) == (failure, operations)
