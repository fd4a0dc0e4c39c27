from dataclasses import replace

from tests.service.bench import V2
from tinyship_protocol.messages import OrderReport, Phase

PAIR = 'name = "pair"\ntogether = [["front", "back"]]\n[models.front]\n[models.back]'


def test_dry_run_says_who_would_get_it_and_what_it_costs(field):
    pinned, _, _ = field.on_version_1(3)
    field.bench.work(patches=True)
    _, second = field.releases.values()
    field.enrol(runs=second), field.enrol()
    field.add_profile('name = "other"')
    field.enrol(profile="other")
    field.call("POST", f"/devices/{pinned.id}/pin", json={"releases": {"gesture": "1"}})
    sizes = {each["base_version"]: each["size"] for each in field.call("GET", "/releases/2")["transfers"]}

    found = field.try_start("2", "/rollouts/preview").json()

    assert (found["matching"], found["updated"], found["current"]) == (6, 3, 1)
    assert (found["bytes"], found["whole_bytes"]) == (2 * sizes["1"] + min(sizes[None], len(V2)), 3 * len(V2))
    assert {each["reason"] for each in found["excluded"]} == {
        "it is pinned",
        "the version is not signed for profile other",
    }
    assert field.try_start("2").json()["detail"] == found["refusal"]
    assert field.call("GET", "/rollouts")["items"] == []
    number = field.start("2", skip_uncovered=True)
    field.rounds(2)
    assert (field.rollout(number)["state"], field.versions()) == ("complete", {"2": 4, "1": 1, None: 1})


def test_bad_terms_are_refused_with_the_cause(field):
    field.publish("1"), field.publish("1", "other")
    field.call("POST", f"/releases/{field.publish('2')['id']}/revoke", json={})

    for version, terms, words in [
        ("9", {}, "no release gesture@9"),
        ("2", {}, "is revoked"),
        ({"gesture": "1", "other": "1"}, {}, "does not keep gesture and other together"),
        ("1", {"stages": [5, 50]}, "end at 100"),
        ("1", {"stages": [50, 5, 100]}, "must rise"),
        ("1", {"approvals": [50]}, "one of the stages"),
        ("1", {"guards": ["fast"]}, "is no guard"),
        ("1", {"windows": ["at night"]}, "is no window"),
        ("1", {"time_zone": "../etc/passwd"}, "is no time zone"),
    ]:
        assert words in field.try_start(version, **terms).json()["detail"]
    assert field.call("GET", "/rollouts")["items"] == []


def test_together_group_rolls_out_and_back_as_one(field):
    field.add_profile(PAIR)
    for model, version in (("front", "1"), ("back", "1"), ("back", "2")):
        field.publish(version, model, profile="pair")
    (device,) = field.enrol(profile="pair")
    assert "Name a version of front too" in field.try_start({"back": "1"}).json()["detail"]

    for version in "12":
        number = field.start({"front": "1", "back": version})
        field.rounds()
    shown = field.rollout(number)
    assert (shown["state"], shown["no_way_back"], device.version("back")) == ("complete", None, "2")
    field.steer(number, "rollback")
    field.rounds()

    assert (device.version("front"), device.version("back")) == ("1", "1")
    assert [len(order.items) for order in device.orders] == [2] * 6 + [1]
    unknown = OrderReport(id=bytes(16), phase=Phase.CONFIRMED)
    device.models = {name: replace(slot, order=unknown) for name, slot in device.models.items()}
    assert (device.check_in(), field.listed(state="held")) == (None, [device.id])


def test_each_profile_has_a_canary_of_its_own(field):
    field.add_profile('name = "other"')
    field.on_version_1(2)
    field.publish("2", profile="other")
    number = field.start("2")
    field.rounds()
    assert field.rollout(number)["state"] == "complete"

    token = field.token(profile="other")
    late = [field.stranger(name, "other") for name in "abc"]
    for device in late:
        device.fails = {"2"}
        device.enrol(token)
        device.sync()
    field.rounds()

    assert [bool(device.orders) for device in late] == [True, True, False]
    assert field.rollout(number)["reason"] == "2 canaries failed before any success (profile other)"
