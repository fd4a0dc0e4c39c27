"""The coordinator's part: it judges each rollout, and acts. Any number may do so at once."""

import math
from collections.abc import Callable
from functools import partial

from sqlalchemy import select
from sqlalchemy.orm import Session

from tinyship_service.database import Transaction
from tinyship_service.fleet import presence
from tinyship_service.rollouts import judging, lifecycle, progress, tally
from tinyship_service.rollouts import plan as plans
from tinyship_service.rollouts.judging import Move, Tally
from tinyship_service.rollouts.plan import Plan
from tinyship_service.rollouts.tables import PointRow, RolloutRow, State
from tinyship_service.server import COORDINATOR, Server

DEVICES_A_SECOND = 25_000  # a larger rollout is judged less often, so that judging it costs a fixed share
ENDED_A_STEP = 4  # so that recounting years of rollouts never keeps a running one waiting

Change = Callable[[Transaction], object]


def step(server: Server) -> None:
    presence.sweep(server)
    with server.read() as session:
        due = select(RolloutRow).where(RolloutRow.due_at <= server.clock()).order_by(RolloutRow.id.desc())
        if not (rows := session.scalars(due).all()):
            return
        plan = plans.load(session)
    ended = [row for row in rows if not _is_watched(plan, row)]
    postponed = set(ended[ENDED_A_STEP:])
    for row in (each for each in rows if each not in postponed):
        with server.read() as session:
            tallies = tally.measured(session, plan, row)
            change = _change(session, plan, row, tallies, server.clock())
            counts = progress.counts(session, plan, row, tallies).model_dump()
        if change:
            _act(server, row.id)
        _keep_figures(server, plan, row, counts, tallies, changed=change is not None)


def _act(server: Server, rollout_id: int) -> None:
    """Judged again under the lock, since an operator or another coordinator may have come first."""
    with server.write(COORDINATOR) as tx:
        row = lifecycle.locked(tx, rollout_id)
        plan = plans.load(tx)
        if change := _change(tx, plan, row, tally.measured(tx, plan, row), tx.now):
            change(tx)


def _change(session: Session, plan: Plan, row: RolloutRow, tallies: list[Tally], now: float) -> Change | None:
    rollout = plan.rollouts[row.id]
    if row.state == State.ROLLED_BACK:
        return None
    revoked = {release.profile for release in plan.releases_of(rollout, rollout.profiles) if release.revoked}
    if revoked == rollout.profiles:
        return partial(lifecycle.roll_back, rollout_id=row.id, reason="its release was revoked")
    if not _is_watched(plan, row):
        return None
    tallies = [each for each in tallies if each.profile not in revoked]
    if reason := judging.halt_reason(tallies, row.stage):
        return partial(lifecycle.halt, rollout=row, reason=reason)
    if row.state != State.RUNNING:
        return None
    move, why = progress.next_move(session, plan, row, tallies, now)
    if move is Move.PASS:
        return partial(lifecycle.pass_stage, rollout=row)
    awaiting = why if move is Move.ASK else None
    return partial(lifecycle.ask, rollout=row, reason=awaiting) if awaiting != row.awaiting else None


def _is_watched(plan: Plan, row: RolloutRow) -> bool:
    """Halt rules keep running for as long as devices may desire the release."""
    if row.state in (State.HALTED, State.ROLLED_BACK):
        return False
    return row.state in (State.RUNNING, State.PAUSED) or not plan.successor(plan.rollouts[row.id])


def _pause(plan: Plan, row: RolloutRow, devices: int, now: float) -> float:
    """Seconds until the next look. Rollouts pile up, and those that have ended must cost next to nothing."""
    age, pause = now - row.changed_at, devices // DEVICES_A_SECOND
    if not _is_watched(plan, row):
        return 4 * pause + min(age // 10, 600 * (1 + pause))
    return pause if row.state == State.RUNNING else pause + min(age // 3600, 10)


def _tick(row: RolloutRow, now: float) -> int:
    """Ticks widen with age. A halt or a rollback starts a new run of them, which keeps what led to it."""
    first = {State.HALTED: 1000, State.ROLLED_BACK: 2000}.get(State(row.state), 0)
    return first + int(30 * math.log1p(max(now - (row.changed_at if first else row.created_at), 0)))


def _keep_figures(
    server: Server, plan: Plan, seen: RolloutRow, counts: dict[str, int], tallies: list[Tally], changed: bool
) -> None:
    now = server.clock()
    pause = 0 if changed else _pause(plan, seen, counts["devices"], now)
    point = PointRow(
        rollout=seen.id,
        tick=_tick(seen, now),
        time=now,
        running=counts["running"],
        failed=counts["failed"],
        guards=[each.model_dump(include=progress.CHARTED) for each in progress.guards(tallies)],
    )
    with server.read() as session:
        charted = session.get(PointRow, (point.rollout, point.tick))
    if charted and not (changed or pause) and counts == seen.counts:
        return
    with server.write(COORDINATOR) as tx:
        row = lifecycle.locked(tx, seen.id)
        row.counts = counts
        if row.changed_at == seen.changed_at and row.approved == seen.approved:
            row.due_at = now + pause if pause else 0
        tx.merge(point)
