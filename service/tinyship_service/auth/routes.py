from fastapi import APIRouter

from tinyship_service.auth import tokens
from tinyship_service.shapes import Name
from tinyship_service.web import Admin, TheServer

router = APIRouter(prefix="/tokens", tags=["tokens"])


@router.post("")
def create_token(server: TheServer, caller: Admin, new: tokens.NewToken) -> tokens.CreatedToken:
    with server.write(caller.actor) as tx:
        return tokens.create(tx, new)


@router.get("")
def list_tokens(server: TheServer, _: Admin) -> list[tokens.Token]:
    with server.read() as session:
        return tokens.listing(session)


@router.post("/{name}/revoke")
def revoke_token(server: TheServer, caller: Admin, name: Name) -> tokens.Token:
    with server.write(caller.actor) as tx:
        return tokens.revoke(tx, name)
