from datetime import UTC, datetime

import pytest

from tinyship_protocol.documents import Action
from tinyship_service.rollouts.orders import STALLED_AFTER


def test_stages_soak_wait_for_approval_and_complete(field):
    field.on_version_1(20)
    number = field.start("2", [25, 50, 100], soak=100, approvals=[100])

    field.rounds(2)
    first = field.rollout(number)
    assert field.versions()["2"] == first["by_stage"][0]["devices"] < 10
    assert (first["stage"], "soak time" in first["waiting"]) == (0, True)
    assert "and is in stage 1" in field.why(next(each for each in field.devices if each.version() == "1"))
    assert field.bench.api.post(f"/api/v1/rollouts/{number}/approve").status_code == 409

    field.rounds(4, seconds=100)
    waiting = field.rollout(number)
    assert (waiting["stage"], waiting["awaiting"]) == (1, "the 100% stage needs approval")
    assert field.versions()["1"] == waiting["counts"]["pending"] > 0

    field.steer(number, "approve")
    field.rounds(2, seconds=1)
    assert (field.rollout(number)["state"], field.versions()) == ("complete", {"2": 20})
    assert [name for name in field.events(rollout=number) if name.startswith("rollout.")] == [
        f"rollout.{name}"
        for name in ("started", "advanced", "awaiting_approval", "approved", "advanced", "completed")
    ]
    adoption = [point["running"] for point in field.call("GET", f"/rollouts/{number}/history")]
    assert (adoption == sorted(adoption), adoption[0] < 10, adoption[-1]) == (True, True, 20)
    assert field.call("GET", "/rollouts")["items"][0]["counts"]["confirmed"] == 20


@pytest.mark.parametrize(
    ("bench", "size"), [("sqlite", 1), ("postgres", 2), ("sqlite", 3)], indirect=["bench"]
)
def test_tiny_fleet_has_a_canary_and_reaches_an_end(field, size):
    canary, *others = field.on_version_1(size)
    field.publish("3")
    good = field.start("2", [5, 25, 100])
    assert canary.check_in().action is Action.STAGE
    assert [device.check_in() for device in others] == [None] * (size - 1)
    field.rounds(4)
    assert (field.rollout(good)["state"], field.versions()) == ("complete", {"2": size})

    for device in field.devices:
        device.fails = {"3"}
    bad = field.start("3", [5, 25, 100])
    field.rounds(2)

    shown = field.rollout(bad)
    assert (shown["state"], field.versions()) == ("rolled_back", {"2": size})
    assert [(each["reason"], each["devices"]) for each in shown["failures"]] == [
        ("health check failed", min(size, 2))
    ]


def test_silence_after_activation_is_a_failure_until_a_late_report(field):
    first, second, third = field.on_version_1(3)
    first.dies_on = {"2"}
    number = field.start("2")
    field.rounds()
    assert (second.orders, field.rollout(number)["counts"]["failed"]) == ([], 0)

    field.pass_deadline()
    assert [each["reason"] for each in field.rollout(number)["failures"]] == ["silent after activation"]

    first.online = True
    field.rounds()
    shown = field.rollout(number)
    assert (shown["state"], shown["counts"]["failed"], third.version()) == ("complete", 0, "2")


@pytest.mark.parametrize(
    ("bench", "trouble"),
    [("sqlite", "defers"), ("sqlite", "cannot_fetch"), ("postgres", "vanishes")],
    indirect=["bench"],
)
def test_stuck_canary_gives_up_its_turn_and_is_no_failure(field, trouble):
    stuck, _ = field.on_version_1(2)
    number = field.start("2")
    setattr(stuck, trouble, True)
    stuck.check_in()
    stuck.online = trouble != "vanishes"
    field.rounds()

    field.rounds(STALLED_AFTER + 3, seconds=field.poll)

    shown = field.rollout(number)
    assert (shown["counts"]["confirmed"], shown["counts"]["failed"], stuck.version()) == (1, 0, "1")
    assert shown["state"] == ("running" if trouble == "defers" else "complete")
    stuck.online, stuck.defers, stuck.cannot_fetch = True, False, False
    field.rounds()
    assert field.rollout(number)["counts"]["confirmed"] == 2


def test_canaries_that_defer_and_then_fall_silent_do_not_use_up_the_fleet(field):
    devices = field.on_version_1(4)
    number = field.start("2")
    for device in devices:
        device.defers = True

    for _ in range(6):
        field.rounds()
        for device in devices:  # the application allows the swap at last, and that is the end of it
            device.online = not device.orders
        field.pass_deadline()

    assert (field.rollout(number)["state"], sum(device.online for device in devices)) == ("rolled_back", 2)


def test_cap_holds_and_slots_come_back_from_devices_that_finish_fail_or_vanish(field):
    canary, a, b, c, d, e = field.on_version_1(6)
    field.start("2", max_downloads=2)
    canary.sync()

    def served(*devices):
        return [bool(device.check_in()) for device in devices]

    assert served(a, b, c, c, a) == [True, True, False, False, True]
    assert "waits for a download slot" in field.why(c)
    a.cannot_fetch = True
    a.sync()
    assert served(a, c, d) == [False, True, False]
    c.sync()
    assert served(d, e) == [True, False]
    field.bench.clock.advance(10 * field.poll)
    field.bench.step()
    assert served(e) == [True]


def test_window_holds_back_activation_but_not_downloads_or_a_rollback(field):
    canary, other = field.on_version_1(2)
    hour = datetime.fromtimestamp(field.bench.clock(), UTC).hour + 9  # in Tokyo
    window = f"{(hour + 2) % 24}:00-{(hour + 4) % 24}:00"
    number = field.start("2", windows=[window], time_zone="Asia/Tokyo")
    field.rounds()
    assert canary.orders == other.orders == []

    field.bench.clock.advance(2 * 3600)
    canary.sync()
    field.bench.clock.advance(3 * 3600)
    other.sync(), other.sync()
    assert (canary.version(), other.version(), other.downloads) == ("2", "1", 1)
    assert "waits for the maintenance window" in field.why(other)
    field.bench.clock.advance(21 * 3600)
    other.sync()
    assert other.version() == "2"

    field.publish("3")
    newer = field.start("3")
    field.rounds(seconds=3 * 3600)
    field.steer(newer, "rollback")
    field.rounds()
    assert (field.versions(), field.rollout(number)["state"]) == ({"2": 2}, "superseded")


def test_devices_that_enrol_during_a_canary_get_the_release_before(field):
    (canary,) = field.on_version_1(1)
    field.start("1")
    field.rounds()
    field.start("2")
    canary.check_in()

    (new,) = field.enrol()

    assert new.version() == "1"
