"""What routes take as parameters: the server, a caller with a role, an uploaded file."""

from typing import Annotated, Any

from fastapi import Depends, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.requests import ClientDisconnect

from tinyship_service import limits
from tinyship_service.auth import tokens
from tinyship_service.auth.roles import Caller, Role
from tinyship_service.errors import Invalid
from tinyship_service.server import Server

_bearer = HTTPBearer(auto_error=False, scheme_name="token", description="From `tinyship token create`.")

# For `openapi_extra`, on a route that reads its body with `upload`.
FILE_BODY = {
    "requestBody": {
        "required": True,
        "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
    }
}


async def _server(request: Request) -> Server:
    server: Server = request.app.state.server
    return server


TheServer = Annotated[Server, Depends(_server)]


def _needs(role: Role) -> Any:
    def caller(
        request: Request,
        server: TheServer,
        bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)],
    ) -> Caller:
        secret = bearer.credentials if bearer else ""
        return tokens.authenticate(server, secret, limits.address(request.scope)).require(role)

    return Depends(caller)


Viewer = Annotated[Caller, _needs(Role.VIEWER)]
Publisher = Annotated[Caller, _needs(Role.PUBLISHER)]
Operator = Annotated[Caller, _needs(Role.OPERATOR)]
Admin = Annotated[Caller, _needs(Role.ADMIN)]


async def upload(request: Request, limit: int) -> bytes:
    """The body of a request whose caller is already known."""
    limits.allow_body(request.scope, limit)
    try:
        return await request.body()
    except ClientDisconnect:  # no fault of the server's, so no traceback in its log
        raise Invalid("The upload broke off. Send it again.") from None
