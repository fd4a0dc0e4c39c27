from dataclasses import replace

import pytest

from tinyship_protocol.documents import Action
from tinyship_protocol.messages import BankState


def test_paused_or_halted_rollout_activates_nothing_more(field):
    canary, staged, *failing = field.on_version_1(4)
    number = field.start("2", roll_back=False)
    canary.sync()
    staged.carry_out(staged.check_in())

    field.steer(number, "pause")
    assert [device.check_in() for device in field.devices] == [None] * 4
    assert "since rollout 1 is paused" in field.why(staged)
    field.steer(number, "resume")
    assert staged.check_in().action is Action.ACTIVATE
    for device in failing:
        device.fails = {"2"}
        device.sync()
    field.bench.step()

    assert (field.rollout(number)["state"], staged.check_in(), canary.check_in()) == ("halted", None, None)
    refusal = field.bench.api.post(f"/api/v1/rollouts/{number}/resume")
    assert (refusal.status_code, "2 of 4 admitted devices failed" in refusal.text) == (409, True)
    field.steer(number, "rollback")
    field.rounds()
    assert field.versions() == {"1": 4}
    assert {device.models["gesture"].spare.state for device in field.devices} == {BankState.DISCARDED}


def test_halted_rollout_resumes_once_late_reports_have_replaced_its_failures(field):
    field.publish("1")
    first, second, _ = field.enrol(3)
    first.dies_on = second.dies_on = {"1"}
    number = field.start("1")
    field.rounds(3, seconds=10 * field.poll)
    assert field.rollout(number)["state"] == "halted"

    first.online = second.online = True
    field.rounds()
    field.steer(number, "resume")
    field.rounds(2)

    assert (field.rollout(number)["state"], field.versions()) == ("complete", {"1": 3})


def test_first_release_that_gives_errors_halts(field):
    field.publish("1")
    for device in field.enrol(3):
        device.measures = {"1": {"errors": 0.5}}
    number = field.start("1")

    field.rounds(2)

    shown = field.rollout(number)
    assert (shown["state"], "guard errors" in (shown["reason"] or "")) == ("halted", True)


@pytest.mark.parametrize(
    ("bench", "metric", "worse", "guards"),
    [
        ("sqlite", "latency_ms", 30, []),
        ("sqlite", "errors", 0.05, []),
        ("postgres", "triggers", 1, ["triggers>=0.5x"]),
    ],
    indirect=["bench"],
)
def test_broken_guard_undoes_even_a_complete_rollout(field, metric, worse, guards):
    devices = field.on_version_1(3)
    usual = {"latency_ms": 10, "errors": 0, "triggers": 4}
    for device in devices:
        device.measures = {"1": usual, "2": usual}
    number = field.start("2", guards=guards)
    field.rounds(2)
    assert field.rollout(number)["state"] == "complete"

    devices[0].measures["2"] = usual | {metric: worse}
    field.rounds()
    assert field.rollout(number)["state"] == "complete"
    devices[1].measures["2"] = devices[2].measures["2"] = devices[0].measures["2"]
    field.rounds(2)

    shown = field.rollout(number)
    assert (shown["state"], f"guard {metric}" in shown["reason"]) == ("rolled_back", True)
    assert (field.versions(), {device.downloads for device in devices}) == ({"1": 3}, {1})
    points = field.call("GET", f"/rollouts/{number}/history")
    assert [point["running"] for point in points] == [3, 0]
    assert worse in [guard["new"] and round(guard["new"], 6) for guard in points[0]["guards"]]
    assert field.events(rollout=number)[-2:] == ["rollout.halted", "rollout.rolled_back"]


def test_guard_compares_with_devices_still_on_the_old_version(field):
    canary, *others = field.on_version_1(4)
    canary.measures = {"1": {"triggers": 1}, "2": {"triggers": 9}}
    for device in others:  # a busy day for all
        device.measures = {"1": {"triggers": 8}}
    number = field.start("2", [1, 100], soak=60, guards=["triggers<=1.5x"])

    field.rounds()

    reading = field.rollout(number)["guards"][0]
    assert (reading["verdict"], reading["new"], reading["old"]) == ("holds", 9, 8)


def test_guard_that_was_asked_for_and_lacks_samples_waits_for_approval(field):
    field.on_version_1(1)
    number = field.start("2", guards=["trigers<=5"])
    field.rounds(2)
    assert field.rollout(number)["awaiting"] == "guard trigers<=5 lacks samples"

    field.steer(number, "approve")
    field.rounds()

    assert field.rollout(number)["state"] == "complete"


def test_rollback_is_not_judged_against_the_release_that_it_undoes(field):
    (device,) = field.on_version_1(1)
    field.publish("3")
    device.measures = {"1": {"latency_ms": 10}, "2": {"latency_ms": 10}, "3": {"latency_ms": 1}}
    numbers = []
    for version in "23":
        numbers.append(field.start(version))
        field.rounds()

    field.steer(numbers[1], "rollback")
    field.rounds(3)

    assert (device.version(), field.rollout(numbers[0])["state"]) == ("2", "complete")


def test_revoking_moves_devices_back_to_their_last_good_release(field):
    field.publish("1")
    second = field.publish("2")
    (pinned,) = field.enrol(ring="none")
    followers = field.enrol(2, ring="all")
    for version in "12":
        field.call("POST", f"/devices/{pinned.id}/pin", json={"releases": {"gesture": version}})
        number = field.start(version, where={"ring": "all"})
        field.rounds()
    field.publish("3")
    paused = field.start("3", where={"ring": "all"})
    followers[0].sync()
    field.steer(paused, "pause")

    field.call("POST", f"/releases/{second['id']}/revoke", json={})
    field.rounds()

    assert [device.version() for device in field.devices] == ["1", "3", "1"]
    assert (field.rollout(number)["state"], field.rollout(number)["reason"]) == (
        "rolled_back",
        "its release was revoked",
    )
    assert "pin to 2 does not apply: the release is revoked" in field.why(pinned)


@pytest.mark.parametrize(
    ("bench", "why"), [("sqlite", "first release"), ("postgres", "raises the floor")], indirect=["bench"]
)
def test_rollout_with_no_way_back_says_so_and_only_halts(field, why):
    canary, *others = field.enrol(3, field.publish("1") if why == "raises the floor" else None)
    field.publish("2", security_version=1)
    for device in others:
        device.fails = {"2"}

    started = field.try_start("2", stages=[100]).json()
    field.rounds(2)

    assert why in started["notes"][0]
    assert (field.rollout(started["id"])["state"], canary.version()) == ("halted", "2")


def test_newer_rollout_takes_only_the_devices_that_it_admits(field):
    beta, stable = *field.on_version_1(1, ring="beta"), *field.enrol(ring="stable")
    field.publish("3")
    older = field.start("2", [1, 100], soak=3600)
    beta.sync()
    field.start("3", where={"ring": "beta"})
    field.rounds(2, seconds=3600)
    assert (beta.version(), stable.version(), field.rollout(older)["state"]) == ("3", "2", "complete")

    field.steer(older, "pause")
    field.start("3")
    field.rounds()

    assert (field.versions(), field.rollout(older)["state"]) == ({"3": 2}, "superseded")


def test_rollback_that_must_download_keeps_to_the_cap_and_frees_its_slots(field):
    field.publish("1"), field.publish("2")
    first, second = field.enrol(2)
    field.start("1", max_downloads=1)
    field.rounds()
    number = field.start("2")
    field.rounds()
    for device in field.devices:
        device.models["gesture"] = replace(device.models["gesture"], spare=None)
    field.steer(number, "rollback")

    assert (first.check_in().action, second.check_in()) == (Action.STAGE, None)
    field.rounds()

    assert field.versions() == {"1": 2}
