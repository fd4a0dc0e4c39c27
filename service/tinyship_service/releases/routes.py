import asyncio
import time
from typing import Annotated

from fastapi import APIRouter, Query, Request
from starlette.concurrency import run_in_threadpool

from tinyship_gate.evaluation import MAX_EVALUATION_BYTES
from tinyship_gate.limits import MAX_PROFILE_BYTES
from tinyship_gate.profile import Profile
from tinyship_service.releases import catalog, profiles, publishing, standards, verdicts
from tinyship_service.releases.catalog import Release, ReleaseDetail
from tinyship_service.releases.tables import Status
from tinyship_service.shapes import Ask, Line, Name, Page, RowId
from tinyship_service.web import FILE_BODY, Admin, Operator, Publisher, TheServer, Viewer, upload

router = APIRouter(tags=["releases"])


class Revocation(Ask):
    reason: Line = ""


@router.post("/releases", openapi_extra=FILE_BODY)
async def publish(
    request: Request, server: TheServer, caller: Publisher, names: Annotated[publishing.Upload, Query()]
) -> ReleaseDetail:
    """Upload a `.tflite` file. The release comes back `rejected`, or `checking` until a worker has run it."""
    data = await upload(request, server.settings.max_model_bytes)
    return await run_in_threadpool(publishing.publish, server, caller, names, data)


@router.get("/releases")
def list_releases(
    server: TheServer, _: Viewer, query: Annotated[catalog.ReleaseQuery, Query()]
) -> Page[Release]:
    with server.read() as session:
        return catalog.listing(session, query)


@router.get("/releases/{release_id}")
async def show_release(
    server: TheServer,
    _: Viewer,
    release_id: RowId,
    wait: Annotated[float, Query(ge=0, le=5, description="Seconds to wait for a verdict.")] = 0,
) -> ReleaseDetail:
    def look(last: bool) -> ReleaseDetail | None:
        with server.read() as session:
            release = catalog.row(session, release_id)
            ready = last or release.status != Status.CHECKING
            return catalog.detail(session, release, server.clock()) if ready else None

    start = time.monotonic()
    while (found := await run_in_threadpool(look, time.monotonic() - start >= wait)) is None:
        await asyncio.sleep(0.005 + (time.monotonic() - start) / 20)
    return found


@router.post("/releases/{release_id}/approve")
def approve_release(server: TheServer, caller: Admin, release_id: RowId) -> ReleaseDetail:
    """Sign a model that no worker can run. The signed report says that it was not run."""
    with server.write(caller.actor) as tx:
        return verdicts.approve(tx, release_id)


@router.post("/releases/{release_id}/revoke")
def revoke_release(server: TheServer, caller: Operator, release_id: RowId, why: Revocation) -> ReleaseDetail:
    """Stop offering a release, and move its devices back to their last good one."""
    with server.write(caller.actor) as tx:
        return verdicts.revoke(tx, release_id, why.reason)


@router.post("/profiles", openapi_extra=FILE_BODY)
async def add_profile(request: Request, server: TheServer, caller: Admin) -> standards.ProfileChange:
    """Add or change a profile from its TOML file, and check its releases again."""
    toml = await upload(request, MAX_PROFILE_BYTES)
    return await run_in_threadpool(standards.set_profile, server, caller.actor, toml)


@router.get("/profiles")
def list_profiles(server: TheServer, _: Viewer) -> list[Profile]:
    with server.read() as session:
        return list(profiles.everything(session).values())


@router.get("/profiles/{name}")
def show_profile(server: TheServer, _: Viewer, name: Name) -> Profile:
    with server.read() as session:
        return profiles.get(session, name)


@router.put("/evaluations/{model}", openapi_extra=FILE_BODY)
async def set_evaluation(
    request: Request,
    server: TheServer,
    caller: Admin,
    model: Name,
    thresholds: Annotated[standards.Thresholds, Query()],
) -> standards.EvaluationSet:
    """Hold every later release of a model to an `.npz` evaluation set."""
    npz = await upload(request, MAX_EVALUATION_BYTES)
    return await run_in_threadpool(standards.set_evaluation, server, caller.actor, model, thresholds, npz)


@router.delete("/evaluations/{model}")
def remove_evaluation(server: TheServer, caller: Admin, model: Name) -> standards.EvaluationSet:
    return standards.remove_evaluation(server, caller.actor, model)


@router.get("/evaluations")
def list_evaluations(server: TheServer, _: Viewer) -> list[standards.EvaluationSet]:
    with server.read() as session:
        return standards.evaluations(session)
