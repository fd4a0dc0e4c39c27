"""Bringing the record of a device up to what it reports. Only what has changed makes an entry."""

from typing import Any

from sqlalchemy import insert

from tinyship_protocol.failures import Failure, describe
from tinyship_protocol.messages import BankState, CheckIn, ModelReport, OrderReport, Phase
from tinyship_service.audit.events import Event
from tinyship_service.audit.log import record
from tinyship_service.database import Transaction
from tinyship_service.fleet.device import Stored, mark_failed
from tinyship_service.fleet.tables import OrderRow, SlotRow, UpdateState
from tinyship_service.rollouts import attempts
from tinyship_service.rollouts.plan import Plan, Release
from tinyship_service.rollouts.tables import Step

_FAILED = {Phase.REVERTED: Event.DEVICE_REVERTED, Phase.REFUSED: Event.DEVICE_FAILED}


def absorb(tx: Transaction, plan: Plan, stored: Stored, report: CheckIn) -> None:
    device = stored.row
    device.trust_version = report.trust_version
    device.encodings = sum(1 << encoding for encoding in set(report.encodings))
    device.claims = None if plan.replaces(report.profile, device.profile) else report.profile
    if not device.claims and report.profile != device.profile:
        record(tx, Event.DEVICE_PROFILE_CHANGED, device=device.id, profile=report.profile, was=device.profile)
        stored.start_over(report.profile)
    reported = {each.model: each for each in report.models}
    # A device cannot grow the database with names: only a model that has a release gets a slot.
    known = {model for groups in plan.groups.values() for group in groups for model in group}
    for model in {**stored.slots, **reported}:
        said = reported.get(model) or ModelReport(model=model)
        if model in known:
            _absorb_slot(tx, plan, stored, stored.slot(model), said)


def _absorb_slot(tx: Transaction, plan: Plan, stored: Stored, slot: SlotRow, said: ModelReport) -> None:
    active, spare = said.active, said.spare
    slot.active_bank, slot.active_state = (active.bank, active.state) if active else (None, None)
    slot.spare_bank, slot.spare_state = (spare.bank, spare.state) if spare else (None, None)
    slot.spare = _id(_release(plan, slot, spare.release_id if spare else None))
    slot.floor_epoch, slot.floor_security_version = said.floor
    # A model that does not load is still in its bank. If it then runs again, the device has not moved.
    stalled, resumes = said.fault == Failure.LOAD_FAILED, slot.fault == Failure.LOAD_FAILED
    slot.fault = said.fault

    # Until a trial is confirmed, the release in the spare bank is still the one that counts.
    counts = spare if active and active.state is BankState.TRIAL else active
    document = counts.release_id if counts and counts.state is BankState.CONFIRMED else None
    release = _release(plan, slot, document)
    order = _own_order(tx, stored, slot, said.order)
    ordered = slot.update_state is not None and release is not None and release.id == slot.ordered
    if ordered and order and order.phase is Phase.CONFIRMED:
        _confirmed(tx, plan, stored, slot)
    elif document != slot.running_document:
        _runs_unordered(tx, plan, stored, slot, release, document, resumes and slot.ordered is not None)
    if document != slot.running_document:
        slot.previous = slot.previous if stalled else slot.running or slot.previous
        slot.running, slot.running_document, slot.metrics = _id(release), document, None
    if slot.update_state == UpdateState.UPDATING:
        _follow_order(tx, plan, stored, slot, order)
    if said.metrics and counts is active:
        slot.metrics = {metric.name: [metric.count, metric.total] for metric in said.metrics}


def _own_order(
    tx: Transaction, stored: Stored, slot: SlotRow, order: OrderReport | None
) -> OrderReport | None:
    """The report of the slot's last order. One that this server never gave holds the device."""
    if order is None or order.id == slot.order_id:
        return order
    if tx.get(OrderRow, (slot.device, order.id)) is None:
        _hold(tx, stored, f"it reports an order for {slot.model} that this server does not know")
        tx.execute(insert(OrderRow).values(device=slot.device, id=order.id))  # so that releasing it lasts
    return None


def _follow_order(
    tx: Transaction, plan: Plan, stored: Stored, slot: SlotRow, order: OrderReport | None
) -> None:
    slot.phase, slot.failure, slot.detail = (
        (order.phase, order.failure, order.detail) if order else (None, 0, "")
    )
    attempt = stored.attempts.get(slot.rollout or 0)
    if slot.phase == Phase.DOWNLOADING and slot.failure:
        slot.failed_fetches += 1
        if slot.failed_fetches == 1:  # one entry for an order, however long it keeps trying
            _record_failure(tx, Event.DEVICE_FAILED, plan, slot, final=False)
        if attempt:
            attempts.end_turn(stored, attempt, tx.now)
    elif order and order.phase in _FAILED:
        slot.update_state = UpdateState.FAILED
        mark_failed(slot)
        _record_failure(tx, _FAILED[order.phase], plan, slot, final=True)
        if slot.rollout and attempt and attempt.step != Step.CONFIRMED:
            attempts.record(tx, stored, plan.rollouts[slot.rollout], Step.FAILED, describe(order.failure))
            attempt.detail = order.detail
    elif slot.phase == Phase.CONFIRMED:  # yet it does not run the release: that is no success
        slot.update_state = None


def _record_failure(tx: Transaction, event: Event, plan: Plan, slot: SlotRow, final: bool) -> None:
    why = {"code": slot.failure, "reason": describe(slot.failure), "detail": slot.detail}
    record(tx, event, **_about_order(plan, slot), **why, final=final)


def _confirmed(tx: Transaction, plan: Plan, stored: Stored, slot: SlotRow) -> None:
    slot.update_state, slot.phase, slot.failure, slot.detail = None, Phase.CONFIRMED, 0, ""
    record(tx, Event.DEVICE_CONFIRMED, **_about_order(plan, slot))
    if len(plan.profiles[stored.row.profile].group(slot.model)) > 1:
        slot.previous = slot.running  # also for a member that stays: the group goes back to what ran together
    if slot.rollout is None:
        return
    attempt = stored.attempts.get(slot.rollout)
    if attempt is None or attempt.step != Step.CONFIRMED:
        attempts.record(tx, stored, plan.rollouts[slot.rollout], Step.CONFIRMED)
    attempt = stored.attempts[slot.rollout]
    if attempt.ended_at == tx.now and slot.metrics:
        attempt.before = {slot.model: slot.metrics} | (attempt.before or {})


def _runs_unordered(
    tx: Transaction,
    plan: Plan,
    stored: Stored,
    slot: SlotRow,
    release: Release | None,
    document: bytes | None,
    resumed: bool,
) -> None:
    """A factory release, a fall back from a corrupt bank, a wipe, new firmware or a load that failed."""
    about = _about(slot, release) | {"fault": describe(slot.fault) if slot.fault else None}
    if document and release is None:
        about["document"] = document.hex()
        _hold(tx, stored, f"it runs a release of {slot.model} that this server does not know")
    record(tx, Event.DEVICE_RUNNING, **about)
    before = plan.release(slot.running)
    installed = before is None or (release is not None and before.profile != release.profile)
    if release and installed and not (slot.fault or resumed) and release.id != slot.ordered:
        slot.factory = release.id


def _hold(tx: Transaction, stored: Stored, reason: str) -> None:
    if stored.row.held is None:
        stored.row.held = reason
        record(tx, Event.DEVICE_HELD, device=stored.row.id, reason=reason)


def _about_order(plan: Plan, slot: SlotRow) -> dict[str, Any]:
    order = slot.order_id.hex() if slot.order_id else None
    return _about(slot, plan.release(slot.ordered)) | {"order": order, "rollout": slot.rollout}


def _about(slot: SlotRow, release: Release | None) -> dict[str, Any]:
    names = {name: getattr(release, name, None) for name in ("version", "profile", "sha256")}
    return {"device": slot.device, "model": slot.model, "release": _id(release), **names}


def _release(plan: Plan, slot: SlotRow, document: bytes | None) -> Release | None:
    release = plan.by_document.get(document or b"")
    return release if release and release.model == slot.model else None


def _id(release: Release | None) -> int | None:
    return release.id if release else None
