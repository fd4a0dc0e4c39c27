from fastapi import APIRouter, Request
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from tinyship_service.database import revision
from tinyship_service.monitoring import metrics
from tinyship_service.shapes import View
from tinyship_service.web import TheServer, Viewer

router = APIRouter(tags=["monitoring"])


class Health(View):
    status: str = "ok"


@router.get("/healthz")
async def liveness() -> Health:
    """The process answers."""
    return Health()


@router.get("/readyz")
def readiness(server: TheServer) -> Health:
    """The database answers too. Redis is not asked, since check-ins go on without it."""
    with server.read() as session:
        revision(session)
    return Health()


@router.get("/metrics", response_class=PlainTextResponse)
def prometheus_metrics(request: Request, server: TheServer, _: Viewer) -> PlainTextResponse:
    """It names models and versions, so a scraper needs a viewer's token."""
    figures = metrics.render(server, request.app.state.devices.check_ins)
    return PlainTextResponse(figures, media_type=CONTENT_TYPE_PLAIN_0_0_4)
