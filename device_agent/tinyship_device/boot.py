"""Which bank runs, and how trials begin and end. Records in, records out; no I/O.

- Banks that went on trial together form a group, and every step moves a whole group in one record.
- A floor rises only on confirm.
- Only a spare that was confirmed, and is still sound, is fallen back on.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from enum import Enum, auto

from tinyship_device.records import NO_SLOTS, BankRecord, BootRecord, Slot
from tinyship_protocol.documents import Floor, Release
from tinyship_protocol.failures import Failure
from tinyship_protocol.messages import Bank, BankState, OrderReport, Phase
from tinyship_protocol.verify import Opened

MAX_ATTEMPTS = 3

# Why this slot's bank may not run (corrupt, for another profile, under the floor), or Failure.NONE.
Check = Callable[[Slot, BankRecord], Failure]
Group = Sequence[tuple[Slot, BankRecord]]  # slots, each with its active bank


class Step(Enum):
    RUN = auto()  # those of the active banks that are sound
    TRY = auto()
    REVERT = auto()
    FALL_BACK = auto()


# The last column is "has attempts left" for a trial, and "can fall back" for an unsound confirmed group.
TABLE = {
    # state of the active banks, all sound, a way forward
    (BankState.TRIAL, True, True): Step.TRY,
    (BankState.TRIAL, True, False): Step.REVERT,
    (BankState.TRIAL, False, True): Step.REVERT,
    (BankState.TRIAL, False, False): Step.REVERT,
    (BankState.CONFIRMED, True, False): Step.RUN,
    (BankState.CONFIRMED, False, True): Step.FALL_BACK,
    (BankState.CONFIRMED, False, False): Step.RUN,
}


def groups(record: BootRecord) -> list[Group]:
    found: dict[int, list[tuple[Slot, BankRecord]]] = {}
    for slot in record.slots:
        if slot.active:
            found.setdefault(slot.active.group, []).append((slot, slot.active))
    return list(found.values())


def coherent(record: BootRecord) -> bool:
    """Whether these rules could have written the record."""
    in_use = ({BankState.TRIAL}, {BankState.CONFIRMED})
    return (
        len({slot.model for slot in record.slots}) == len(record.slots)
        and all({active.state for _, active in group} in in_use for group in groups(record))
        and all(
            slot.spare.bank is slot.spare_bank and slot.spare.state is not BankState.TRIAL
            for slot in record.slots
            if slot.spare
        )
    )


def on_trial(record: BootRecord) -> list[Group]:
    return [group for group in groups(record) if group[0][1].state is BankState.TRIAL]


def decide(group: Group, check: Check) -> Step:
    sound = not any(check(slot, active) for slot, active in group)
    if group[0][1].state is BankState.TRIAL:
        return TABLE[BankState.TRIAL, sound, all(slot.attempts < MAX_ATTEMPTS for slot, _ in group)]
    can_fall_back = not sound and all(
        slot.spare and slot.spare.state is BankState.CONFIRMED and not check(slot, slot.spare)
        for slot, _ in group
    )
    return TABLE[BankState.CONFIRMED, sound, can_fall_back]


def repair(record: BootRecord, check: Check) -> BootRecord:
    """Revert and fall back until every group is one to run or to try."""
    for group in groups(record):
        step = decide(group, check)
        if step is Step.REVERT:
            failure = max(check(*member) for member in group) or Failure.TOO_MANY_ATTEMPTS
            return repair(revert(record, group, failure), check)
        if step is Step.FALL_BACK:
            return repair(record.updated(_fall_back(*member, check) for member in group), check)
    return record


def without_trials(record: BootRecord, check: Check) -> BootRecord:
    """What to run while no attempt can be recorded."""
    while trials := on_trial(record):
        record = revert(record, trials[0], Failure.FLASH_FAILED)
    return repair(record, check)


def _fall_back(slot: Slot, active: BankRecord, check: Check) -> Slot:
    if (fault := check(slot, active)) is Failure.BANK_CORRUPT:
        slot = replace(slot, fault=fault)
    # The spares may come from different trials. Apart, one could later move without the others.
    return _exchange(slot, BankState.CONFIRMED, active.group, fault)


def begin_trial(record: BootRecord, faults: Mapping[str, Failure]) -> BootRecord:
    """Make the staged spares of these models active, as a new group with no attempt yet.

    Each model comes with the reason why its present bank does not run, or Failure.NONE.
    """
    taken = {bank.group for slot in record.slots for bank in (slot.active, slot.spare) if bank}
    group = max(taken, default=0) + 1
    return record.updated(
        _exchange(record.slot(model), BankState.TRIAL, group, fault) for model, fault in faults.items()
    )


def _exchange(slot: Slot, state: BankState, group: int, fault: Failure) -> Slot:
    old = slot.active
    if old and fault is Failure.BANK_CORRUPT:
        old = replace(old, state=BankState.DISCARDED)
    return replace(slot, active=slot.spare and replace(slot.spare, state=state, group=group), spare=old)


def attempt(record: BootRecord, group: Group) -> BootRecord:
    return record.updated(replace(slot, attempts=slot.attempts + 1) for slot, _ in group)


def confirm(record: BootRecord, group: Group, floors: Mapping[str, Floor]) -> BootRecord:
    bystanders = [
        # Their spares belong to an earlier set, which would not match the banks confirmed now.
        replace(slot, spare=replace(slot.spare, state=BankState.STAGED))
        for slot in _ordered(record, group)
        if slot.model not in floors and slot.spare and slot.spare.state is BankState.CONFIRMED
    ]
    confirmed = [
        _raise_floor(replace(slot, active=replace(active, state=BankState.CONFIRMED)), floors[slot.model])
        for slot, active in group
    ]
    record = record.updated(replace(slot, attempts=0) for slot in bystanders + confirmed)
    return record.updated(
        replace(slot, fault=0, order=slot.order and replace(slot.order, phase=Phase.CONFIRMED))
        for slot in _ordered(record, group)
    )


def revert(record: BootRecord, group: Group, failure: Failure, detail: str = "") -> BootRecord:
    for slot, active in group:
        previous = slot.spare
        if previous and previous.state is BankState.STAGED:  # the second choice of `recover`
            previous = replace(previous, state=BankState.TRIAL, group=active.group)
        elif previous and previous.state is not BankState.CONFIRMED:
            previous = None
        failed = replace(active, state=BankState.FAILED)
        record = record.updated([replace(slot, active=previous, spare=failed, attempts=0)])
    return record.updated(
        replace(
            slot, order=OrderReport(id=slot.order.id, phase=Phase.REVERTED, failure=failure, detail=detail)
        )
        for slot in _ordered(record, group)
        if slot.order
    )


def discard(slot: Slot, spare: BankRecord) -> Slot:
    """An unfinished download is forgotten, as every other state says that the bank's bytes are stable."""
    unfinished = spare.state is BankState.DOWNLOADING
    return replace(slot, spare=None if unfinished else replace(spare, state=BankState.DISCARDED))


def recover(sound: Mapping[str, Mapping[Bank, Opened[Release]]]) -> BootRecord:
    """With every record lost: try each model's best sound bank, and keep the other as a second choice."""
    return NO_SLOTS.updated(_recovered(model, banks, n) for n, (model, banks) in enumerate(sound.items(), 1))


def _recovered(model: str, banks: Mapping[Bank, Opened[Release]], group: int) -> Slot:
    ranked = sorted(banks, key=lambda bank: _recency(banks[bank].document), reverse=True)
    records = (
        BankRecord(bank=bank, state=state, release_id=banks[bank].id, group=group)
        for bank, state in zip(ranked, (BankState.TRIAL, BankState.STAGED), strict=False)
    )
    slot = Slot(
        model=model, active=next(records, None), spare=next(records, None), fault=Failure.RECORDS_LOST
    )
    # The better bank may never have been confirmed, so its floor counts only once its trial ends well.
    return _raise_floor(slot, min((release.document.floor for release in banks.values()), default=Floor()))


def _recency(release: Release) -> tuple[Floor, list[int]]:
    """A guess, since a version is only a name: 1.10 is taken to follow 1.9."""
    return release.floor, [int(number) for number in re.findall(r"\d+", release.version)]


def _raise_floor(slot: Slot, floor: Floor) -> Slot:
    epoch, security_version = max(slot.floor, floor)
    return replace(slot, floor_epoch=epoch, floor_security_version=security_version)


def _ordered(record: BootRecord, group: Group) -> Iterator[Slot]:
    """The slots that the group's order names, with those whose release it leaves as it is."""
    ids = {slot.order.id for slot, _ in group if slot.order and slot.order.phase is Phase.TRIAL}
    return (slot for slot in record.slots if slot.order and slot.order.id in ids)
