from typing import Annotated

from fastapi import APIRouter, Query

from tinyship_service.rollouts import lifecycle, preview, progress, starting
from tinyship_service.rollouts.progress import Rollout
from tinyship_service.shapes import Ask, Line, Page, RowId
from tinyship_service.web import Operator, TheServer, Viewer

router = APIRouter(prefix="/rollouts", tags=["rollouts"])


class Why(Ask):
    reason: Line = ""


@router.post("")
def start_rollout(server: TheServer, caller: Operator, new: starting.NewRollout) -> starting.Started:
    with server.write(caller.actor) as tx:
        return starting.start(tx, new)


@router.post("/preview")
def preview_rollout(server: TheServer, _: Viewer, new: starting.NewRollout) -> preview.Preview:
    """The dry run. It changes nothing."""
    with server.read() as session:
        return preview.preview(session, new)


@router.get("")
def list_rollouts(
    server: TheServer, _: Viewer, query: Annotated[progress.RolloutQuery, Query()]
) -> Page[Rollout]:
    with server.read() as session:
        return progress.listing(session, query)


@router.get("/{rollout_id}")
def show_rollout(server: TheServer, _: Viewer, rollout_id: RowId) -> progress.RolloutDetail:
    with server.read() as session:
        return progress.detail(session, rollout_id, server.clock())


@router.get("/{rollout_id}/history")
def rollout_history(server: TheServer, _: Viewer, rollout_id: RowId) -> list[progress.Point]:
    """Adoption and guard metrics over time."""
    with server.read() as session:
        return progress.history(session, rollout_id)


@router.post("/{rollout_id}/pause")
def pause_rollout(server: TheServer, caller: Operator, rollout_id: RowId, why: Why | None = None) -> Rollout:
    """Hold the rollout's devices where they are."""
    with server.write(caller.actor) as tx:
        return Rollout.model_validate(lifecycle.pause(tx, rollout_id, why.reason if why else ""))


@router.post("/{rollout_id}/resume")
def resume_rollout(server: TheServer, caller: Operator, rollout_id: RowId) -> Rollout:
    with server.write(caller.actor) as tx:
        return Rollout.model_validate(lifecycle.resume(tx, rollout_id))


@router.post("/{rollout_id}/approve")
def approve_rollout(server: TheServer, caller: Operator, rollout_id: RowId) -> Rollout:
    """Let a rollout that waits for approval leave its present stage."""
    with server.write(caller.actor) as tx:
        return Rollout.model_validate(lifecycle.approve(tx, rollout_id))


@router.post("/{rollout_id}/rollback")
def roll_back_rollout(
    server: TheServer, caller: Operator, rollout_id: RowId, why: Why | None = None
) -> Rollout:
    """End the rollout for good, and move its devices back."""
    with server.write(caller.actor) as tx:
        return Rollout.model_validate(lifecycle.roll_back(tx, rollout_id, why.reason if why else ""))
