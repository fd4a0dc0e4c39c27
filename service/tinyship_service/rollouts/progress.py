"""What callers see of a rollout."""

from collections.abc import Sequence
from datetime import datetime

from pydantic import Field
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from tinyship_service.rollouts import judging, lifecycle, tally
from tinyship_service.rollouts import plan as plans
from tinyship_service.rollouts.guards import Verdict
from tinyship_service.rollouts.judging import Move, StageTally, Tally, Terms
from tinyship_service.rollouts.plan import Plan
from tinyship_service.rollouts.tables import FAILURES, AttemptRow, PointRow, RolloutRow, State, Step
from tinyship_service.shapes import Ask, Page, PageSize, RowId, View

CHARTED = {"guard", "model", "profile", "new", "old", "bound"}
_UPDATING = (Step.WAITING, Step.DOWNLOADING, Step.STAGED, Step.DEFERRED, Step.ACTIVATING, Step.STALLED)


class RolloutQuery(Ask):
    state: State | None = None
    after: RowId | None = None
    limit: PageSize = 100


class StageCounts(View):
    """The last six add up to `devices`."""

    devices: int = 0
    confirmed: int = 0
    failed: int = Field(0, description="Reverted, refused, or silent since `activate`.")
    updating: int = 0
    pending: int = Field(0, description="Online, and not yet admitted or not heard from since.")
    offline: int = 0
    skipped: int = Field(0, description="Pinned, held, under their floor, or following a newer rollout.")


class Counts(StageCounts):
    running: int = Field(0, description="The matching devices that run the release now.")


class Rollout(View):
    id: int
    releases: list[str]
    state: State
    reason: str | None = Field(description="Why it is in this state.")
    stage: int = Field(description="The index of the present one in `stages`.")
    stages: list[float]
    where: dict[str, str] = Field(validation_alias="labels")
    awaiting: str | None = Field(description="What an approval would allow, if it waits for one.")
    roll_back: bool = Field(description="Whether a halt also rolls back.")
    no_way_back: str | None = Field(description="Why devices that run it cannot go back.")
    soak: int
    approvals: list[float]
    windows: list[str]
    time_zone: str
    max_downloads: int | None
    created_by: str
    created_at: datetime
    changed_at: datetime
    counts: Counts

    model_config = View.model_config | {"validate_by_name": True}


class Stage(StageCounts):
    percent: float
    steps: dict[Step, int]


class Reason(View):
    """Devices with the same trouble."""

    step: Step
    reason: str
    devices: int
    example: str = Field(description="One of the devices.")
    detail: str | None = Field(description="What that device said.")


class GuardReading(View):
    guard: str
    metric: str
    model: str
    profile: str
    verdict: Verdict
    new: float | None
    old: float | None
    bound: float | None
    new_samples: int
    old_samples: int
    offenders: int


class RolloutDetail(Rollout):
    profiles: list[str]
    waiting: str | None = Field(description="What a running rollout waits for.")
    by_stage: list[Stage]
    failures: list[Reason]
    obstacles: list[Reason] = Field(description="Failed downloads, and why devices are skipped.")
    guards: list[GuardReading]


class GuardPoint(View):
    guard: str
    model: str
    profile: str
    new: float | None
    old: float | None
    bound: float | None


class Point(View):
    time: datetime
    running: int
    failed: int
    guards: list[GuardPoint]


def listing(session: Session, query: RolloutQuery) -> Page[Rollout]:
    """Newest first, with counts as of the coordinator's last look."""
    found = select(RolloutRow).order_by(RolloutRow.id.desc()).limit(query.limit + 1)
    if query.state:
        found = found.filter_by(state=query.state)
    if query.after is not None:
        found = found.where(RolloutRow.id < query.after)
    rows = session.scalars(found).all()
    items = [Rollout.model_validate(row) for row in rows[: query.limit]]
    return Page(items=items, next=str(items[-1].id) if len(rows) > query.limit else None)


def detail(session: Session, rollout_id: int, now: float) -> RolloutDetail:
    row = lifecycle.row(session, rollout_id)
    plan = plans.load(session)
    tallies = tally.measured(session, plan, row)
    waiting = None
    if row.state == State.RUNNING:
        move, why = next_move(session, plan, row, tallies, now)
        waiting = f"an operator, since {why}" if move is Move.ASK else why
    reasons = _reasons(session, row.id)
    return RolloutDetail(
        **dict(Rollout.model_validate(row)) | {"counts": counts(session, plan, row, tallies)},
        profiles=[each.profile for each in tallies],
        waiting=waiting,
        by_stage=[_stage(share, [each.stages[n] for each in tallies]) for n, share in enumerate(row.stages)],
        failures=[each for each in reasons if each.step in FAILURES],
        obstacles=[each for each in reasons if each.step not in FAILURES],
        guards=guards(tallies),
    )


def history(session: Session, rollout_id: int) -> list[Point]:
    """Adoption and guard metrics over time, oldest first."""
    points = select(PointRow).filter_by(rollout=lifecycle.row(session, rollout_id).id)
    return [
        Point.model_validate(each) for each in session.scalars(points.order_by(PointRow.time, PointRow.tick))
    ]


def next_move(
    session: Session, plan: Plan, row: RolloutRow, tallies: list[Tally], now: float
) -> tuple[Move, str]:
    terms = Terms(row.stages, row.stage, row.soak, row.approvals, row.approved)
    return judging.next_move(tallies, terms, tally.reachable(session, plan.rollouts[row.id]), now)


def counts(session: Session, plan: Plan, row: RolloutRow, tallies: Sequence[Tally]) -> Counts:
    everyone = _counts([stage for each in tallies for stage in each.stages])
    return Counts(**dict(everyone), running=tally.running(session, plan, plan.rollouts[row.id]))


def guards(tallies: Sequence[Tally]) -> list[GuardReading]:
    return [
        GuardReading(
            guard=guard.text, metric=guard.metric, model=model, profile=each.profile, **reading._asdict()
        )
        for each in tallies
        for model, guard, reading in each.gauges
    ]


def _counts(stages: Sequence[StageTally]) -> StageCounts:
    parts = {
        "confirmed": sum(stage.count(Step.CONFIRMED) for stage in stages),
        "failed": sum(stage.count(*FAILURES) for stage in stages),
        "updating": sum(stage.count(*_UPDATING) for stage in stages),
        "pending": sum(stage.expected for stage in stages),
        "offline": sum(stage.away + stage.count(Step.OFFLINE) for stage in stages),
        "skipped": sum(stage.count(Step.SKIPPED) for stage in stages),
    }
    return StageCounts(devices=sum(parts.values()), **parts)


def _stage(percent: float, stages: Sequence[StageTally]) -> Stage:
    steps = {step: devices for step in Step if (devices := sum(stage.steps[step] for stage in stages))}
    return Stage(**dict(_counts(stages)), percent=percent, steps=steps)


def _reasons(session: Session, rollout_id: int) -> list[Reason]:
    troubled = (*FAILURES, Step.WAITING, Step.DOWNLOADING, Step.STALLED, Step.SKIPPED)
    groups = session.execute(
        select(AttemptRow.step, AttemptRow.reason, func.count(), func.min(AttemptRow.device))
        .where(
            AttemptRow.rollout == rollout_id, AttemptRow.step.in_(troubled), AttemptRow.reason.is_not(None)
        )
        .group_by(AttemptRow.step, AttemptRow.reason)
        .order_by(func.count().desc(), AttemptRow.reason)
        .limit(50)
    ).all()
    said = select(AttemptRow.detail).filter_by(rollout=rollout_id)
    return [
        Reason(
            step=Step(step),
            reason=reason or "",
            devices=devices,
            example=device,
            detail=session.scalar(said.filter_by(device=device)),
        )
        for step, reason, devices, device in groups
    ]
