import asyncio
import time
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse
from starlette.concurrency import run_in_threadpool

from tinyship_protocol.log.trace import DeviceTrace, ModelTrace
from tinyship_service.audit import exporting, proofs, search, tracing
from tinyship_service.shapes import DeviceId, Page, PageSize, RowId, Sha256
from tinyship_service.web import TheServer, Viewer

router = APIRouter(prefix="/audit", tags=["audit"])

Size = Annotated[int | None, Query(ge=1, le=2**53, description="Of a checkpoint; by default the newest.")]


def _download(media_type: str) -> dict[str, Any]:
    return {
        "response_class": Response,
        "responses": {200: {"content": {media_type: {"schema": {"type": "string", "format": "binary"}}}}},
    }


@router.get("/entries")
def list_entries(
    server: TheServer, _: Viewer, query: Annotated[search.EntryQuery, Query()]
) -> Page[search.Entry]:
    with server.read() as session:
        return search.listing(session, query)


@router.get("/checkpoint")
async def show_checkpoint(
    server: TheServer,
    _: Viewer,
    size: Size = None,
    wait: Annotated[float, Query(ge=0, le=5, description="Seconds to wait for pending entries.")] = 0,
) -> proofs.Head:
    def look() -> proofs.Head:
        with server.read() as session:
            return proofs.current(session, size)

    head = await run_in_threadpool(look)
    wanted, deadline = head.size + head.pending, time.monotonic() + wait
    while wait and size is None and head.pending and head.size < wanted:
        if time.monotonic() > deadline:
            return head.model_copy(update={"overdue": True})
        await asyncio.sleep(0.025)
        head = await run_in_threadpool(look)
    return head


@router.get("/entries/{index}/proof")
def prove_inclusion(server: TheServer, _: Viewer, index: RowId, size: Size = None) -> proofs.Inclusion:
    with server.read() as session:
        return proofs.inclusion(session, index, size)


@router.get("/consistency")
def prove_consistency(server: TheServer, _: Viewer, old_size: RowId, size: Size = None) -> proofs.Consistency:
    """Proof that the log grew from its first `old_size` entries."""
    with server.read() as session:
        return proofs.consistency(session, old_size, size)


@router.get("/trace/models/{sha256}")
def trace_model(
    server: TheServer, _: Viewer, sha256: Sha256, after: RowId | None = None, limit: PageSize = 100
) -> ModelTrace:
    """Who uploaded these bytes, what the gate found, which keys signed them, and a page of where they ran."""
    with server.read() as session:
        return tracing.of_model(session, sha256, after, limit)


@router.get("/trace/devices/{device}")
def trace_device(
    server: TheServer, _: Viewer, device: DeviceId, at: search.Time | None = None
) -> DeviceTrace:
    """What a device reported running at a time, by default now, and when it was not heard from."""
    with server.read() as session:
        return tracing.of_device(session, device, server.clock(), at)


@router.get("/export", **_download("application/jsonl"))
def export_log(server: TheServer, _: Viewer, size: Size = None) -> Response:
    with server.read() as session:
        size = proofs.head(session, size).size
    return StreamingResponse(exporting.log(server, size), media_type="application/jsonl")


@router.get("/bundles/{release_id}", **_download("application/zip"))
def export_release(server: TheServer, _: Viewer, release_id: RowId) -> Response:
    return Response(exporting.release_bundle(server, release_id), media_type="application/zip")
