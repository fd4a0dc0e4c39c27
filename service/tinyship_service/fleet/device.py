"""A device as the rules see it: a value, cheap enough to keep one for each of the fleet."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

from sqlalchemy import bindparam, select, update
from sqlalchemy.orm import Session

from tinyship_protocol.documents import Floor
from tinyship_service.database import RevisionRow, Transaction
from tinyship_service.errors import NotFound
from tinyship_service.fleet.tables import DeviceRow, LabelRow, SlotRow
from tinyship_service.rollouts.tables import FINAL, AttemptRow

BATCH = 2000  # devices in one statement


class Slot(NamedTuple):
    """The columns of `SlotRow` that decide an order."""

    pin: str | None = None
    running: int | None = None
    previous: int | None = None
    factory: int | None = None
    spare: int | None = None
    active_state: int | None = None
    spare_state: int | None = None
    floor_epoch: int = 0
    floor_security_version: int = 0
    ordered: int | None = None
    source: str | None = None
    update_state: str | None = None
    phase: int | None = None
    failure: int = 0
    failed_fetches: int = 0
    failed: str = ""

    @property
    def floor(self) -> Floor:
        return Floor(self.floor_epoch, self.floor_security_version)


EMPTY = Slot()
_slot_fields = attrgetter(*Slot._fields)


class Device(NamedTuple):
    id: str
    profile: str
    claims: str | None
    held: str | None
    lot: int
    labels: Mapping[str, str]
    slots: Mapping[str, Slot]  # by model
    steps: Mapping[int, str]  # by rollout

    def slot(self, model: str) -> Slot:
        return self.slots.get(model, EMPTY)


# Built once, since that costs as much as running them.
_LABELS = select(LabelRow.key, LabelRow.value).filter_by(device=bindparam("device"))
_SLOTS = select(SlotRow).filter_by(device=bindparam("device"))
_ATTEMPTS = select(AttemptRow).filter_by(device=bindparam("device"), profile=bindparam("profile"))


class Stored:
    """One device's rows, to read or to change."""

    def __init__(self, session: Session, row: DeviceRow) -> None:
        self.session, self.row = session, row
        self.turns_moved = False  # it asked for a turn, or gave one up
        own = {"device": row.id}
        self.labels = dict(session.connection().execute(_LABELS, own).all())
        self.slots = {slot.model: slot for slot in session.scalars(_SLOTS, own)}
        self.attempts = self._attempts()

    def start_over(self, profile: str) -> None:
        """After a wipe or new firmware: no order is open, and only attempts that ended still count."""
        for attempt in self.attempts.values():
            if attempt.step not in FINAL:
                self.session.delete(attempt)
        for slot in self.slots.values():
            slot.order_id = slot.ordered = slot.update_state = slot.phase = None
            slot.failed, slot.failure = "", 0
        self.row.profile = profile
        self.session.flush()
        self.attempts = self._attempts()

    def _attempts(self) -> dict[int, AttemptRow]:
        found = self.session.scalars(_ATTEMPTS, {"device": self.row.id, "profile": self.row.profile})
        return {attempt.rollout: attempt for attempt in found}

    def slot(self, model: str) -> SlotRow:
        if model not in self.slots:
            blank = {"device": self.row.id, "model": model, "lot": self.row.lot, "fault": 0, "detail": ""}
            self.slots[model] = SlotRow(**blank, **EMPTY._asdict())
            self.session.add(self.slots[model])
        return self.slots[model]

    def value(self) -> Device:
        slots = {model: Slot._make(_slot_fields(slot)) for model, slot in self.slots.items()}
        steps = {rollout: attempt.step for rollout, attempt in self.attempts.items()}
        row = self.row
        return Device(row.id, row.profile, row.claims, row.held, row.lot, self.labels, slots, steps)


def find(session: Session, device_id: str) -> DeviceRow:
    """In a transaction the row is locked, which keeps all of the device's rows to it."""
    row = session.get(DeviceRow, device_id, with_for_update=isinstance(session, Transaction) or None)
    if row is None:
        raise NotFound(f"There is no device {device_id}. See `tinyship device list`.")
    return row


def touch(tx: Transaction, ids: Sequence[str]) -> None:
    """Make every process read these devices again. Call it last, with their rows locked."""
    raised = update(RevisionRow).values(number=RevisionRow.number + 1).returning(RevisionRow.number)
    stamp = update(DeviceRow).values(revision=tx.scalars(raised).one(), changes=DeviceRow.changes + 1)
    for batch in batches(ids):
        tx.connection().execute(stamp.where(DeviceRow.id.in_(batch)))
    tx.announce()


def batches(ids: Sequence[str]) -> Iterator[Sequence[str]]:
    return (ids[start : start + BATCH] for start in range(0, len(ids), BATCH))


def labels_of(session: Session, ids: Iterable[str]) -> dict[str, dict[str, str]]:
    labels: dict[str, dict[str, str]] = defaultdict(dict)
    found = select(LabelRow.device, LabelRow.key, LabelRow.value).where(LabelRow.device.in_(ids))
    for device, key, value in session.connection().execute(found):
        labels[device][key] = value
    return labels


def mark_failed(slot: SlotRow) -> None:
    slot.failed = ",".join(filter(None, (slot.failed, f"{slot.source}/{slot.ordered}")))


def has_failed(slot: Slot, source: str, release: int) -> bool:
    """A failed trial is final for what ordered it. Another rollout, or pinning again, tries anew."""
    return f"{source}/{release}" in slot.failed.split(",")


def forget_failures(slot: SlotRow, source: str) -> None:
    slot.failed = ",".join(each for each in slot.failed.split(",") if not each.startswith(f"{source}/"))
