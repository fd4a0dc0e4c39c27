"""Counting a rollout's devices, and sampling their metrics, for the rules to judge."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

from sqlalchemy import SelectBase, exists, func, select
from sqlalchemy.orm import Session, aliased

from tinyship_service.fleet.inventory import has_labels
from tinyship_service.fleet.tables import DeviceRow, Presence, SlotRow
from tinyship_service.rollouts import guards
from tinyship_service.rollouts.guards import Guard, Samples
from tinyship_service.rollouts.judging import Gauge, StageTally, Tally
from tinyship_service.rollouts.plan import Plan, Release, Rollout
from tinyship_service.rollouts.tables import AttemptRow, RolloutRow, Step

SAMPLE = 1000  # devices on each side of a guard, drawn by lot

Metrics = Mapping[str, Any] | None


def count(session: Session, rollout: Rollout) -> list[Tally]:
    tallies = {
        name: Tally(name, [StageTally() for _ in rollout.cohorts.ends]) for name in sorted(rollout.profiles)
    }
    kinds = AttemptRow.step, AttemptRow.profile, AttemptRow.stage
    attempts = select(*kinds, func.count(), func.min(AttemptRow.ended_at)).filter_by(rollout=rollout.id)
    for step, profile, stage, devices, first in session.execute(attempts.group_by(*kinds)):
        tallies[profile].stages[stage].steps[Step(step)] = devices
        if step == Step.CONFIRMED:
            tallies[profile].stages[stage].first_success = first
    heard = AttemptRow.device == DeviceRow.id, AttemptRow.profile == DeviceRow.profile
    unheard = (
        select(
            DeviceRow.profile, DeviceRow.presence, rollout.cohorts.stage_in_sql(DeviceRow.lot).label("stage")
        )
        .where(*has_labels(rollout.labels, DeviceRow.id))
        .where(~exists().where(*heard, AttemptRow.rollout == rollout.id))
        .subquery()
    )
    for profile, presence, stage, devices in session.execute(
        select(unheard, func.count()).group_by(*unheard.c)
    ):
        if profile in tallies and presence == Presence.ONLINE:
            tallies[profile].stages[stage].expected = devices
        elif profile in tallies and presence == Presence.SILENT:
            tallies[profile].stages[stage].away = devices
    return list(tallies.values())


def reachable(session: Session, rollout: Rollout) -> bool:
    online = DeviceRow.presence == Presence.ONLINE, DeviceRow.profile.in_(rollout.profiles)
    return bool(session.scalar(select(exists().where(*online, *has_labels(rollout.labels, DeviceRow.id)))))


def running(session: Session, plan: Plan, rollout: Rollout) -> int:
    """The rollout's devices that run its release now: in a group, that of every member."""
    releases = plan.releases_of(rollout, rollout.profiles)
    first, *others = ([each.id for each in releases if each.model == model] for model in rollout.versions)
    on_it = select(SlotRow.device).where(SlotRow.running.in_(first))
    for ids in others:
        member = aliased(SlotRow)
        on_it = on_it.where(member.device == SlotRow.device, member.running.in_(ids))
    devices: SelectBase = on_it
    if rollout.labels:
        updated = AttemptRow.rollout == rollout.id, AttemptRow.step == Step.CONFIRMED
        devices = on_it.where(*has_labels(rollout.labels, SlotRow.device)).union(
            on_it.where(AttemptRow.device == SlotRow.device, *updated)
        )
    return session.scalars(select(func.count()).select_from(devices.subquery())).one()


def measured(session: Session, plan: Plan, row: RolloutRow) -> list[Tally]:
    """The counts, with the reading of every guard."""
    rollout = plan.rollouts[row.id]
    in_force = guards.in_force(row.guards, row.default_guards)
    tallies = count(session, rollout)
    for tally in tallies:
        releases = plan.releases_of(rollout, [tally.profile]) if in_force else []
        gauges = [g for r in releases for g in _gauges(session, plan, rollout, r, in_force, tally)]
        # In a group, an application's own metric comes from one of the models.
        sampled = {gauge.guard for gauge in gauges if gauge.reading.new_samples}
        tally.gauges = [gauge for gauge in gauges if gauge.reading.new_samples or gauge.guard not in sampled]
    return tallies


def _gauges(
    session: Session, plan: Plan, rollout: Rollout, release: Release, in_force: list[Guard], tally: Tally
) -> Iterator[Gauge]:
    admitted = min(tally.admitted(rollout.stage), SAMPLE)
    # Many may run the release though this rollout moved few. Adding 0 makes the planner start from those.
    runs = SlotRow.running + 0 if tally.count(Step.CONFIRMED) < SAMPLE else SlotRow.running
    moved = session.execute(
        select(SlotRow.metrics, AttemptRow.before)
        .join(AttemptRow, (AttemptRow.device == SlotRow.device) & (AttemptRow.rollout == rollout.id))
        .where(runs == release.id)
        .where(AttemptRow.profile == release.profile, AttemptRow.step == Step.CONFIRMED)
        .order_by(SlotRow.lot)
        .limit(SAMPLE)
    ).all()
    frozen = [(before or {}).get(release.model) for _, before in moved]
    # In the last stage those left behind are few, and unlike the rest.
    last = rollout.stage == len(rollout.cohorts.ends) - 1
    unmoved = [] if last or not moved else _unmoved(session, plan, rollout, release)
    for guard in in_force:
        old = _samples(unmoved, guard)
        if not guards.enough(guard, old):
            old = _samples(chain(unmoved, frozen), guard)
        new = _samples((metrics for metrics, _ in moved), guard)
        yield Gauge(release.model, guard, guards.read(guard, new, old, admitted))


def _unmoved(session: Session, plan: Plan, rollout: Rollout, release: Release) -> list[Metrics]:
    """A sample of the matching devices that run a release from before the rollout, each in proportion."""
    others = [
        other.id
        for other in plan.rivals(release)
        if not other.revoked and min((r.id for r in plan.naming.get(other.id, ())), default=0) < rollout.id
    ]
    matching = has_labels(rollout.labels, SlotRow.device)
    in_use = select(SlotRow.running).where(SlotRow.running.in_(others)).distinct()
    drawn: list[tuple[int, Metrics]] = []
    for other in session.scalars(in_use).all():
        sample = select(SlotRow.lot, SlotRow.metrics).where(SlotRow.running == other, *matching)
        drawn += session.execute(sample.order_by(SlotRow.lot).limit(SAMPLE)).all()
    return [metrics for _, metrics in sorted(drawn, key=lambda each: each[0])[:SAMPLE]]


def _samples(devices: Iterable[Metrics], guard: Guard) -> Samples:
    return [metrics[guard.metric] for metrics in devices if metrics and guard.metric in metrics]
