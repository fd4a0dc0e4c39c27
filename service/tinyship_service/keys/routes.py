from fastapi import APIRouter

from tinyship_service.keys import importing, making, overview
from tinyship_service.keys.roles import Role
from tinyship_service.shapes import RowId
from tinyship_service.web import Admin, TheServer, Viewer

router = APIRouter(prefix="/keys", tags=["keys"])


@router.get("")
def list_keys(server: TheServer, _: Viewer) -> overview.Keys:
    with server.read() as session:
        return overview.of(session)


@router.post("/requests")
def request_key(server: TheServer, caller: Admin, new: making.NewKey) -> making.KeyRequest:
    """Have a new key made. Nothing uses it until a trust document names it."""
    with server.write(caller.actor) as tx:
        return making.ask(server, tx, Role(new.role))


@router.get("/requests/{request_id}")
def show_key_request(server: TheServer, _: Admin, request_id: RowId) -> making.KeyRequest:
    with server.read() as session:
        return making.show(session, request_id)


@router.post("/imports")
def import_trust(server: TheServer, caller: Admin, new: importing.NewTrust) -> importing.TrustImport:
    """Hand in the next trust document, signed by the roots. The coordinator puts it in force."""
    return importing.ask(server, caller.actor, new)


@router.get("/imports/{import_id}")
def show_trust_import(server: TheServer, _: Admin, import_id: RowId) -> importing.TrustImport:
    with server.read() as session:
        return importing.show(session, import_id)
