"""From what a device should run to what it does next. Values in, values out."""

from collections.abc import Container, Iterator
from enum import StrEnum
from typing import NamedTuple

from tinyship_protocol.documents import Action
from tinyship_protocol.messages import BankState, Phase
from tinyship_service.fleet.device import Device
from tinyship_service.fleet.tables import UpdateState
from tinyship_service.rollouts import desire
from tinyship_service.rollouts.desire import Target
from tinyship_service.rollouts.plan import Group, Plan, Release
from tinyship_service.rollouts.tables import FINAL, State, Step

STALLED_AFTER = 5  # failed fetches


class Wait(StrEnum):
    """Why a device is not told to go on."""

    HELD = "it is held, and gets no orders until an operator releases it"
    PROFILE = "it declares a profile that does not replace its own"
    HOLDING = "it stays where it is"
    TRIAL = "a model is on trial"
    TURN = "it waits for a download slot, or for its turn as the canary"
    WINDOW = "it waits for the maintenance window"


class Standing(NamedTuple):
    """Where one group of models stands on one device."""

    group: Group
    target: Target | None
    step: Step | None = None  # towards the target
    action: Action | None = None
    wait: Wait | None = None
    needs_turn: bool = False  # the action takes a download slot or the canary's turn


class Decision(NamedTuple):
    standings: list[Standing]
    next: Standing | None  # the one whose action is ordered
    steps: dict[int, tuple[Step | None, str | None]]  # attempts to change, with a reason; None ends one
    withdrawn: list[str]  # models whose order is no longer wanted

    @property
    def idle(self) -> bool:
        return not (self.next or self.steps or self.withdrawn)


def decide(plan: Plan, device: Device, now: float, full: Container[int] = ()) -> Decision:
    standings = [_standing(plan, device, group, now, full) for group in plan.groups[device.profile]]
    # One order at a time, and a group that cannot get on does not starve the others.
    ready = min(
        (each for each in standings if each.action),
        key=lambda each: (
            each.step in (Step.DEFERRED, Step.STALLED),
            not desire.fleeing(plan, device, each.group),
            each.action is not Action.ACTIVATE,
        ),
        default=None,
    )
    standings = [each if each is ready or not each.action else _queued(each) for each in standings]
    steps = {
        rollout: (step, reason)
        for rollout, step, reason in _steps(plan, device, standings)
        if device.steps.get(rollout) not in (step, *FINAL)
    }
    withdrawn = [
        model
        for each in standings
        for model in each.group
        if device.slot(model).update_state == UpdateState.UPDATING
        and device.slot(model).phase != Phase.TRIAL
        and not is_ordered(device, each.target)
    ]
    return Decision(standings, ready, steps, withdrawn)


def is_ordered(device: Device, target: Target | None) -> bool:
    """Whether the device's open order is for this target."""
    return target is not None and all(
        (slot := device.slot(release.model)).update_state == UpdateState.UPDATING
        and (slot.source, slot.ordered) == (target.source, release.id)
        for release in target.releases
    )


def to_fetch(device: Device, target: Target) -> list[Release]:
    return [
        release
        for release in target.releases
        if (slot := device.slot(release.model)).running != release.id
        and (slot.spare != release.id or slot.spare_state == BankState.DOWNLOADING)
    ]


def to_discard(plan: Plan, device: Device, group: Group, target: Target | None) -> list[Release]:
    return [
        spare
        for slot in map(device.slot, group)
        if slot.spare_state != BankState.DISCARDED
        and (spare := plan.release(slot.spare))
        and (spare.revoked or desire.rolled_back(plan, device, [spare]))
        and not (target and spare in target.releases)
    ]


def _standing(plan: Plan, device: Device, group: Group, now: float, full: Container[int]) -> Standing:
    if device.held or device.claims:
        return Standing(group, None, wait=Wait.HELD if device.held else Wait.PROFILE)
    target = desire.desired(plan, device, group, now, full)
    on_trial = any(slot.active_state == BankState.TRIAL for slot in device.slots.values())
    if target is None:
        standing = Standing(group, None)
    elif all(device.slot(release.model).running == release.id for release in target.releases):
        standing = Standing(group, target, Step.CONFIRMED)
    else:
        standing = _approach(plan, device, group, target, now, full)
    if on_trial:
        return (_queued(standing) if standing.action else standing)._replace(wait=Wait.TRIAL)
    if not standing.action and to_discard(plan, device, group, target):
        return standing._replace(action=Action.DISCARD)
    return standing


def _approach(
    plan: Plan, device: Device, group: Group, target: Target, now: float, full: Container[int]
) -> Standing:
    ordered = is_ordered(device, target)
    slots = [device.slot(release.model) for release in target.releases]
    phases = {slot.phase for slot in slots} if ordered else set()
    if Phase.TRIAL in phases:
        return Standing(group, target, Step.ACTIVATING, wait=Wait.TRIAL)
    staged = ordered and phases <= {Phase.STAGED, Phase.DEFERRED} and not to_fetch(device, target)
    stalled = ordered and any(slot.failed_fetches >= STALLED_AFTER for slot in slots)
    rollout = target.rollout
    canary = rollout is not None and device.profile not in rollout.proven
    if target.holds:
        return Standing(group, target, Step.STAGED if staged else Step.WAITING, wait=Wait.HOLDING)
    if staged:
        # Undoing a bad release does not wait for a window.
        if rollout and not rollout.may_activate(now) and not desire.fleeing(plan, device, group):
            return Standing(group, target, Step.STAGED, wait=Wait.WINDOW)
        step = Step.DEFERRED if Phase.DEFERRED in phases else Step.ACTIVATING
        standing = Standing(group, target, step, Action.ACTIVATE, needs_turn=canary)
    else:
        capped = bool(rollout and rollout.max_downloads and to_fetch(device, target))
        step = Step.STALLED if stalled else Step.DOWNLOADING
        standing = Standing(group, target, step, Action.STAGE, needs_turn=canary or capped)
    if rollout and standing.needs_turn and rollout.id in full:
        return Standing(
            group, target, Step.STALLED if stalled and not staged else Step.WAITING, wait=Wait.TURN
        )
    return standing


def _queued(standing: Standing) -> Standing:
    """Its action comes at a later check-in."""
    step = standing.step
    if step is Step.DOWNLOADING or standing.needs_turn:
        step = Step.WAITING
    return standing._replace(step=Step.STAGED if step is Step.ACTIVATING else step, action=None)


def _steps(
    plan: Plan, device: Device, standings: list[Standing]
) -> Iterator[tuple[int, Step | None, str | None]]:
    """What each rollout should have on record of this device."""
    for standing in standings:
        target, rollouts = standing.target, plan.groups[device.profile][standing.group]
        # Rollouts pile up over the years, and the others have nothing to record.
        concerned = {
            *device.steps,
            *plan.running,
            *([target.rollout.id] if target and target.rollout else ()),
        }
        for rollout in (rollouts[n] for n in sorted(concerned, reverse=True) if n in rollouts):
            known = rollout.id in device.steps
            if target and target.rollout is rollout:
                # Devices that only stay where a finished or holding rollout wants them cost no row.
                counted = rollout.state is State.RUNNING or desire.seeks_canary(rollout, device)
                if known or counted or standing.action in (Action.STAGE, Action.ACTIVATE):
                    yield rollout.id, standing.step, None
            elif rollout.state is State.ROLLED_BACK:
                if known and device.steps[rollout.id] != Step.SKIPPED:
                    yield rollout.id, None, None
            elif known or rollout.state is State.RUNNING:
                admitted, sought = desire.admits(rollout, device), desire.seeks_canary(rollout, device)
                why = _passed_over(plan, device, standing, rollout.id) if admitted or sought else None
                if why:
                    yield rollout.id, Step.SKIPPED, why
                elif known:
                    yield rollout.id, Step.WAITING if admitted or sought else None, None


def _passed_over(plan: Plan, device: Device, standing: Standing, rollout_id: int) -> str | None:
    if standing.wait in (Wait.HELD, Wait.PROFILE):
        return standing.wait
    target = standing.target
    if target and target.source == desire.PIN:
        return "it is pinned"
    if target and target.rollout and target.rollout.id > rollout_id:
        return f"it follows {target.source}"
    return desire.objection(device, desire.of_rollout(plan, plan.rollouts[rollout_id], device.profile))
