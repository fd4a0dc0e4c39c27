"""One device in full: both banks of each model, and why it is not updated."""

from collections.abc import Iterator

from pydantic import Field
from sqlalchemy.orm import Session

from tinyship_protocol.documents import Action
from tinyship_protocol.failures import describe
from tinyship_protocol.log.entries import timestamp
from tinyship_protocol.messages import METRIC_SCALE, Bank, BankState
from tinyship_service.fleet import inventory
from tinyship_service.fleet.device import Device, Stored, find
from tinyship_service.fleet.tables import Presence, SlotRow
from tinyship_service.rollouts import attempts, desire, orders
from tinyship_service.rollouts import plan as plans
from tinyship_service.rollouts.orders import Standing, Wait
from tinyship_service.rollouts.plan import Plan, Release, Rollout
from tinyship_service.rollouts.tables import State, Step
from tinyship_service.shapes import View


class BankContent(View):
    bank: str
    state: str
    version: str | None = Field(description="Null for a release that this server does not know.")
    sha256: str | None


class Measured(View):
    samples: int
    mean: float


class ModelStatus(inventory.Running):
    active: BankContent | None
    spare: BankContent | None
    floor: tuple[int, int] = Field(description="Epoch and security version.")
    fault: str | None = Field(description="What its last boot found wrong.")
    metrics: dict[str, Measured]
    desired: str | None = Field(description="The version that it should run.")
    source: str | None = Field(description="What decides that: its pin, a rollout or its factory release.")
    up_to_date: bool = Field(description="Whether it runs the newest release that is meant for it.")
    why: list[str] = Field(description="Why it runs what it runs, and nothing newer.")


class DeviceDetail(inventory.Device):
    models: dict[str, ModelStatus]  # type: ignore[assignment]
    trust_version: int | None
    why: list[str] = Field(description="What keeps all updates from it.")


def detail(session: Session, device_id: str, now: float) -> DeviceDetail:
    stored = Stored(session, find(session, device_id))
    plan, device = plans.load(session), stored.value()
    full = attempts.full(plan, attempts.leases(session, now))
    # What would be decided if nothing kept all updates from it.
    free = device._replace(held=None, claims=None)
    decision = orders.decide(plan, free, now, attempts.closed_to(device, full))
    models = {
        model: _status(plan, stored, free, standing, model)
        for standing in decision.standings
        for model in standing.group
        if stored.row.presence != Presence.RETIRED
        and (model in stored.slots or plan.groups[device.profile][standing.group])
    }
    brief = dict(inventory.described(session, [stored.row])[0]) | {"models": models}
    return DeviceDetail(
        **brief, trust_version=stored.row.trust_version, why=list(_blocks(stored, bool(models)))
    )


def _blocks(stored: Stored, has_models: bool) -> Iterator[str]:
    row = stored.row
    if row.presence == Presence.RETIRED:
        yield "It is retired. To bring it back, enrol it again."
        return
    if row.presence == Presence.SILENT:
        yield f"It has not checked in since {timestamp(row.seen_at)[:19].replace('T', ' ')} UTC."
    elif row.report_digest is None:
        yield "It has not checked in since it enrolled. Start its agent with `tinyship-device run`."
    if row.held:
        yield f"It is held, since {row.held}. `tinyship device release {row.id}` lets it take orders again."
    if row.claims:
        yield (
            f"It declares profile {row.claims}, and gets no orders until a profile of that name has "
            f'replaces = ["{row.profile}"].'
        )
    if not has_models:
        yield f"Nothing has been rolled out for profile {row.profile}."


def _status(plan: Plan, stored: Stored, device: Device, standing: Standing, model: str) -> ModelStatus:
    slot, row, target = device.slot(model), stored.slots.get(model), standing.target
    running = plan.release(slot.running)
    wanted = next((each for each in target.releases if each.model == model), None) if target else None
    passed = list(_newer_rollouts(plan, stored, device, standing))
    why = [*_progress(plan, device, standing, row), *(text for text, _ in passed)]
    pinned = target is not None and target.source == desire.PIN
    if (
        not pinned
        and desire.fleeing(plan, device, standing.group)
        and standing.step in (None, Step.CONFIRMED)
    ):
        why.append("What it runs was revoked or rolled back, and it has no release to go back to.")
    return ModelStatus(
        version=running.version if running else None,
        revoked=bool(running and running.revoked),
        pin=slot.pin,
        update=slot.update_state,
        active=_bank(row.active_bank, row.active_state, running) if row else None,
        spare=_bank(row.spare_bank, row.spare_state, plan.release(row.spare)) if row else None,
        floor=slot.floor,
        fault=describe(row.fault) if row and row.fault else None,
        metrics={
            name: Measured(samples=count, mean=total / count / METRIC_SCALE)
            for name, (count, total) in ((row and row.metrics) or {}).items()
        },
        desired=wanted.version if wanted else None,
        source=target.source if target else None,
        up_to_date=running is not None and wanted == running and not any(meant for _, meant in passed),
        why=why,
    )


def _bank(bank: int | None, state: int | None, release: Release | None) -> BankContent | None:
    if bank is None or state is None:
        return None
    version, sha256 = (release.version, release.sha256) if release else (None, None)
    return BankContent(
        bank=Bank(bank).name, state=BankState(state).name.lower(), version=version, sha256=sha256
    )


def _progress(plan: Plan, device: Device, standing: Standing, row: SlotRow | None) -> Iterator[str]:
    target = standing.target
    if row and row.failure and (tried := plan.release(row.ordered)):
        yield f"Its last try at {tried.label} failed: {describe(row.failure)}. {row.detail}".strip()
    pin = desire.of_pin(plan, device.profile, {model: device.slot(model).pin for model in standing.group})
    if row and row.pin and not (target and target.source == desire.PIN):
        why = desire.objection(device, pin) if pin else "that version is not signed for its profile"
        yield f"Its pin to {row.pin} does not apply: {why}."
    if target is None:
        yield "No pin, rollout or factory release applies, so it stays as it is."
        return
    names = " and ".join(release.label for release in target.releases)
    source = (
        target.source
        if target.rollout
        else f"its {target.source}{' release' * (target.source != desire.PIN)}"
    )
    if standing.step is Step.CONFIRMED:
        yield f"It runs {names}, as {source} says."
    elif standing.wait is Wait.HOLDING:
        state = "for a release that failed"
        if target.rollout:
            state = (
                target.rollout.state if target.rollout.holds else "not for the models that now go together"
            )
        yield f"It stays where it is, since {source} is {state}."
    elif standing.wait:
        yield f"It is to get {names} from {source}, but {standing.wait}."
    elif standing.step is Step.DEFERRED:
        yield f"It has {names} staged, but its application defers the swap."
    elif device.steps.get(target.rollout.id if target.rollout else 0) in (Step.ACTIVATING, Step.SILENT):
        yield f"It was told to activate {names}, and has not reported since."
    else:
        verb = "activate" if standing.action is Action.ACTIVATE else "fetch"
        yield f"It is told to {verb} {names} when it checks in, as {source} says."


def _newer_rollouts(
    plan: Plan, stored: Stored, device: Device, standing: Standing
) -> Iterator[tuple[str, bool]]:
    """Why it does not follow each of the last few rollouts, and whether that one is meant for it."""
    followed = standing.target.rollout if standing.target else None
    newer = [
        rollout
        for rollout in plan.rollouts.values()
        if rollout.versions.keys() & standing.group and (followed is None or rollout.id > followed.id)
    ]
    for rollout in newer[:3]:
        names = ", ".join(f"{model}@{version}" for model, version in rollout.versions.items())
        meant = desire.matches(rollout, device) and rollout.state is not State.ROLLED_BACK
        yield f"Rollout {rollout.id} ({names}) {_exclusion(plan, device, standing, rollout)}.", meant


def _exclusion(plan: Plan, device: Device, standing: Standing, rollout: Rollout) -> str:
    if rollout.state is State.ROLLED_BACK:
        return "was rolled back"
    if device.profile not in rollout.profiles:
        return f"does not cover profile {device.profile}"
    if not desire.matches(rollout, device):
        return f"is for devices with {', '.join(f'{key}={value}' for key, value in rollout.labels.items())}"
    if standing.target and standing.target.source == desire.PIN:
        return "gives way to its pin"
    if why := desire.objection(device, desire.of_rollout(plan, rollout, device.profile)):
        return f"passes it over: {why}"
    if rollout.state not in (State.RUNNING, State.COMPLETE):
        return f"is {rollout.state}, and has not admitted it"
    if device.profile not in rollout.proven:
        return "admits one canary at a time, within its window, until one succeeds"
    return f"admits it in stage {rollout.cohorts.stage(device.lot) + 1}, and is in stage {rollout.stage + 1}"
