"""Where devices go when they leave a release, and that they leave none unasked."""

from dataclasses import replace

import pytest

from tests.service.rollouts.test_starting import PAIR
from tinyship_protocol.failures import Failure


def relabel(field, device, ring):
    field.call("POST", f"/devices/{device.id}/labels", json={"labels": {"ring": ring}})


def pin(field, device, **versions):
    field.call("POST", f"/devices/{device.id}/pin", json={"releases": versions})
    device.sync()


def test_relabelled_device_keeps_its_release_until_a_newer_rollout(field):
    moved, _ = field.on_version_1(2, ring="beta")
    field.publish("3")
    beta = field.start("2", where={"ring": "beta"})
    field.rounds()

    relabel(field, moved, "stable")
    field.rounds()

    assert (moved.version(), field.rollout(beta)["counts"]["running"]) == ("2", 2)
    field.start("3", where={"ring": "stable"})
    field.rounds()
    assert moved.version() == "3"


def test_device_that_joins_a_ring_gets_its_newer_release_from_an_older_rollout(field):
    (moved,) = field.on_version_1(1, ring="stable")
    field.publish("3")
    field.enrol(ring="beta")
    field.start("3", where={"ring": "beta"})
    field.start("2", where={"ring": "stable"})
    field.rounds()
    assert moved.version() == "2"

    relabel(field, moved, "beta")
    field.rounds()

    assert moved.version() == "3"


def test_rollback_reaches_a_device_that_was_relabelled(field):
    field.publish("1"), field.publish("2")
    (device,) = field.enrol(ring="beta")
    pin(field, device, gesture="1")
    field.call("POST", f"/devices/{device.id}/unpin")
    number = field.start("2", where={"ring": "beta"})
    field.rounds(2)

    field.steer(number, "rollback")
    relabel(field, device, "stable")
    field.rounds()

    assert device.version() == "1"


def test_factory_release_is_a_way_back_even_if_a_rollout_of_it_was_cancelled(field):
    (device,) = field.on_version_1(1)
    field.steer(field.start("1"), "rollback")
    number = field.start("2")
    field.rounds()
    assert device.version() == "2"

    field.steer(number, "rollback")
    field.rounds()

    assert device.version() == "1"


@pytest.mark.parametrize(
    ("bench", "source"), [("sqlite", "factory"), ("postgres", "pin")], indirect=["bench"]
)
def test_group_goes_back_to_the_pair_that_it_ran_when_one_member_stayed(field, source):
    field.add_profile(PAIR)
    signed = {(m, v): field.publish(v, m, profile="pair") for m in ("front", "back") for v in "123"}
    (device,) = field.enrol(profile="pair")
    if source == "factory":
        device.install(signed["front", "2"]), device.install(signed["back", "2"])
        device.sync()
    else:
        pin(field, device, front="1", back="1"), pin(field, device, front="2", back="2")
        field.call("POST", f"/devices/{device.id}/unpin")
    number = field.start({"front": "2", "back": "3"})
    field.rounds()
    assert device.version("back") == "3"

    field.steer(number, "rollback")
    field.rounds()

    assert (device.version("front"), device.version("back")) == ("2", "2")
    assert field.rollout(number)["counts"]["running"] == 0
    assert "no release to go back to" not in field.why(device, "front")


def test_release_that_only_other_devices_run_is_no_way_back(field):
    field.publish("1"), field.publish("2")
    field.enrol(site="lima"), field.enrol(site="oslo")
    field.start("1", where={"site": "lima"})
    field.rounds()

    lima, oslo = (field.try_start("2", where={"site": site}).json() for site in ("lima", "oslo"))

    assert (lima["notes"], "first release to reach these devices" in " ".join(oslo["notes"])) == ([], True)


def test_device_pinned_to_a_rolled_back_release_is_not_called_stranded(field):
    (device,) = field.on_version_1(1)
    number = field.start("2")
    field.rounds()
    field.steer(number, "rollback")
    pin(field, device, gesture="2")
    assert "as its pin says" in field.why(device)
    assert "no release to go back to" not in field.why(device)


@pytest.mark.parametrize("ordered_since", [None, "1"])
def test_model_that_did_not_load_for_a_while_keeps_its_way_back(field, ordered_since):
    field.publish("1"), field.publish("2")
    (device,) = field.enrol()
    pin(field, device, gesture="1")
    field.call("POST", f"/devices/{device.id}/unpin")
    number = field.start("2")
    field.rounds(2)
    well = device.models["gesture"]
    device.models["gesture"] = replace(well, active=None, fault=Failure.LOAD_FAILED)
    if ordered_since:
        field.call("POST", f"/devices/{device.id}/pin", json={"releases": {"gesture": ordered_since}})
    device.check_in()
    field.call("POST", f"/devices/{device.id}/unpin")
    device.models["gesture"] = well
    device.sync()

    field.steer(number, "rollback")
    field.rounds()

    assert device.version() == "1"
