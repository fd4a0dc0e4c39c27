import time
from dataclasses import replace

import pytest

from tests.device.conftest import weights
from tests.device.rig import BAD, Rig
from tinyship_device import director, pacing
from tinyship_device.errors import FlashError, NetworkError
from tinyship_device.flash.simulated import Geometry, SimulatedChip
from tinyship_protocol.documents import Action
from tinyship_protocol.failures import Failure
from tinyship_protocol.messages import Bank, BankState, Phase, SlotSizes
from tinyship_worker import delta


def downloads(server):
    return [span for route, span in server.requests if route == "blobs"]


def test_update_ends_confirmed_in_the_other_bank(rig, server, second):
    assert rig.take(second).orders["wakeword"].phase is Phase.CONFIRMED
    report = server.reported()
    assert (report.active.bank, report.active.release_id) == (Bank.B, second.id)
    assert (report.spare.bank, report.spare.state) == (Bank.A, BankState.CONFIRMED)
    assert rig.loaded[-1] == second.data


def test_idle_check_ins_and_ordinary_boots_write_nothing(rig, second):
    rig.take(second)
    operations = rig.chip.operations
    for _ in range(3):
        rig.boot().sync()
    assert rig.chip.operations == operations


def test_rollback_costs_no_download(rig, server, first, second):
    rig.take(second)
    server.requests.clear()
    rig.take(first)
    assert (rig.versions, downloads(server)) == ({"wakeword": "1"}, [])


def test_same_bytes_under_a_new_version_cost_no_download(rig, server, first, second):
    rig.take(second)
    server.requests.clear()
    rig.take(server.publish(first.data, "3", security_version=1))
    assert (rig.boot().versions, downloads(server)) == ({"wakeword": "3"}, [])


def test_staged_release_waits_for_an_activate_even_through_a_boot(rig, server, second):
    server.stage_only = True
    rig.take(second)
    operations = rig.chip.operations
    rig.boot().sync()
    assert (rig.versions, server.reported().order.phase) == ({"wakeword": "1"}, Phase.STAGED)
    assert rig.chip.operations == operations


def test_activate_that_needed_a_download_is_asked_for_again(rig, server, second):
    server.roll_out(second, action=Action.ACTIVATE)

    def halt(data):
        server.order = None
        return data

    server.bend["blobs"] = halt
    rig.sync()
    assert rig.versions == {"wakeword": "1"}


def test_activate_goes_stale_while_the_application_thinks(rig, server, second, monkeypatch):
    def slow(releases):
        later, server.order = pacing.uptime() + director.NONCE_SECONDS, None
        monkeypatch.setattr(pacing, "uptime", lambda: later)
        return True

    rig = Rig(server, rig.chip, may_activate=slow)
    rig.take(second)
    assert rig.versions == {"wakeword": "1"}


def test_failed_trial_is_final_for_its_order_and_raises_no_floor(rig, server):
    rig.take(server.publish(BAD, "2", security_version=9))
    report = server.reported()
    assert (report.order.phase, report.order.failure) == (Phase.REVERTED, Failure.LOAD_FAILED)
    assert (report.floor, rig.versions) == ((0, 1), {"wakeword": "1"})
    server.order = replace(server.order, action=Action.ACTIVATE)
    rig.boot().sync()
    assert rig.loaded.count(BAD) == 1


def test_new_order_tries_a_failed_release_again_with_no_download(rig, server, second):
    verdicts = iter([False, True])
    rig = Rig(server, rig.chip, health_check=lambda _: next(verdicts))
    rig.take(second)
    rig.take(second)
    assert (rig.versions, len(downloads(server))) == ({"wakeword": "2"}, 1)


def test_discarded_download_is_forgotten(rig, server, second):
    server.blobs[second.transfer.sha256] = second.data[:30_000]
    with pytest.raises(NetworkError):
        rig.take(second)
    server.roll_out(second, action=Action.DISCARD)
    rig.sync()
    assert server.reported().spare is None


def test_failed_first_install_leaves_the_slot_empty_and_usable(server, first):
    rig = Rig(server).enroll()
    rig.take(server.publish(BAD, "0"))
    assert server.reported().active is None
    rig.take(first)
    assert rig.versions == {"wakeword": "1"}


def test_higher_epoch_recovers_from_a_stolen_keys_security_version(rig, server):
    rig.take(server.publish(weights(2), "2", security_version=2**32 - 1))
    server.epoch = 1
    server.issue_trust()
    rig.take(server.publish(weights(3), "3"))
    assert (rig.versions, server.reported().floor) == ({"wakeword": "3"}, (1, 0))


def test_device_catches_up_on_several_trust_changes(rig, server):
    for _ in range(3):
        server.rotate()
    rig.sync()
    assert rig.boot().storage.trust == server.trust


def test_application_defers_and_later_allows(rig, server, second):
    answers = iter([False, False, ZeroDivisionError, ZeroDivisionError, True])

    def may_activate(releases):
        assert releases["wakeword"].version == "2"
        return 1 / 0 if (answer := next(answers)) is ZeroDivisionError else answer

    rig = Rig(server, rig.chip, may_activate=may_activate)
    rig.take(second)
    operations = rig.chip.operations
    while rig.versions == {"wakeword": "1"}:
        assert (server.reported().order.phase, rig.chip.operations) == (Phase.DEFERRED, operations)
        rig.sync()
    assert server.reported().order.phase is Phase.CONFIRMED


def test_health_check_reverts_and_only_confirmed_swaps_are_announced(rig, server, second):
    heard = []

    def on_swap(releases):
        heard.append(releases["wakeword"].version)
        raise RuntimeError("the application's own bug")

    rig = Rig(
        server, rig.chip, health_check=lambda models: models["wakeword"].version != "2", on_swap=on_swap
    )
    assert rig.take(second).orders["wakeword"].failure == Failure.HEALTH_CHECK_FAILED
    rig.take(server.publish(weights(3), "3", security_version=1))
    assert (heard, rig.versions) == (["3"], {"wakeword": "3"})


def test_group_swaps_and_reverts_as_one(server):
    def pair(version, back=b"back"):
        return server.publish(version.encode(), version, "front"), server.publish(back, version, "back")

    rig = Rig(server).enroll()
    rig.take(*pair("1"))
    rig.take(*pair("2", BAD))
    assert rig.versions == {"front": "1", "back": "1"}
    assert {server.reported(model).order.phase for model in rig.versions} == {Phase.REVERTED}
    rig.take(*pair("3", b"better"))
    assert rig.versions == {"front": "3", "back": "3"}
    rig.corrupt(model="back")
    assert rig.boot().versions == {"front": "1", "back": "1"}


def test_download_resumes_after_a_cut_and_a_reboot(rig, server, second):
    server.blobs[second.transfer.sha256] = second.data[:30_000]
    with pytest.raises(NetworkError):
        rig.take(second)
    server.blobs[second.transfer.sha256] = second.data
    server.requests.clear()
    rig.boot().sync()
    assert (rig.versions, downloads(server)) == ({"wakeword": "2"}, ["bytes=28672-"])


def test_download_that_keeps_being_cut_still_ends_in_one_sync(rig, server, second):
    server.bend["blobs"] = lambda data: data[:1000]
    rig.take(second)
    assert (rig.versions, len(downloads(server))) == ({"wakeword": "2"}, 40)


def test_cache_that_ignores_range_does_no_harm(rig, server, second):
    answers = iter([second.data[:5000], (200, {}, second.data)])
    server.bend["blobs"] = lambda _: next(answers)
    rig.take(second)
    assert rig.loaded[-1] == second.data


def test_patch_is_applied_to_the_active_bank(rig, server, first):
    new = server.publish(first.data[:-5] + b"tuned", "2", security_version=1)
    del server.blobs[new.transfer.sha256]
    rig.take(server.encoded(new, delta.make(first.data, new.data).data, first))
    assert rig.loaded[-1] == new.data


@pytest.mark.parametrize("fault", ["damaged", "other result", "other base", "gone"])
def test_device_whose_patch_fails_fetches_the_whole_model(rig, server, first, second, fault):
    patch = delta.make(first.data, weights(7) if fault == "other result" else second.data).data
    patch = patch[:30] + bytes(50) + patch[80:] if fault == "damaged" else patch
    offer = server.encoded(second, patch, second if fault == "other base" else first)
    if fault == "gone":
        del server.blobs[offer.transfer.sha256]
    rig.take(offer)
    assert rig.loaded[-1] == second.data


def test_release_larger_than_its_bank_is_refused(rig, server, second):
    server.profile = replace(server.profile, slots=(SlotSizes(model="wakeword", bank=39_999),))
    order = rig.take(second).orders["wakeword"]
    assert (order.phase, order.failure, downloads(server)) == (Phase.REFUSED, Failure.TOO_LARGE, [])


def test_second_model_is_refused_where_the_chip_is_full(server, first):
    rig = Rig(server, SimulatedChip(Geometry(size=2**17))).enroll()
    rig.take(first)
    assert rig.take(server.publish(b"more", "1", "vision")).orders["vision"].failure == Failure.TOO_LARGE
    assert rig.boot().versions == {"wakeword": "1"}


def test_sixteen_models_fit_with_the_longest_names_and_reasons(server):
    server.profile = replace(
        server.profile, slots=tuple(SlotSizes(model=f"{n:063}", bank=9) for n in range(16))
    )
    rig = Rig(
        server, health_check=lambda models: all(m.version == "1" for m in models.values()) or int("x" * 300)
    )
    rig.enroll()
    for version in "12":
        for slot in server.profile.slots:
            rig.take(server.publish(version.encode(), version, slot.model, security_version=2**32 - 1))
    assert rig.take(server.publish(b"1", "1", "one-more")).orders["one-more"].failure == Failure.TOO_LARGE
    assert list(rig.boot().versions.values()) == ["1"] * 16


def test_silently_failed_writes_never_cost_the_model(rig, server):
    rig.chip.silent_failures = 0.05
    for version in range(2, 30):
        server.roll_out(server.publish(weights(version, 9000), str(version), security_version=1))
        while (
            server.reported().order.id != server.order.id or server.reported().order.phase < Phase.CONFIRMED
        ):
            before = rig.versions
            try:
                rig.sync()
            except FlashError:
                assert rig.versions == before
            assert rig.boot().versions in (before, {"wakeword": str(version)})
    assert int(rig.versions["wakeword"]) > 25


def test_worn_out_flash_keeps_the_confirmed_model_running(rig, server, second):
    def wear_out(models):
        rig.chip.silent_failures = 1.0

    rig = Rig(server, rig.chip, health_check=wear_out)
    with pytest.raises(FlashError):
        rig.take(second)
    assert rig.versions == rig.boot().versions == {"wakeword": "1"}
    loads = len(rig.loaded)
    with pytest.raises(FlashError):
        rig.sync()
    assert (len(rig.loaded), server.reported().order.failure) == (loads, Failure.FLASH_FAILED)


def test_boot_records_wear_no_faster_than_the_banks(rig, server):
    for version in range(2, 42):
        rig.take(server.publish(weights(version), str(version), security_version=1))
    assert max(rig.chip.wear.values()) <= 21


@pytest.mark.parametrize("now", [0.0, 4e9])
def test_wrong_wall_clock_changes_nothing(rig, second, monkeypatch, now):
    monkeypatch.setattr(time, "time", lambda: now)
    rig.take(second)
    assert rig.versions == {"wakeword": "2"}
