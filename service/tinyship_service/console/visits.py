"""What pages take as a parameter: a browser with a role, and the form that it sent."""

import hmac
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Annotated, Any

from fastapi import Depends, Request, Response
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import FormData

from tinyship_service import limits
from tinyship_service.auth.roles import Caller, Role
from tinyship_service.console import sessions
from tinyship_service.errors import Forbidden, Unauthenticated
from tinyship_service.server import Server
from tinyship_service.web import TheServer

COOKIE = "tinyship_session"


@dataclass
class Visit:
    request: Request
    server: Server
    caller: Caller
    form: FormData = field(default_factory=FormData)

    @property
    def fields(self) -> dict[str, str]:
        """The text of the form or the query. A field that was left blank counts as not given."""
        given = self.form if self.request.method == "POST" else self.request.query_params
        texts = {name: value.strip() for name, value in given.items() if isinstance(value, str)}
        return {name: text for name, text in texts.items() if text and name != "csrf"}


def cookie(request: Request) -> str:
    return request.cookies.get(COOKIE, "")


def set_cookie(request: Request, response: Response, secret: str) -> None:
    # Anyone may claim TLS, since the claim only makes their own cookie stricter.
    claims = [request.headers.get(name, "") for name in ("origin", "x-forwarded-proto")]
    secure = any(claim.lower().startswith("https") for claim in (request.url.scheme, *claims))
    # Lax, so that a link from a chat or a pager opens signed in. No GET changes the fleet.
    response.set_cookie(COOKIE, secret, httponly=True, samesite="lax", secure=secure)


def csrf_token(secret: str) -> str:
    """Made from the cookie, so that it needs no storage and fits no other browser."""
    return hmac.new(secret.encode(), b"csrf", "sha256").hexdigest()


def require_own_form(request: Request, form: FormData) -> None:
    """SameSite alone would let in a page on another port or subdomain."""
    secret, given = cookie(request), str(form.get("csrf", ""))
    foreign = request.headers.get("sec-fetch-site") in ("cross-site", "same-site")
    if foreign or not secret or not hmac.compare_digest(given.encode(), csrf_token(secret).encode()):
        raise Forbidden("That form is out of date, or came from another site. Reload the page and try again.")


def _signed_in(request: Request, server: Server) -> Caller:
    with server.read() as session:
        caller = sessions.holder(session, cookie(request), server.clock())
    if caller is None:
        raise Unauthenticated("Sign in first.")
    request.state.caller = caller
    return caller


def _needs(role: Role, uploads: bool = False) -> Any:
    async def visit(request: Request, server: TheServer) -> AsyncIterator[Visit]:
        caller = (await run_in_threadpool(_signed_in, request, server)).require(role)
        if request.method != "POST":
            yield Visit(request, server, caller)
            return
        if uploads:
            limits.allow_body(request.scope, server.settings.max_model_bytes + limits.MAX_BODY_BYTES)
        async with request.form(max_files=1) as form:
            require_own_form(request, form)
            yield Visit(request, server, caller, form)

    return Depends(visit)


Viewer = Annotated[Visit, _needs(Role.VIEWER)]
Publisher = Annotated[Visit, _needs(Role.PUBLISHER, uploads=True)]
Operator = Annotated[Visit, _needs(Role.OPERATOR)]
Admin = Annotated[Visit, _needs(Role.ADMIN)]
