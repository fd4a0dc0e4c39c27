"""A check-in that changes something: one transaction records the report and settles the order."""

import secrets

from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session

from tinyship_protocol.documents import Action, Order, OrderItem
from tinyship_protocol.failures import describe
from tinyship_protocol.messages import CheckIn
from tinyship_service.database import Transaction
from tinyship_service.errors import Forbidden, Unauthenticated
from tinyship_service.fleet import presence, reports
from tinyship_service.fleet.device import Stored
from tinyship_service.fleet.tables import DeviceRow, OrderRow, Presence, UpdateState
from tinyship_service.rollouts import attempts, orders
from tinyship_service.rollouts.desire import Target
from tinyship_service.rollouts.orders import Decision, Standing
from tinyship_service.rollouts.plan import Plan
from tinyship_service.rollouts.tables import FINAL, Step

SLOW_LINK = 4096  # bytes a second, for which a download slot still lasts

_OWNER = select(DeviceRow).filter_by(credential_sha256=bindparam("credential"))
_OWNER_LOCKED = _OWNER.with_for_update()


def authenticate(session: Session, credential_sha256: bytes) -> DeviceRow:
    found = _OWNER_LOCKED if isinstance(session, Transaction) else _OWNER
    device = session.scalar(found, {"credential": credential_sha256})
    if device is None or device.presence == Presence.RETIRED:
        raise Unauthenticated(
            "This server does not know the device's secret, or the device is retired. It keeps its models; "
            "to get updates, enrol it again with `tinyship-device enroll`."
        )
    return device


def answer(tx: Transaction, plan: Plan, stored: Stored, report: CheckIn, poll: int) -> Order | None:
    if report.device != stored.row.id:
        raise Forbidden("That secret belongs to another device.")
    presence.heard(tx, stored.row)
    reports.absorb(tx, plan, stored, report)
    decision = _decide(tx, plan, stored, poll)
    for model in decision.withdrawn:
        stored.slots[model].update_state = None
    for rollout_id, (step, reason) in decision.steps.items():
        attempts.record(tx, stored, plan.rollouts[rollout_id], step, reason)
    _note_failed_fetches(stored)
    _end_spent_turns(stored, decision.next, tx.now)
    return _order(tx, plan, stored, decision.next) if decision.next else None


def _decide(tx: Transaction, plan: Plan, stored: Stored, poll: int) -> Decision:
    """Decide as if every turn were free, and again without each that the device cannot get."""
    device, full = stored.value(), set[int]()
    while True:
        decision = orders.decide(plan, device, tx.now, full)
        target = decision.next.target if decision.next and decision.next.needs_turn else None
        if target is None or target.rollout is None:
            return decision
        size = sum(release.size for release in orders.to_fetch(device, target))
        if attempts.take_turn(tx, stored, target.rollout, presence.deadline(poll) + size / SLOW_LINK, poll):
            return decision
        full.add(target.rollout.id)


def _note_failed_fetches(stored: Stored) -> None:
    for slot in stored.slots.values():
        attempt = stored.attempts.get(slot.rollout or 0)
        if attempt and attempt.step not in (*FINAL, Step.SKIPPED) and slot.failure:
            attempt.reason, attempt.detail = describe(slot.failure), slot.detail


def _end_spent_turns(stored: Stored, following: Standing | None, now: float) -> None:
    """An attempt that has ended takes a turn only to fetch its release again, as in a rollback."""
    turn = following.target.rollout if following and following.target and following.needs_turn else None
    for attempt in stored.attempts.values():
        if attempt.step in FINAL and not (turn and turn.id == attempt.rollout):
            attempts.end_turn(stored, attempt, now)


def _order(tx: Transaction, plan: Plan, stored: Stored, standing: Standing) -> Order:
    target, device = standing.target, stored.value()
    if standing.action is Action.DISCARD or standing.action is None or target is None:
        spares = orders.to_discard(plan, device, standing.group, target)
        items = tuple(OrderItem(model=spare.model, release_id=spare.document_id) for spare in spares)
        return Order(id=secrets.token_bytes(16), action=Action.DISCARD, items=items)
    given = stored.slot(standing.group[0]).order_id if orders.is_ordered(device, target) else None
    items = tuple(
        OrderItem(
            model=release.model,
            release_id=release.document_id,
            transfer=plan.transfer(
                release, plan.release(device.slot(release.model).running), stored.row.encodings
            ),
        )
        for release in target.releases
    )
    return Order(id=given or _open_order(tx, stored, target), action=standing.action, items=items)


def _open_order(tx: Transaction, stored: Stored, target: Target) -> bytes:
    order_id = secrets.token_bytes(16)
    tx.add(OrderRow(device=stored.row.id, id=order_id))
    for release in target.releases:
        slot = stored.slot(release.model)
        slot.order_id, slot.ordered, slot.source = order_id, release.id, target.source
        slot.rollout = target.rollout.id if target.rollout else None
        slot.update_state, slot.phase = UpdateState.UPDATING, None
        slot.failure, slot.detail, slot.failed_fetches = 0, "", 0
    return order_id
