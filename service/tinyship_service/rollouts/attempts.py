"""Keeping each rollout's record of a device, and handing out turns.

A turn is a lease on a download slot, or on being the canary. Turns are counted and taken under one lock,
so no number of processes can hand out one too many.
"""

from collections import Counter
from collections.abc import Mapping

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from tinyship_service.database import Transaction
from tinyship_service.fleet.device import Device, Stored
from tinyship_service.rollouts.judging import CANARIES
from tinyship_service.rollouts.plan import Plan, Rollout
from tinyship_service.rollouts.tables import FAILURES, FINAL, UNDER_WAY, AttemptRow, CoverageRow, Step

LOCK = "turns"  # one for all rollouts, since a check-in may deal with two in either order

Leases = Mapping[tuple[int, str], int]  # by rollout and profile


def record(
    tx: Transaction, stored: Stored, rollout: Rollout, step: Step | None, reason: str | None = None
) -> None:
    if step is None:
        tx.delete(stored.attempts.pop(rollout.id))
        return
    attempt = _attempt(tx, stored, rollout)
    canary = stored.row.profile not in rollout.proven
    if step is Step.CONFIRMED and canary:
        tx.lock(LOCK)
        tx.get_one(CoverageRow, (rollout.id, stored.row.profile)).proven = True
        tx.announce()
    # A lease that has run out is kept as a mark: its device lets others go first.
    keeps_turn = step is Step.DOWNLOADING or step is Step.STALLED or (canary and step in UNDER_WAY)
    if not keeps_turn and (step is not Step.WAITING or (attempt.lease_until or 0) > tx.now):
        stored.turns_moved |= attempt.lease_until is not None
        attempt.lease_until = None
    if attempt.step not in (*UNDER_WAY, Step.SILENT):
        own = rollout.cohorts.stage(stored.row.lot)
        attempt.stage = own if step is Step.SKIPPED else min(own, rollout.stage)  # a canary is early
    attempt.step, attempt.reason, attempt.detail = step, reason, None
    attempt.ended_at = tx.now if step in FINAL else None


def _attempt(tx: Transaction, stored: Stored, rollout: Rollout) -> AttemptRow:
    if rollout.id not in stored.attempts:
        device = stored.row
        attempt = AttemptRow(
            device=device.id, rollout=rollout.id, profile=device.profile, stage=0, step=Step.WAITING
        )
        stored.attempts[rollout.id] = attempt
        tx.add(attempt)
    return stored.attempts[rollout.id]


def leases(session: Session, now: float) -> Leases:
    live = select(AttemptRow.rollout, AttemptRow.profile).where(AttemptRow.lease_until > now)
    return Counter((rollout, profile) for rollout, profile in session.execute(live))


def is_full(rollout: Rollout, profile: str, taken: Leases) -> bool:
    if profile not in rollout.proven and taken.get((rollout.id, profile)):
        return True
    downloads = sum(taken.get((rollout.id, each), 0) for each in rollout.profiles)
    return rollout.max_downloads is not None and downloads >= rollout.max_downloads


def full(plan: Plan, taken: Leases) -> dict[str, set[int]]:
    """For each profile, the rollouts with no turn free."""
    busy = [plan.rollouts[rollout] for rollout, _ in taken if rollout in plan.rollouts]
    return {name: {each.id for each in busy if is_full(each, name, taken)} for name in plan.profiles}


def closed_to(device: Device, full: Mapping[str, set[int]]) -> set[int]:
    """The full rollouts, but for those in which the device may hold a turn itself."""
    may_hold = (*UNDER_WAY, Step.CONFIRMED)
    return {each for each in full.get(device.profile, ()) if device.steps.get(each) not in may_hold}


def take_turn(tx: Transaction, stored: Stored, rollout: Rollout, seconds: float, pause: float) -> bool:
    """Whether the device has a turn now. After losing one, it gets none for `pause` seconds."""
    attempt, profile = stored.attempts.get(rollout.id), stored.row.profile
    if attempt and attempt.lease_until and attempt.lease_until + pause > tx.now:
        return attempt.lease_until > tx.now
    stored.turns_moved = True
    tx.lock(LOCK)
    if is_full(rollout, profile, leases(tx, tx.now)):
        return False
    if profile not in rollout.proven:
        failed = select(func.count()).where(
            AttemptRow.rollout == rollout.id, AttemptRow.profile == profile, AttemptRow.step.in_(FAILURES)
        )
        # Another process may have seen the first success since this one read the plan.
        proven = select(CoverageRow.proven).filter_by(rollout=rollout.id, profile=profile)
        if tx.scalars(failed).one() >= CANARIES or tx.scalar(proven):
            return False
    _attempt(tx, stored, rollout).lease_until = tx.now + seconds
    return True


def end_turn(stored: Stored, attempt: AttemptRow, now: float) -> None:
    if attempt.lease_until and attempt.lease_until > now:
        attempt.lease_until, stored.turns_moved = now, True
