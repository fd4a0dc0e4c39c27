"""The API process: operator API, device API and console in one ASGI application."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from sqlalchemy.exc import InterfaceError, OperationalError, TimeoutError
from starlette.types import Receive, Scope, Send

from tinyship_service.audit import routes as audit
from tinyship_service.auth import routes as auth
from tinyship_service.console import pages
from tinyship_service.console import routes as console
from tinyship_service.errors import ServiceError, Unavailable, explain
from tinyship_service.fleet import device_api
from tinyship_service.fleet import routes as fleet
from tinyship_service.keys import routes as keys
from tinyship_service.limits import BodyLimit
from tinyship_service.monitoring import routes as monitoring
from tinyship_service.releases import routes as releases
from tinyship_service.rollouts import routes as rollouts
from tinyship_service.server import Server
from tinyship_service.shapes import Problem
from tinyship_service.webhooks import routes as webhooks
from tinyship_worker.blobs import BlobError

log = logging.getLogger(__name__)

REFUSALS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": Problem, "description": "Refused. `detail` names the cause and the next step."},
    503: {"model": Problem, "description": "The database or the blob store is out of reach. Try again."},
}


class Api(FastAPI):
    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Nearly every request is an idle check-in, and routing would cost more than answering it.
        if scope.get("path") == "/device/v1/check-in" and scope.get("method") == "POST":
            await self.state.devices.check_in(scope, receive, send)
        else:
            await super().__call__(scope, receive, send)


def create_app(server: Server) -> FastAPI:
    devices = device_api.DeviceApi(server)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with devices.lifespan():
            yield

    # The stock documentation pages load scripts from a CDN; /openapi.json is served.
    app = Api(
        title="tinyship",
        version=version("tinyship"),
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
        responses=REFUSALS,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.server, app.state.devices = server, devices
    operators = APIRouter(prefix="/api/v1")
    for feature in (releases, fleet, rollouts, audit, keys, auth, webhooks, console):
        operators.include_router(feature.router)
    for router in (operators, device_api.router, monitoring.router):
        app.include_router(router)
    pages.mount(app)
    app.add_middleware(BodyLimit)
    for kind in (
        ServiceError,
        RequestValidationError,
        OperationalError,
        InterfaceError,
        TimeoutError,
        OSError,
        BlobError,
    ):
        app.add_exception_handler(kind, _refuse)
    return app


async def _refuse(request: Request, error: Exception) -> JSONResponse:
    if isinstance(error, RequestValidationError):
        return JSONResponse({"detail": explain(error.errors())}, 422)
    if not isinstance(error, ServiceError):
        log.error("%s %s failed: %s", request.method, request.url.path, error)
        error = Unavailable(
            "The server cannot reach its database or storage, or the disk is full. Try again."
        )
    return JSONResponse({"detail": str(error)}, error.status, error.headers)
