"""The one rule for what a device should run. Values in, values out.

It takes the first eligible of: its pin, the rollouts that admit it from newest to oldest, its factory
release and, only to get off a condemned release, the one that it ran before. With none, it stays as it is.
A rollout whose labels it has lost since the update gives way only to a newer rollout or a newer release.
"""

from collections.abc import Container, Iterator, Mapping, Sequence
from typing import NamedTuple

from tinyship_service.fleet.device import Device, has_failed
from tinyship_service.rollouts.plan import Group, Plan, Release, Rollout
from tinyship_service.rollouts.tables import FAILURES, UNDER_WAY, State, Step

PIN, FACTORY, PREVIOUS = "pin", "factory", "previous"
_CANARY_STEPS = {*UNDER_WAY, *FAILURES, Step.CONFIRMED}


class Target(NamedTuple):
    source: str
    releases: tuple[Release, ...]
    rollout: Rollout | None = None
    holds: bool = False  # the device stays where it is


def matches(rollout: Rollout, device: Device) -> bool:
    return device.profile in rollout.profiles and rollout.labels.items() <= device.labels.items()


def concerns(rollout: Rollout, device: Device) -> bool:
    """A rollout keeps the devices that it has updated, so that losing a label takes no release away."""
    return matches(rollout, device) or device.steps.get(rollout.id) == Step.CONFIRMED


def admits(rollout: Rollout, device: Device) -> bool:
    """Its stage has come, or it is a canary. A canary that loses its turn is none any more."""
    return concerns(rollout, device) and (
        device.steps.get(rollout.id) in _CANARY_STEPS
        or (device.profile in rollout.proven and rollout.cohorts.stage(device.lot) <= rollout.stage)
    )


def seeks_canary(rollout: Rollout, device: Device) -> bool:
    return (
        device.profile not in rollout.proven
        and rollout.state in (State.RUNNING, State.COMPLETE)
        and matches(rollout, device)
    )


def rolled_back(plan: Plan, device: Device, releases: Sequence[Release]) -> bool:
    """Whether these were rolled back together for this device, and no other rollout still stands for them."""
    naming = [
        rollout
        for rollout in plan.naming.get(releases[0].id, ())
        if all(rollout.versions.get(each.model) == each.version for each in releases)
    ]
    return any(r.state is State.ROLLED_BACK and concerns(r, device) for r in naming) and not any(
        r.state is not State.ROLLED_BACK and admits(r, device) for r in naming
    )


def condemned(plan: Plan, device: Device, releases: Sequence[Release]) -> bool:
    """A group is judged whole, since a member that stayed at its version is part of the way back too."""
    from_factory = all(device.slot(each.model).factory == each.id for each in releases)
    return any(each.revoked for each in releases) or (
        not from_factory and rolled_back(plan, device, releases)
    )


def fleeing(plan: Plan, device: Device, group: Group) -> bool:
    running = [release for model in group if (release := plan.release(device.slot(model).running))]
    return condemned(plan, device, running)


def objection(device: Device, target: Target) -> str | None:
    """Why a target is not eligible."""
    for release in target.releases:
        slot = device.slot(release.model)
        if release.revoked:
            return "the release is revoked"
        if release.profile != device.profile:
            return "the release is for another profile"
        if slot.running == release.id:
            continue
        if release.unfit:
            return "the release no longer fits the profile"
        if release.floor < slot.floor:
            return "the release is under the device's floor"
        if has_failed(slot, target.source, release.id):
            return "the release failed on this device"
    return None


def desired(plan: Plan, device: Device, group: Group, now: float, full: Container[int]) -> Target | None:
    """`full` holds the rollouts that have no turn free for this device."""
    for target in _candidates(plan, device, group, now, full):
        if objection(device, target):
            # A pin that failed still keeps rollouts off the device.
            if target.source != PIN or not _failed(device, target):
                continue
            target = target._replace(holds=True)
        if not target.holds or not fleeing(plan, device, group):
            return target
        # Nothing holds a device on a condemned release. It may go back to where it was held.
        if target.releases and not objection(device, target) and _ran(device, target):
            return target._replace(holds=False)
    return None


def of_rollout(plan: Plan, rollout: Rollout, profile: str) -> Target:
    return Target(rollout.source, tuple(plan.releases_of(rollout, [profile])), rollout, rollout.holds)


def of_pin(plan: Plan, profile: str, pins: Mapping[str, str | None]) -> Target | None:
    found = tuple(plan.by_name.get((model, version or "", profile)) for model, version in pins.items())
    return Target(PIN, tuple(filter(None, found))) if all(found) else None


def _candidates(
    plan: Plan, device: Device, group: Group, now: float, full: Container[int]
) -> Iterator[Target]:
    slots = [device.slot(model) for model in group]
    if slots[0].pin and (pin := of_pin(plan, device.profile, {m: device.slot(m).pin for m in group})):
        yield pin
    flees = fleeing(plan, device, group)
    left: list[Target] = []  # rollouts that updated it under labels that it has lost
    postponed: list[Target] = []
    for rollout in plan.groups[device.profile][group].values():
        admitted = rollout.state is not State.ROLLED_BACK and admits(rollout, device)
        if admitted or (
            seeks_canary(rollout, device) and rollout.id not in full and rollout.may_activate(now)
        ):
            offer = _offer(plan, rollout, device.profile, group)
            if not matches(rollout, device):
                left.append(offer)
            elif flees and not admitted:
                # As a canary it would overwrite its good bank, so it first gets off the bad one if it can.
                postponed.append(offer)
            else:
                yield from (each for each in left if max(each.releases).id > max(offer.releases).id)
                yield offer
    yield from left
    own = {FACTORY: [slot.factory for slot in slots], PREVIOUS: [slot.previous for slot in slots if flees]}
    for source, ids in own.items():
        releases = tuple(filter(None, map(plan.release, ids)))
        if len(releases) == len(group) and not condemned(plan, device, releases):
            yield Target(source, releases)
    yield from postponed


def _offer(plan: Plan, rollout: Rollout, profile: str, group: Group) -> Target:
    target = of_rollout(plan, rollout, profile)
    # If the profile's groups have changed since, no order could swap these models as it asks.
    return target if rollout.versions.keys() == set(group) else target._replace(holds=True)


def _failed(device: Device, target: Target) -> bool:
    return any(has_failed(device.slot(r.model), target.source, r.id) for r in target.releases)


def _ran(device: Device, target: Target) -> bool:
    return all(r.id in (device.slot(r.model).running, device.slot(r.model).previous) for r in target.releases)
