"""What operators do to devices: label, pin, release and retire. No device can do any of it to itself."""

from collections.abc import Mapping, Sequence

from sqlalchemy import delete, insert, select

from tinyship_service.audit.events import Event
from tinyship_service.audit.log import record, record_each
from tinyship_service.database import Transaction
from tinyship_service.errors import Conflict, Invalid, NotFound
from tinyship_service.fleet import inventory, presence
from tinyship_service.fleet.device import Stored, batches, find, forget_failures, labels_of, touch
from tinyship_service.fleet.shapes import MAX_LABELS
from tinyship_service.fleet.tables import DeviceRow, LabelRow, Presence, SlotRow
from tinyship_service.releases import catalog
from tinyship_service.rollouts import desire, starting
from tinyship_service.rollouts import plan as plans
from tinyship_service.rollouts.tables import FAILURES, AttemptRow, Step
from tinyship_service.shapes import View


class Changed(View):
    devices: int
    changed: int


def label(tx: Transaction, wanted: Mapping[str, Mapping[str, str | None]]) -> Changed:
    """Set labels, by device, or with None remove them. If any device is unknown, nothing changes."""
    tx.lock(presence.LOCK)
    changed: list[str] = []
    unknown: list[str] = []
    for batch in batches(list(wanted)):
        known = set(tx.scalars(select(DeviceRow.id).where(DeviceRow.id.in_(batch)).with_for_update()))
        unknown += [device for device in batch if device not in known]
        if not unknown:
            changed += _relabel(tx, {device: wanted[device] for device in batch})
    if unknown:
        more = f" and {len(unknown) - 5:,} more" if len(unknown) > 5 else ""
        raise NotFound(f"No label was changed: there is no device {', '.join(unknown[:5])}{more}.")
    if changed:
        touch(tx, changed)
    return Changed(devices=len(wanted), changed=len(changed))


def _relabel(tx: Transaction, wanted: Mapping[str, Mapping[str, str | None]]) -> list[str]:
    before, after = labels_of(tx, wanted), {}
    for device, changes in wanted.items():
        labels = {key: value for key, value in {**before[device], **changes}.items() if value is not None}
        if len(labels) > MAX_LABELS:
            raise Invalid(f"No label was changed: {device} would have more than {MAX_LABELS}.")
        if labels != before[device]:
            after[device] = labels
    record_each(
        tx, Event.DEVICE_LABELLED, ({"device": d, "labels": after[d], "was": before[d]} for d in after)
    )
    connection = tx.connection()
    connection.execute(delete(LabelRow).where(LabelRow.device.in_(after)))
    if rows := [
        {"device": d, "key": k, "value": v} for d, labels in after.items() for k, v in labels.items()
    ]:
        connection.execute(insert(LabelRow), rows)
    return list(after)


def pin(tx: Transaction, device_id: str, versions: dict[str, str]) -> inventory.Device:
    stored = _in_service(tx, device_id)
    for model, version in versions.items():
        catalog.find(tx, model, version)
        forget_failures(stored.slot(model), desire.PIN)
    plan, profile = plans.load(tx), stored.row.profile
    starting.require_group(plan.profiles[profile], versions)
    target = desire.of_pin(plan, profile, versions)
    if (
        why := desire.objection(stored.value(), target)
        if target
        else f"it is not signed for profile {profile}"
    ):
        raise Conflict(f"{device_id} cannot be pinned to that version: {why}.")
    for model, version in versions.items():
        stored.slot(model).pin = version
        record(tx, Event.DEVICE_PINNED, device=device_id, model=model, version=version)
    return _done(tx, stored.row)


def unpin(tx: Transaction, device_id: str, model: str | None) -> inventory.Device:
    """With a model, its whole group. With none, every pin."""
    stored = _in_service(tx, device_id)
    group = plans.load(tx).profiles[stored.row.profile].group(model) if model else stored.slots
    for slot in stored.slots.values():
        if slot.pin and slot.model in group:
            record(tx, Event.DEVICE_UNPINNED, device=device_id, model=slot.model, version=slot.pin)
            slot.pin = None
    return _done(tx, stored.row)


def release(tx: Transaction, ids: Sequence[str] | None) -> Changed:
    """Let held devices take orders again: these, or with None all."""
    tx.lock(presence.LOCK)
    everyone = select(DeviceRow).where(DeviceRow.held.is_not(None)).with_for_update()
    rows = (
        tx.scalars(everyone).all()
        if ids is None
        else [find(tx, device_id) for device_id in dict.fromkeys(ids)]
    )
    held = [row for row in rows if row.held]
    for row in held:
        record(tx, Event.DEVICE_RELEASED, device=row.id, reason=row.held)
        row.held = None
    touch(tx, [row.id for row in held])
    return Changed(devices=len(rows), changed=len(held))


def retire(tx: Transaction, device_id: str) -> inventory.Device:
    """Its secret stops working. How its attempts ended still counts."""
    row = find(tx, device_id)
    if row.presence != Presence.RETIRED:
        row.presence, row.held = Presence.RETIRED, None
        tx.execute(delete(SlotRow).filter_by(device=device_id))
        ended = (Step.CONFIRMED, *FAILURES)
        tx.execute(delete(AttemptRow).filter_by(device=device_id).where(AttemptRow.step.not_in(ended)))
        record(tx, Event.DEVICE_RETIRED, device=device_id)
    return _done(tx, row)


def _in_service(tx: Transaction, device_id: str) -> Stored:
    row = find(tx, device_id)
    if row.presence == Presence.RETIRED:
        raise Conflict(f"{device_id} is retired. Enrol it again first.")
    return Stored(tx, row)


def _done(tx: Transaction, row: DeviceRow) -> inventory.Device:
    touch(tx, [row.id])
    return inventory.described(tx, [row])[0]
