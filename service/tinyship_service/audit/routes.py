from typing import Annotated

from fastapi import APIRouter, Query

from tinyship_service.audit import search
from tinyship_service.shapes import Page
from tinyship_service.web import TheServer, Viewer

router = APIRouter(prefix="/audit", tags=["audit"])


@router.get("/entries")
def list_entries(
    server: TheServer, _: Viewer, query: Annotated[search.EntryQuery, Query()]
) -> Page[search.Entry]:
    with server.read() as session:
        return search.listing(session, query)
