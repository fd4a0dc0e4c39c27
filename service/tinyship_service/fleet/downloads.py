"""What a device may fetch: the releases of its open orders, and the blobs that bring them."""

import re
from collections.abc import AsyncIterator, Mapping
from typing import NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session
from starlette.responses import RedirectResponse, Response, StreamingResponse

from tinyship_service.errors import Forbidden, NotFound, Unavailable
from tinyship_service.fleet.tables import SlotRow, UpdateState
from tinyship_service.releases.tables import ReleaseRow, Status, TransferRow
from tinyship_service.server import Server
from tinyship_worker.blobs import BlobError

SIGNED_URL_SECONDS = 900
_RANGE = re.compile(r"bytes=(\d{0,18})-(\d{0,18})", re.ASCII)
_NOT_ORDERED = "This device has no open order for that. Check in first."


class Blob(NamedTuple):
    sha256: str
    size: int
    whole: bool  # the model itself, and not a patch


def _ordered(session: Session, device_id: str) -> list[ReleaseRow]:
    theirs = SlotRow.device == device_id, SlotRow.update_state == UpdateState.UPDATING
    releases = select(ReleaseRow).join(SlotRow, SlotRow.ordered == ReleaseRow.id).where(*theirs)
    return list(session.scalars(releases.where(ReleaseRow.status == Status.SIGNED)))


def release(session: Session, device_id: str, document_id: bytes) -> bytes:
    for row in _ordered(session, device_id):
        if row.document_id == document_id and row.document:
            return row.document
    raise Forbidden(_NOT_ORDERED)


def blob(session: Session, device_id: str, sha256: str) -> Blob:
    sizes = {row.sha256: row.size for row in _ordered(session, device_id)}
    if sha256 in sizes:
        return Blob(sha256, sizes[sha256], whole=True)
    patches = select(TransferRow.size).where(
        TransferRow.model_sha256.in_(sizes), TransferRow.sha256 == sha256
    )
    if size := session.scalar(patches.limit(1)):
        return Blob(sha256, size, whole=False)
    raise Forbidden(_NOT_ORDERED)


def span(header: str, size: int) -> range | None:
    """The bytes that a Range header asks for. None stands for all: RFC 9110 lets a server ignore one."""
    found = _RANGE.fullmatch(header.strip().lower())
    if not found or not any(found.groups()):
        return None
    first, last = found.groups()
    if not first:
        return range(max(size - int(last), 0), size)
    if last and int(last) < int(first):
        return None
    return range(int(first), min(int(last) + 1, size) if last else size)


async def respond(server: Server, found: Blob, asked: Mapping[str, str]) -> Response:
    settings = server.settings
    elsewhere = f"{settings.cdn.rstrip('/')}/{found.sha256}" if settings.cdn else None
    if not elsewhere and settings.signed_downloads:
        elsewhere = server.blobs.signed_url(found.sha256, SIGNED_URL_SECONDS)
    if elsewhere:
        return RedirectResponse(elsewhere, 307, {"cache-control": "no-store"})
    tag = f'"{found.sha256}"'
    headers = {"etag": tag, "accept-ranges": "bytes", "cache-control": "private, max-age=31536000, immutable"}
    if tag in asked.get("if-none-match", ""):
        return Response(status_code=304, headers=headers)
    part = span(asked.get("range", ""), found.size) if asked.get("if-range", tag) == tag else None
    if part is not None and not part:
        return Response(status_code=416, headers=headers | {"content-range": f"bytes */{found.size}"})
    if part:
        headers["content-range"] = f"bytes {part.start}-{part.stop - 1}/{found.size}"
    wanted = part or range(found.size)
    headers["content-length"] = str(len(wanted))
    chunks = await _opened(server, found, wanted)
    return StreamingResponse(chunks, 206 if part else 200, headers, "application/octet-stream")


async def _opened(server: Server, found: Blob, wanted: range) -> AsyncIterator[bytes]:
    """The first chunk is read before the status is sent, so that a lost blob is an error, not a cut."""
    chunks = server.blobs.stream(found.sha256, wanted.start, wanted.stop)
    try:
        first = await anext(chunks, b"")
    except BlobError:
        if not found.whole:
            raise NotFound("The patch cannot be read. Fetch the whole model.") from None
        raise Unavailable("The model cannot be read from the server's blob store. Try again.") from None

    async def everything() -> AsyncIterator[bytes]:
        yield first
        async for chunk in chunks:
            yield chunk

    return everything()
