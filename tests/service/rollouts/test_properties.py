"""Whatever operators do, and whoever is offline, no device is ordered to a release that it may not have."""

import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.service.bench import Bench
from tests.service.fleet.played import Field
from tinyship_protocol.documents import Action
from tinyship_service.fleet import presence

FLOORS = {"1": 0, "2": 0, "3": 0, "4": 1}
RINGS = ("a", "a", "b", "b")
devices, versions = st.integers(0, len(RINGS) - 1), st.sampled_from(list(FLOORS))
starts = st.tuples(
    st.just("start"), versions, st.sampled_from([None, "a", "b"]), st.sampled_from([[100], [30, 100]])
)
moves = st.one_of(
    starts,
    starts.map(tuple),
    st.tuples(st.just("steer"), st.integers(0, 2), st.sampled_from(["pause", "resume", "rollback"])),
    st.tuples(st.just("revoke"), versions),
    st.tuples(st.just("pin"), devices, st.none() | versions),
    st.tuples(st.just("relabel"), devices, st.sampled_from("ab")),
    st.tuples(st.just("trouble"), devices, st.sampled_from(["online", "defers", "cannot_fetch"])),
    st.tuples(st.just("spoil"), devices, versions),
    st.tuples(st.just("wait"), st.sampled_from([1, 2 * presence.deadline(60)])),
)
# After each move, what each device does: nothing, lose the reply, take one step, or all that it can.
scenes = st.tuples(
    moves, st.tuples(*[st.sampled_from(["rest", "lose", "step", "sync", "sync"])] * len(RINGS))
)


class World:
    """What the operator knows, from which each order is judged without the server's own rules."""

    def __init__(self, bench):
        self.field, self.post = Field(bench), bench.api.post
        self.releases = {v: self.field.publish(v, security_version=floor) for v, floor in FLOORS.items()}
        self.field.add_profile('name = "other"')
        self.field.publish("2", profile="other", security_version=1)
        self.devices = [self.field.enrol(1, self.releases["1"], ring=ring)[0] for ring in RINGS]
        self.rings = dict(zip(self.devices, RINGS, strict=True))
        self.ran = {device: ["1"] for device in self.devices}
        self.revoked, self.pins = set(), {}

    def start(self, version, ring, stages):
        response = self.field.try_start(version, stages=stages, where={"ring": ring} if ring else {})
        assert response.is_success or version in self.revoked

    def steer(self, back, action):
        for rollout in self.field.call("GET", "/rollouts")["items"][back : back + 1]:
            assert self.post(f"/api/v1/rollouts/{rollout['id']}/{action}").status_code in (200, 409)

    def revoke(self, version):
        self.field.call("POST", f"/releases/{self.releases[version]['id']}/revoke", json={})
        self.revoked.add(version)

    def pin(self, number, version):
        device = self.devices[number]
        path, body = f"/api/v1/devices/{device.id}", {"releases": {"gesture": version}}
        if self.post(f"{path}/pin" if version else f"{path}/unpin", json=body).is_success:
            self.pins[device] = version

    def relabel(self, number, ring):
        self.field.call("POST", f"/devices/{self.devices[number].id}/labels", json={"labels": {"ring": ring}})
        self.rings[self.devices[number]] = ring

    def trouble(self, number, kind):
        setattr(self.devices[number], kind, not getattr(self.devices[number], kind))

    def spoil(self, number, version):
        self.devices[number].fails.add(version)

    def wait(self, seconds):
        self.field.bench.clock.advance(seconds)

    def act(self, device, how):
        for _ in range({"rest": 0, "sync": 4}.get(how, 1) * device.online):
            if (order := device.check_in()) is None:
                return
            self.judge(device, order)
            if how != "lose":
                device.carry_out(order)
            if device.version() != self.ran[device][-1]:
                self.ran[device].append(device.version())

    def standing(self, device):
        """The rollouts that match the device and are not rolled back."""
        rollouts = self.field.call("GET", "/rollouts")["items"]
        ring = self.rings[device]
        return [r for r in rollouts if r["state"] != "rolled_back" and r["where"].get("ring", ring) == ring]

    def undone(self, device):
        """Whether it runs a version that only rolled-back rollouts can have given it."""
        version, rollouts = device.version(), self.field.call("GET", "/rollouts")["items"]
        states = {r["state"] for r in rollouts if r["releases"] == [f"gesture@{version}"]}
        return version != "1" and device not in self.pins and states == {"rolled_back"}

    def may_have(self, device, version):
        return (
            version not in self.revoked and FLOORS[version] >= device.models["gesture"].floor_security_version
        )

    def judge(self, device, order):
        (item,) = order.items
        release = device.releases[item.release_id]
        version, pin = release["version"], self.pins.get(device)
        if order.action is Action.DISCARD:
            assert item.release_id == device.models["gesture"].spare.release_id
            return
        assert (release["profile"], self.may_have(device, version)) == ("default", True)
        if pin and self.may_have(device, pin) and pin not in device.fails:
            assert version == pin
            return
        theirs = {r["state"] for r in self.standing(device) if r["releases"] == [f"gesture@{version}"]}
        going_back = version in self.ran[device]
        assert version == pin or going_back or theirs & {"running", "complete", "superseded"}

    def settle(self):
        """With every trouble over, the fleet comes to rest."""
        for device in self.devices:
            device.online, device.defers, device.cannot_fetch = True, False, False
        for _ in range(6):
            self.wait(100)
            for device in self.devices:
                self.act(device, "sync")
            self.field.bench.step()
        assert [device.check_in() for device in self.devices] == [None] * len(RINGS)
        for device in self.devices:
            assert self.field.show(device)["models"]["gesture"]["version"] == device.version()
            if device.version() in self.revoked or self.undone(device):
                assert not self.may_have(device, "1") or "1" in device.fails
        for rollout in self.field.call("GET", "/rollouts")["items"]:
            shown = self.field.rollout(rollout["id"])
            assert shown["counts"]["devices"] <= len(RINGS)
            assert shown["state"] != "running" or shown["waiting"] in IDLE, shown


IDLE = ("a device that can take the release", "any matching device to check in")


@settings(max_examples=7)
@given(st.lists(scenes, min_size=20, max_size=30))
def test_no_device_is_ever_ordered_to_an_ineligible_release(script):
    with tempfile.TemporaryDirectory() as folder, Bench(Path(folder)) as bench:
        world = World(bench)
        for (move, *arguments), conduct in script:
            getattr(world, move)(*arguments)
            for device, how in zip(world.devices, conduct, strict=True):
                world.act(device, how)
            bench.step()
        world.settle()
