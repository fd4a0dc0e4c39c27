"""The console's part of the operator API."""

from fastapi import APIRouter

from tinyship_service.console import sessions
from tinyship_service.web import TheServer, Viewer

router = APIRouter(prefix="/console", tags=["console"])


@router.post("/links")
def create_console_link(server: TheServer, caller: Viewer) -> sessions.Link:
    """A link that signs one browser in to the console as the calling token."""
    with server.write(caller.actor) as tx:
        return sessions.link(tx, caller)
