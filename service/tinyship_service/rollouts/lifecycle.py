"""A rollout's changes of state. Each is one transaction under one lock, with its entry in the log."""

from typing import Any

from sqlalchemy import update
from sqlalchemy.orm import Session

from tinyship_service.audit.events import Event
from tinyship_service.audit.log import record
from tinyship_service.database import Transaction
from tinyship_service.errors import Conflict, NotFound
from tinyship_service.rollouts import judging, tally
from tinyship_service.rollouts import plan as plans
from tinyship_service.rollouts.tables import UNFINISHED, RolloutRow, State

LOCK = "rollouts"

_EVENTS = {
    State.RUNNING: Event.ROLLOUT_RESUMED,
    State.PAUSED: Event.ROLLOUT_PAUSED,
    State.HALTED: Event.ROLLOUT_HALTED,
    State.ROLLED_BACK: Event.ROLLOUT_ROLLED_BACK,
    State.SUPERSEDED: Event.ROLLOUT_SUPERSEDED,
    State.COMPLETE: Event.ROLLOUT_COMPLETED,
}


def row(session: Session, rollout_id: int) -> RolloutRow:
    found = session.get(RolloutRow, rollout_id)
    if found is None:
        raise NotFound(f"There is no rollout {rollout_id}. See `tinyship rollout list`.")
    return found


def locked(tx: Transaction, rollout_id: int) -> RolloutRow:
    tx.lock(LOCK)
    return row(tx, rollout_id)


def log(tx: Transaction, event: Event, rollout: RolloutRow, **details: Any) -> None:
    model, version = next(iter(rollout.versions.items()))
    record(tx, event, rollout=rollout.id, model=model, version=version, releases=rollout.releases, **details)


def pause(tx: Transaction, rollout_id: int, reason: str = "") -> RolloutRow:
    """A complete rollout can be paused too: devices that enrol or return then stay as they are."""
    rollout = locked(tx, rollout_id)
    if rollout.state != State.PAUSED:
        _require(rollout, "paused", State.RUNNING, State.COMPLETE)
        _become(tx, rollout, State.PAUSED, reason)
    return rollout


def pause_all(tx: Transaction, reason: str) -> list[int]:
    """Pause every rollout that would move a device, and say which. For a server that was restored."""
    tx.lock(LOCK)
    plan = plans.load(tx)
    moving = [
        rollout.id
        for rollout in plan.rollouts.values()
        if rollout.state is State.RUNNING or (rollout.state is State.COMPLETE and not plan.successor(rollout))
    ]
    return [pause(tx, rollout_id, reason).id for rollout_id in sorted(moving)]


def resume(tx: Transaction, rollout_id: int) -> RolloutRow:
    """A halted one too, once no halt rule holds: silent devices have reported, or a metric has recovered."""
    rollout = locked(tx, rollout_id)
    if rollout.state == State.HALTED and (
        why := judging.halt_reason(tally.measured(tx, plans.load(tx), rollout), rollout.stage)
    ):
        raise Conflict(f"Rollout {rollout.id} would halt again: {why}. To try anew, start a new rollout.")
    if rollout.state != State.RUNNING:
        _require(rollout, "resumed", State.PAUSED, State.HALTED)
        _become(tx, rollout, State.RUNNING)
    return rollout


def approve(tx: Transaction, rollout_id: int) -> RolloutRow:
    rollout = locked(tx, rollout_id)
    if rollout.awaiting is None:
        raise Conflict(
            f"Rollout {rollout.id} does not wait for approval. `tinyship rollout show {rollout.id}` says "
            "what it waits for."
        )
    log(tx, Event.ROLLOUT_APPROVED, rollout, reason=rollout.awaiting)
    rollout.awaiting, rollout.approved, rollout.due_at = None, True, 0
    return rollout


def roll_back(tx: Transaction, rollout_id: int, reason: str = "") -> RolloutRow:
    rollout = locked(tx, rollout_id)
    if rollout.state != State.ROLLED_BACK:
        _become(tx, rollout, State.ROLLED_BACK, reason)
    return rollout


def halt(tx: Transaction, rollout: RolloutRow, reason: str) -> None:
    _become(tx, rollout, State.HALTED, reason)
    if rollout.roll_back and not rollout.no_way_back:
        _become(tx, rollout, State.ROLLED_BACK, reason)


def ask(tx: Transaction, rollout: RolloutRow, reason: str | None) -> None:
    """Wait for approval, or with no reason stop waiting."""
    if reason:
        log(tx, Event.ROLLOUT_AWAITING_APPROVAL, rollout, reason=reason)
    rollout.awaiting = reason


def pass_stage(tx: Transaction, rollout: RolloutRow) -> None:
    if rollout.stage + 1 < len(rollout.stages):
        rollout.stage += 1
        rollout.awaiting, rollout.approved, rollout.changed_at, rollout.due_at = None, False, tx.now, 0
        log(
            tx,
            Event.ROLLOUT_ADVANCED,
            rollout,
            stage=rollout.stage + 1,
            percent=rollout.stages[rollout.stage],
        )
        tx.announce()
        return
    _become(tx, rollout, State.COMPLETE)
    plan = plans.load(tx)
    for older in plan.rollouts.values():
        if older.id < rollout.id and older.state in UNFINISHED and plan.rollouts[rollout.id].covers(older):
            _become(tx, row(tx, older.id), State.SUPERSEDED, f"rollout {rollout.id} has taken its devices")


def _require(rollout: RolloutRow, done: str, *states: State) -> None:
    if rollout.state not in states:
        raise Conflict(
            f"Rollout {rollout.id} is {rollout.state.replace('_', ' ')}, so it cannot be {done}. "
            "To go on, start a new rollout."
        )


def _become(tx: Transaction, rollout: RolloutRow, state: State, reason: str = "") -> None:
    if state is not State.SUPERSEDED:
        rollout.holds = state in (State.PAUSED, State.HALTED)
    rollout.state, rollout.reason, rollout.awaiting, rollout.changed_at = state, reason or None, None, tx.now
    log(tx, _EVENTS[state], rollout, reason=reason or None)
    tx.execute(update(RolloutRow).values(due_at=0))  # devices may now come back to any other
    tx.announce()
