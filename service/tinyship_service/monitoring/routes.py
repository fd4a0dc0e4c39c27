from fastapi import APIRouter

from tinyship_service.database import revision
from tinyship_service.shapes import View
from tinyship_service.web import TheServer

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
