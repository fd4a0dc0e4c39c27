"""The one rule for what a device should run. Values in, values out.

It takes the first eligible of: its pin, the rollouts that admit it from newest to oldest, its factory
release and, only to get off a condemned release, the one that it ran before. With none, it stays as it is.
"""

from collections.abc import Container, Iterator, Mapping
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


def admits(rollout: Rollout, device: Device) -> bool:
    """Its stage has come, or it is a canary. A canary that loses its turn is none any more."""
    return matches(rollout, device) and (
        device.steps.get(rollout.id) in _CANARY_STEPS
        or (device.profile in rollout.proven and rollout.cohorts.stage(device.lot) <= rollout.stage)
    )


def seeks_canary(rollout: Rollout, device: Device) -> bool:
    return (
        device.profile not in rollout.proven
        and rollout.state in (State.RUNNING, State.COMPLETE)
        and matches(rollout, device)
    )


def condemned(plan: Plan, device: Device, release_id: int | None) -> bool:
    """Revoked, or rolled back for this device with no other rollout that still stands for it."""
    release = plan.release(release_id)
    if release is None or release.revoked:
        return release is not None
    naming = plan.naming.get(release.id, ())
    return any(r.state is State.ROLLED_BACK and matches(r, device) for r in naming) and not any(
        r.state is not State.ROLLED_BACK and admits(r, device) for r in naming
    )


def fleeing(plan: Plan, device: Device, group: Group) -> bool:
    return any(condemned(plan, device, device.slot(model).running) for model in group)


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
    flees, postponed = fleeing(plan, device, group), []
    for rollout in plan.groups[device.profile][group].values():
        if rollout.state is not State.ROLLED_BACK and admits(rollout, device):
            yield _offer(plan, rollout, device.profile, group)
        elif seeks_canary(rollout, device) and rollout.id not in full and rollout.may_activate(now):
            # As a canary it would overwrite its good bank, so it first gets off the bad one if it can.
            if flees:
                postponed.append(rollout)
            else:
                yield _offer(plan, rollout, device.profile, group)
    own = {FACTORY: [slot.factory for slot in slots], PREVIOUS: [slot.previous for slot in slots if flees]}
    for source, ids in own.items():
        releases = tuple(filter(None, map(plan.release, ids)))
        if len(releases) == len(group) and not any(condemned(plan, device, each.id) for each in releases):
            yield Target(source, releases)
    yield from (_offer(plan, rollout, device.profile, group) for rollout in postponed)


def _offer(plan: Plan, rollout: Rollout, profile: str, group: Group) -> Target:
    target = of_rollout(plan, rollout, profile)
    # If the profile's groups have changed since, no order could swap these models as it asks.
    return target if rollout.versions.keys() == set(group) else target._replace(holds=True)


def _failed(device: Device, target: Target) -> bool:
    return any(has_failed(device.slot(r.model), target.source, r.id) for r in target.releases)


def _ran(device: Device, target: Target) -> bool:
    return all(r.id in (device.slot(r.model).running, device.slot(r.model).previous) for r in target.releases)
