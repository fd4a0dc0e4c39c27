"""Signing in and out."""

import re

from fastapi import APIRouter, Request, Response
from starlette.concurrency import run_in_threadpool

from tinyship_service import limits
from tinyship_service.auth import tokens
from tinyship_service.auth.roles import Caller
from tinyship_service.console import sessions, visits
from tinyship_service.console.rendering import PageRoute, page, redirect
from tinyship_service.console.visits import Viewer
from tinyship_service.errors import Unauthenticated
from tinyship_service.server import Server
from tinyship_service.web import TheServer

router = APIRouter(route_class=PageRoute)

_OWN_PATH = re.compile(r"/(?![/\\])[!-~]*")  # browsers read //host and /\host as another site


@router.get("/sign-in")
def sign_in_form(request: Request, next: str = "/") -> Response:
    return _form(request, next)


@router.post("/sign-in")
async def sign_in(request: Request, server: TheServer) -> Response:
    async with request.form(max_files=0) as form:
        visits.require_own_form(request, form)
        token, wanted = str(form.get("token", "")).strip(), str(form.get("next", "/"))
    try:
        caller = await run_in_threadpool(tokens.authenticate, server, token, limits.address(request.scope))
    except Unauthenticated as error:
        return _form(request, wanted, error)
    return await run_in_threadpool(_enter, request, server, caller, wanted)


@router.get("/sign-in/{code}")
def follow_link(request: Request, server: TheServer, code: str) -> Response:
    try:
        return _enter(request, server, sessions.redeem(server, code, limits.address(request.scope)), "/")
    except Unauthenticated as error:
        with server.read() as session:
            clicked_again = sessions.holder(session, visits.cookie(request), server.clock())
        return redirect("/") if clicked_again else _form(request, "/", error)


@router.post("/sign-out")
def sign_out(visit: Viewer) -> Response:
    with visit.server.write(visit.caller.actor) as tx:
        sessions.end(tx, visits.cookie(visit.request))
    return redirect("/sign-in")


def _form(request: Request, wanted: str, error: Unauthenticated | None = None) -> Response:
    # A cookie that opens nothing, for the form's CSRF token to be made from.
    secret = visits.cookie(request) or sessions.new_secret()
    shown = {"next": wanted, "csrf": visits.csrf_token(secret), "problem": error and str(error)}
    response = page(request, "sign_in", error.status if error else 200, **shown)
    if not visits.cookie(request):
        visits.set_cookie(request, response, secret)
    return response


def _enter(request: Request, server: Server, caller: Caller, wanted: str) -> Response:
    response = redirect(wanted if _OWN_PATH.fullmatch(wanted) else "/")
    with server.write(caller.actor) as tx:
        sessions.end(tx, visits.cookie(request))
        visits.set_cookie(request, response, sessions.begin(tx, caller))
    return response
