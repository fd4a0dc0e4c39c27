from dataclasses import replace

import pytest

from tests.device.conftest import weights
from tests.device.rig import BAD, Rig
from tinyship_device import factory
from tinyship_device.flash import Area
from tinyship_device.flash.simulated import PowerCut
from tinyship_protocol.documents import Action
from tinyship_protocol.failures import Failure
from tinyship_protocol.messages import BankState, Phase


def test_corrupt_bank_falls_back_reports_and_is_ordered_again(rig, server, second):
    rig.take(second)
    order, server.order = server.order, None
    rig.corrupt()
    rig.boot().sync()
    assert (rig.versions, server.reported().fault) == ({"wakeword": "1"}, Failure.BANK_CORRUPT)
    server.order = order
    rig.sync()
    assert (rig.versions, server.reported().fault) == ({"wakeword": "2"}, 0)


def test_corrupt_only_bank_runs_nothing_until_it_is_ordered_again(rig, server, first):
    rig.corrupt()
    rig.boot().sync()
    assert (rig.versions, server.reported().active, server.reported().fault) == (
        {},
        None,
        Failure.BANK_CORRUPT,
    )
    rig.take(first)
    assert server.reported().spare.state is BankState.DISCARDED
    assert rig.boot().versions == {"wakeword": "1"}


def test_factory_install_discards_the_corrupt_bank_that_it_replaces(rig, server, second):
    rig.corrupt()
    factory.install(rig.boot().storage, server.bundle(second))
    rig.boot().sync()
    assert (rig.versions, server.reported().spare.state) == ({"wakeword": "2"}, BankState.DISCARDED)


def test_set_that_fell_back_is_still_one_group(server):
    def release(model, version):
        return server.publish(f"{model} {version}".encode(), version, model)

    rig, back = Rig(server).enroll(), release("back", "1")
    rig.take(release("front", "1"), back)
    rig.take(release("front", "2"), back)
    rig.take(release("front", "3"), release("back", "3"))
    rig.corrupt(model="back")
    assert rig.boot().versions == {"front": "2", "back": "1"}
    rig.corrupt(model="front")
    assert rig.boot().versions == {"back": "1"}  # front 3 is sound, and was never tried with back 1


def test_no_fall_back_under_the_floor(rig, server):
    rig.take(server.publish(weights(2), "2", security_version=2))
    rig.corrupt()
    assert rig.boot().versions == {}


def test_no_fall_back_on_a_bank_that_was_only_staged(rig, server, second):
    server.stage_only = True
    rig.take(second)
    rig.corrupt()
    assert rig.boot().versions == {}


def test_discarded_bank_never_runs_again(rig, server, first, second):
    rig.take(second)
    server.roll_out(first, action=Action.DISCARD)
    rig.sync()
    assert server.reported().spare.state is BankState.DISCARDED
    rig.corrupt()
    assert rig.boot().versions == {}
    rig.lose(Area.BOOT)
    assert rig.boot().versions == {}


def test_discard_spares_the_running_release(rig, server, first):
    server.roll_out(first, action=Action.DISCARD)
    rig.sync()
    assert rig.boot().versions == {"wakeword": "1"}


def test_staged_bank_that_rots_is_fetched_again_before_its_trial(rig, server, second):
    server.stage_only = True
    rig.take(second)
    rig.corrupt("spare")
    server.stage_only = False
    rig.sync()
    assert rig.loaded == [weights(1), second.data]


def test_three_attempts_that_never_end_revert(rig, server, second, monkeypatch):
    build = Rig._build

    def die(rig, bank, arena):
        interpreter = build(rig, bank, arena)
        if rig.loaded[-1] == second.data:
            raise PowerCut
        return interpreter

    monkeypatch.setattr(Rig, "_build", die)
    rig.boot()
    for start in (lambda: rig.take(second), rig.boot, rig.boot):
        with pytest.raises(PowerCut):
            start()
    rig.boot().sync()
    order = server.reported().order
    assert (order.phase, order.failure) == (Phase.REVERTED, Failure.TOO_MANY_ATTEMPTS)
    assert (rig.versions, rig.loaded.count(second.data)) == ({"wakeword": "1"}, 3)


def test_lost_records_take_the_newer_bank_and_its_floor_and_say_so(rig, server):
    rig.take(server.publish(weights(9), "1.9", security_version=4))
    rig.take(server.publish(weights(10), "1.10", security_version=4))
    rig.lose(Area.BOOT)
    rig.boot().sync()
    report = server.reported()
    assert (rig.versions, report.floor, report.fault) == ({"wakeword": "1.10"}, (0, 4), Failure.RECORDS_LOST)


def test_lost_records_try_the_other_bank_when_the_newer_fails(rig, server):
    server.stage_only = True
    rig.take(server.publish(BAD, "2", security_version=7))
    server.order = None
    rig.lose(Area.BOOT)
    rig.boot().sync()
    assert (rig.versions, server.reported().floor) == ({"wakeword": "1"}, (0, 1))
    assert BAD in rig.loaded


def test_lost_records_bring_back_no_member_of_a_set_that_failed(server):
    rig = Rig(server).enroll()
    for version, back in ("1", b"back"), ("2", BAD):
        rig.take(server.publish(version.encode(), version, "front"), server.publish(back, version, "back"))
    rig.lose(Area.BOOT)
    assert rig.boot().versions == {"front": "1", "back": "1"}


def test_lost_trust_stops_no_model_and_is_fetched_again(rig, server):
    server.rotate()
    rig.lose(Area.TRUST)
    assert rig.boot().versions == {"wakeword": "1"}
    rig.sync()
    assert rig.boot().storage.trust == server.trust


@pytest.mark.parametrize("area", [Area.IDENTITY, Area.TRUST])
@pytest.mark.parametrize("half", [0, 1])
def test_identity_and_trust_outlive_a_rotten_copy(rig, area, half):
    before = rig.storage
    rig.chip.corrupt(before.flash.journal(area)[half].start + 20)
    assert (rig.boot().storage.identity, rig.storage.trust) == (before.identity, before.trust)


def test_release_for_the_previous_firmware_is_never_loaded(rig, server):
    rig.loaded.clear()
    rig.boot("mark-2").sync()
    assert (rig.loaded, server.last_check_in.profile, server.reported().active) == ([], "mark-2", None)
    server.profile = replace(server.profile, name="mark-2")
    rig.take(server.publish(weights(2), "2", security_version=1))
    assert rig.boot().versions == {"wakeword": "2"}


def test_firmware_that_is_rolled_back_finds_its_own_release_again(rig, server):
    rig.boot("mark-2").take(server.publish(weights(2), "2", profile="mark-2", security_version=1))
    assert rig.boot("default").versions == {"wakeword": "1"}


def test_any_one_rotten_byte_in_the_boot_records_costs_neither_model_nor_floor(rig, server):
    for version in 2, 3:
        rig.take(server.publish(weights(version, 100), str(version), security_version=version))
    for region in rig.storage.flash.journal(Area.BOOT):
        for offset in range(0, len(region.read(0, region.size).rstrip(b"\xff")), 3):
            chip = rig.chip.clone(0)
            chip.corrupt(region.start + offset)
            aged = Rig(server, chip)
            assert (aged.versions, aged.storage.record.slot("wakeword").floor) == ({"wakeword": "3"}, (0, 3))
