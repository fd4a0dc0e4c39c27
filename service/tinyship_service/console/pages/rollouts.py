"""Watching rollouts, and steering them."""

from collections.abc import Sequence
from typing import NamedTuple

from fastapi import APIRouter, Response

from tinyship_service.audit import search
from tinyship_service.console import charts, forms
from tinyship_service.console.charts import Chart, Series
from tinyship_service.console.rendering import PageRoute, page, redirect
from tinyship_service.console.visits import Operator, Viewer
from tinyship_service.errors import Conflict
from tinyship_service.rollouts import lifecycle, progress
from tinyship_service.rollouts.progress import GuardPoint, GuardReading, Point, Rollout
from tinyship_service.rollouts.routes import Why
from tinyship_service.rollouts.tables import State
from tinyship_service.shapes import RowId

router = APIRouter(prefix="/rollouts", route_class=PageRoute)

SIDES = {"bound": "Bound", "old": "Old version", "new": "New version"}


class Gauge(NamedTuple):
    reading: GuardReading
    latest: GuardReading | GuardPoint | None  # from the history, once no device runs the release
    chart: Chart | None


@router.get("")
def list_rollouts(visit: Viewer) -> Response:
    query = forms.ask(progress.RolloutQuery, visit.fields, limit=forms.PAGE_SIZE)
    with visit.server.read() as session:
        return page(visit.request, "rollouts", found=progress.listing(session, query), states=list(State))


@router.get("/{rollout_id}")
def show_rollout(visit: Viewer, rollout_id: RowId) -> Response:
    with visit.server.read() as session:
        rollout = progress.detail(session, rollout_id, visit.server.clock())
        points = progress.history(session, rollout_id)
        events = search.listing(
            session, search.EntryQuery(event="rollout", rollout=str(rollout_id), limit=20)
        )
    return page(
        visit.request,
        "rollout",
        rollout=rollout,
        adoption=adoption(rollout, points),
        guards=[_gauge(reading, points) for reading in rollout.guards],
        sides=SIDES,
        events=events.items,
    )


@router.post("/{rollout_id}/pause")
def pause(visit: Operator, rollout_id: RowId) -> Response:
    with visit.server.write(visit.caller.actor) as tx:
        lifecycle.pause(tx, rollout_id)
    return redirect(f"/rollouts/{rollout_id}")


@router.post("/{rollout_id}/resume")
def resume(visit: Operator, rollout_id: RowId) -> Response:
    with visit.server.write(visit.caller.actor) as tx:
        lifecycle.resume(tx, rollout_id)
    return redirect(f"/rollouts/{rollout_id}")


@router.post("/{rollout_id}/approve")
def approve(visit: Operator, rollout_id: RowId) -> Response:
    with visit.server.write(visit.caller.actor) as tx:
        # Or a tab that was left open, or a second click, would approve a later stage unseen.
        if str(lifecycle.locked(tx, rollout_id).stage) != visit.fields.get("stage"):
            raise Conflict("The rollout has moved on since that page was drawn. Look at it again first.")
        lifecycle.approve(tx, rollout_id)
    return redirect(f"/rollouts/{rollout_id}")


@router.get("/{rollout_id}/rollback")
def ask_to_roll_back(visit: Operator, rollout_id: RowId) -> Response:
    with visit.server.read() as session:
        rollout = progress.detail(session, rollout_id, visit.server.clock())
    return page(visit.request, "confirm/rollback", rollout=rollout)


@router.post("/{rollout_id}/rollback")
def roll_back(visit: Operator, rollout_id: RowId) -> Response:
    with visit.server.write(visit.caller.actor) as tx:
        lifecycle.roll_back(tx, rollout_id, forms.ask(Why, visit.fields).reason)
    return redirect(f"/rollouts/{rollout_id}")


def adoption(rollout: Rollout, points: Sequence[Point]) -> Chart | None:
    """Once a rollout has ended, the quiet since its last change would only squeeze what happened."""
    figures = [(point.running, point.failed) for point in points]
    while rollout.state is not State.RUNNING and len(figures) > 3 and len(set(figures[-3:])) == 1:
        figures.pop()
    series = [Series("Running it", "new", [running for running, _ in figures])]
    if any(failed for _, failed in figures):
        series.append(Series("Failed", "failed", [failed for _, failed in figures]))
    return charts.over_time([point.time for point in points[: len(figures)]], series, rollout.counts.devices)


def _gauge(reading: GuardReading, points: Sequence[Point]) -> Gauge:
    history = {
        point.time: each
        for point in points
        for each in point.guards
        if (each.guard, each.model, each.profile) == (reading.guard, reading.model, reading.profile)
        and each.new is not None
    }
    latest = reading if reading.new is not None else next(reversed(history.values()), None)
    series = [
        Series(name, side, [getattr(each, side) for each in history.values()]) for side, name in SIDES.items()
    ]
    # As with errors when all is well: there the figures say it better than a flat line.
    flat = not any(each.new or each.old for each in history.values())
    return Gauge(reading, latest, None if flat else charts.over_time(list(history), series))
