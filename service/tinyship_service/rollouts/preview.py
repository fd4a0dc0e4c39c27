"""The dry run: who would get a rollout, who cannot and why, and how many bytes it would cost."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from pydantic import Field
from sqlalchemy import JSON, func, select
from sqlalchemy.orm import Session, aliased

from tinyship_service.fleet.device import Device, Slot
from tinyship_service.fleet.inventory import has_labels
from tinyship_service.fleet.tables import DeviceRow, Presence, SlotRow
from tinyship_service.rollouts import desire, orders, starting
from tinyship_service.rollouts import plan as plans
from tinyship_service.rollouts.cohorts import Cohorts
from tinyship_service.rollouts.plan import Plan, Rollout
from tinyship_service.rollouts.starting import NewRollout
from tinyship_service.rollouts.tables import State
from tinyship_service.shapes import View

_DECISIVE = ("pin", "running", "spare", "spare_state", "floor_epoch", "floor_security_version")


class Excluded(View):
    reason: str
    devices: int
    example: str


class Origin(View):
    """The devices that would come from one version."""

    profile: str
    running: list[str]
    devices: int
    bytes: int
    example: str


class Preview(View):
    releases: list[str]
    matching: int
    updated: int = Field(description="The devices that would get it.")
    offline: int = Field(description="Those of them that are silent now.")
    current: int = Field(description="The devices that run it already.")
    by_stage: list[int] = Field(description="About how many are updated in each stage.")
    origins: list[Origin]
    excluded: list[Excluded]
    bytes: int = Field(description="On air, with the patches that are built by now.")
    whole_bytes: int = Field(description="On air, if every device fetched the whole model.")
    notes: list[str]
    refusal: str | None = Field(description="Why starting it would be refused.")


def preview(session: Session, new: NewRollout) -> Preview:
    plan = plans.load(session)
    scope = starting.scope(session, plan, new)
    covered, number = frozenset(scope.covered), max(plan.rollouts, default=0) + 1
    rollout = Rollout(number, State.RUNNING, new.releases, {}, covered, covered, Cohorts.of(number, [100]))
    plan = replace(plan, rollouts={number: rollout})
    totals: Counter[str] = Counter()
    origins: dict[tuple[str, ...], Origin] = {}
    excluded: dict[str, Excluded] = {}
    for device, silent, encodings, count in _kinds(session, new):
        totals["matching"] += count
        if why := _exclusion(plan, rollout, device):
            excluded.setdefault(why, Excluded(reason=why, devices=0, example=device.id)).devices += count
            continue
        target = desire.of_rollout(plan, rollout, device.profile)
        running = {model: plan.release(device.slot(model).running) for model in new.releases}
        if tuple(running.values()) == target.releases:
            totals["current"] += count
            continue
        fetched = orders.to_fetch(device, target)
        size = count * sum(plan.transfer(each, running[each.model], encodings).size for each in fetched)
        whole = count * sum(each.size for each in fetched)
        totals.update(updated=count, offline=count * silent, bytes=size, whole_bytes=whole)
        labels = [each.label for each in running.values() if each]
        blank = Origin(profile=device.profile, running=labels, devices=0, bytes=0, example=device.id)
        origin = origins.setdefault((device.profile, *labels), blank)
        origin.devices += count
        origin.bytes += size
    reached = [round(totals["updated"] * share / 100) for share in (0, *new.stages)]
    return Preview(
        releases=[f"{model}@{version}" for model, version in new.releases.items()],
        **{
            name: totals[name]
            for name in ("matching", "updated", "offline", "current", "bytes", "whole_bytes")
        },
        by_stage=[reached[n + 1] - reached[n] for n in range(len(new.stages))],
        origins=sorted(origins.values(), key=lambda each: -each.devices),
        excluded=sorted(excluded.values(), key=lambda each: -each.devices),
        notes=scope.notes,
        refusal=starting.uncovered_message(scope.uncovered)
        if scope.uncovered and not new.skip_uncovered
        else None,
    )


def _exclusion(plan: Plan, rollout: Rollout, device: Device) -> str | None:
    if device.profile not in rollout.profiles:
        return f"the version is not signed for profile {device.profile}"
    if device.held or device.claims:
        return orders.Wait.HELD if device.held else orders.Wait.PROFILE
    target = desire.of_rollout(plan, rollout, device.profile)
    pin = desire.of_pin(plan, device.profile, {model: device.slot(model).pin for model in rollout.versions})
    return "it is pinned" if pin and not desire.objection(device, pin) else desire.objection(device, target)


def _kinds(session: Session, new: NewRollout) -> Iterator[tuple[Device, bool, int, int]]:
    """One device for each set that the rules cannot tell apart, with the size of the set."""
    slots = {model: aliased(SlotRow) for model in new.releases}
    columns = [getattr(DeviceRow, name) for name in ("profile", "claims", "held", "presence", "encodings")]
    columns += [getattr(slot, name) for slot in slots.values() for name in _DECISIVE]
    # Sorting by one key takes half the time of sorting by all these columns.
    array = func.json_array if session.get_bind().dialect.name == "sqlite" else func.jsonb_build_array
    kind = array(*columns, type_=JSON)
    kinds = select(func.count(), func.min(DeviceRow.id), kind).select_from(DeviceRow).group_by(kind)
    for model, slot in slots.items():
        kinds = kinds.outerjoin(slot, (slot.device == DeviceRow.id) & (slot.model == model))
    # With no label to start from, the last condition makes the planner walk both tables in key order.
    found: Any = session.execute(kinds.where(*has_labels(new.where, DeviceRow.id) or [DeviceRow.id > ""]))
    for count, example, (profile, claims, held, presence, encodings, *rest) in found:
        values = iter(rest)
        of_model = {
            model: Slot(**{name: value for name in _DECISIVE if (value := next(values)) is not None})
            for model in slots
        }
        if presence != Presence.RETIRED:
            device = Device(example, profile, claims, held, 1, {}, of_model, {})
            yield device, presence == Presence.SILENT, encodings, count
