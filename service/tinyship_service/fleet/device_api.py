"""The routes that devices call. tinyship_protocol.messages lists them, and docs/protocol.md has the bytes."""

import asyncio
import hashlib
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Annotated, TypeVar

from fastapi import APIRouter, Depends, Path, Request
from fastapi.responses import JSONResponse, Response
from starlette.concurrency import run_in_threadpool
from starlette.types import Receive, Scope, Send

from tinyship_protocol import cbor, documents
from tinyship_protocol.documents import FORMAT, Directive, Order
from tinyship_protocol.failures import ProtocolError
from tinyship_protocol.messages import MAX_MESSAGE_BYTES, MEDIA_TYPE, CheckIn, Enrolment
from tinyship_service import limits
from tinyship_service.errors import Invalid, NotFound, ServiceError, TooLarge, Unavailable
from tinyship_service.fleet import check_in, downloads, enrolment, glance
from tinyship_service.fleet.device import Stored
from tinyship_service.fleet.notebook import OUTAGES, Notebook
from tinyship_service.fleet.presence import Sighting
from tinyship_service.fleet.roster import Current, Known, Roster
from tinyship_service.keys import trust
from tinyship_service.releases import profiles
from tinyship_service.server import Server
from tinyship_service.shapes import Sha256
from tinyship_service.web import TheServer, upload

T = TypeVar("T")
log = logging.getLogger(__name__)

WRITERS = 4
# With this many check-ins waiting for the database, one more is told to come back at its next poll. So a
# stage that opens to a large fleet finishes the updates that it has begun, and nobody seems silent.
BUSY, BUSY_FOR_NEWS = 32, 512
_CONTENT_TYPE = (b"content-type", MEDIA_TYPE.encode())

# They speak CBOR, which docs/protocol.md specifies and OpenAPI cannot.
router = APIRouter(prefix="/device/v1", include_in_schema=False)


class DeviceApi:
    """Answers check-ins. An idle one touches no database: it is noted, and written with others."""

    def __init__(self, server: Server) -> None:
        self.check_ins = 0
        self._server = server
        self._roster = Roster(server)
        self._refreshing = asyncio.Lock()
        self._writers, self._backlog = asyncio.Semaphore(WRITERS), 0
        self._notebook = Notebook(server, self._roster.forget)

    @asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        stop = asyncio.Event()
        await asyncio.to_thread(self._notebook.tend)
        tasks = asyncio.gather(self._load_roster(stop), self._write_behind(stop))
        try:
            yield
        finally:
            stop.set()
            await tasks

    async def check_in(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            authorization = next((value for name, value in scope["headers"] if name == b"authorization"), b"")
            directive = await self._answer(_credential(authorization), await _body(receive))
        except (ServiceError, *OUTAGES) as error:
            if not isinstance(error, ServiceError):
                log.error("A check-in failed: %s", error)
                error = Unavailable("The server cannot reach its database, or the disk is full. Try again.")
            return await JSONResponse({"detail": str(error)}, error.status, error.headers)(
                scope, receive, send
            )
        self.check_ins += 1
        headers = [_CONTENT_TYPE, (b"content-length", b"%d" % len(directive))]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        return await send({"type": "http.response.body", "body": directive})

    def flush(self) -> None:
        self._notebook.flush()
        self._roster.expire()

    async def _answer(self, credential_sha256: bytes, body: bytes) -> bytes:
        current = self._roster.fresh() or await self._refreshed()
        known, seen = self._roster.get(credential_sha256), glance.at(body)
        if known and seen:
            same = seen.digest == known.report_digest
            busy = self._backlog >= (BUSY if same else BUSY_FOR_NEWS)
            if busy or (same and self._roster.is_idle(known, current.plan)):
                sighting = Sighting(
                    self._server.clock(), known.device, known.changes, seen.metrics if same else {}
                )
                self._notebook.note(sighting)
                return self._directive(current, known.device.id, seen.nonce, None)
        self._backlog += 1
        try:
            async with self._writers:
                digest = seen.digest if seen else None
                return await run_in_threadpool(self._answer_in_full, credential_sha256, body, digest)
        finally:
            self._backlog -= 1

    def _answer_in_full(self, credential_sha256: bytes, body: bytes, digest: bytes | None) -> bytes:
        if self._roster.get(credential_sha256) is None:  # a stranger never takes the write lock
            _caller(self._server, credential_sha256)
        report = _decoded(CheckIn, body)
        with self._server.write(f"device:{report.device}") as tx:
            stored = Stored(tx, check_in.authenticate(tx, credential_sha256))
            current, before = self._roster.current(tx), (stored.value(), stored.row.report_digest)
            with tx.no_autoflush:
                order = check_in.answer(tx, current.plan, stored, report, self._server.settings.poll_seconds)
            stored.row.report_digest, device = digest, stored.value()
            stored.row.changes += (device, digest) != before
        self._notebook.strike(device.id)
        self._roster.remember(credential_sha256, Known(device, digest, stored.row.changes), current.revision)
        if stored.turns_moved:
            self._roster.expire()
        return self._directive(current, device.id, report.nonce, order)

    def _directive(self, current: Current, device_id: str, nonce: bytes, order: Order | None) -> bytes:
        directive = Directive(
            format=FORMAT,
            fleet=current.trust.fleet,
            device=device_id,
            nonce=nonce,
            trust_version=current.trust.version,
            next_poll=self._server.settings.poll_seconds,
            order=order,
        )
        return documents.sign(directive, current.signer)

    async def _refreshed(self) -> Current:
        async with self._refreshing:
            return self._roster.fresh() or await asyncio.to_thread(self._roster.refresh)

    async def _load_roster(self, stop: asyncio.Event) -> None:
        """A device that checks in before it is loaded is answered from the database."""
        while not stop.is_set():
            with suppress(ServiceError, *OUTAGES):
                while not stop.is_set() and self._roster.unread is not None:
                    await asyncio.to_thread(self._roster.load_more)
            await _rest(stop)

    async def _write_behind(self, stop: asyncio.Event) -> None:
        while not stop.is_set():
            await _rest(stop)
            await asyncio.to_thread(self._notebook.tend, last=stop.is_set())


async def _rest(stop: asyncio.Event) -> None:
    with suppress(asyncio.TimeoutError):
        await asyncio.wait_for(stop.wait(), 1)


def _credential(authorization: bytes) -> bytes:
    try:
        return hashlib.sha256(bytes.fromhex(authorization.partition(b" ")[2].decode())).digest()
    except ValueError:
        return b""


async def _body(receive: Receive) -> bytes:
    body: bytes = b""
    while True:
        message = await receive()
        body += bytes(message.get("body", b""))
        if len(body) > MAX_MESSAGE_BYTES:
            raise TooLarge(f"A check-in may take {MAX_MESSAGE_BYTES:,} bytes at most.")
        if not message.get("more_body"):
            return body


def _decoded(kind: type[T], body: bytes) -> T:
    try:
        return cbor.decode(kind, body)
    except ProtocolError as error:
        raise Invalid(f"The message is malformed: {error}.") from None


def _caller(server: Server, credential_sha256: bytes) -> str:
    with server.read() as session:
        return check_in.authenticate(session, credential_sha256).id


async def _presented(request: Request) -> bytes:
    return _credential(request.headers.get("authorization", "").encode())


Credential = Annotated[bytes, Depends(_presented)]


@router.post("/enroll")
async def enrol(request: Request, server: TheServer) -> Response:
    server.enrolments.count(limits.address(request.scope))
    asked = _decoded(Enrolment, await upload(request, MAX_MESSAGE_BYTES))

    def welcome() -> bytes:
        with server.write(f"device:{asked.device}") as tx:
            return cbor.encode(enrolment.enrol(tx, asked))

    return Response(await run_in_threadpool(welcome), media_type=MEDIA_TYPE)


@router.get("/profile")
def device_profile(server: TheServer, credential: Credential) -> Response:
    with server.read() as session:
        profile = profiles.get(session, check_in.authenticate(session, credential).profile)
    return Response(cbor.encode(enrolment.described(profile)), media_type=MEDIA_TYPE)


@router.get("/trust/{version}")
def trust_document(
    server: TheServer, credential: Credential, version: Annotated[int, Path(ge=0, lt=2**32)]
) -> Response:
    with server.read() as session:
        check_in.authenticate(session, credential)
        signed = trust.signed(session, version)
    if signed is None:
        raise NotFound(f"There is no trust version {version}.")
    return Response(signed, media_type=MEDIA_TYPE)


@router.get("/releases/{document_id}")
def signed_release(server: TheServer, credential: Credential, document_id: Sha256) -> Response:
    with server.read() as session:
        device = check_in.authenticate(session, credential)
        return Response(
            downloads.release(session, device.id, bytes.fromhex(document_id)), media_type=MEDIA_TYPE
        )


@router.get("/blobs/{sha256}")
async def blob(request: Request, server: TheServer, credential: Credential, sha256: Sha256) -> Response:
    def allowed() -> downloads.Blob:
        with server.read() as session:
            return downloads.blob(session, check_in.authenticate(session, credential).id, sha256)

    return await downloads.respond(server, await run_in_threadpool(allowed), request.headers)
