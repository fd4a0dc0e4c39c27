"""From a template to a response, and the route class that makes every answer a guarded page."""

import hashlib
import json
from collections.abc import Callable, Coroutine
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.routing import APIRoute
from jinja2 import Environment, PackageLoader, StrictUndefined

from tinyship_service.auth.roles import Role
from tinyship_service.console import charts, visits, wording
from tinyship_service.errors import Unauthenticated

STATIC = Path(__file__).with_name("static")
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


@cache
def _static(name: str) -> str:
    """The address changes with the content, so that no browser keeps a file across an upgrade."""
    return f"/static/{name}?v={hashlib.sha256((STATIC / name).read_bytes()).hexdigest()[:8]}"


def address(path: str, /, **query: object) -> str:
    given = urlencode({name: value for name, value in query.items() if value not in (None, "")})
    return f"{path}?{given}" if given else path


_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters.update(wording.FILTERS)
_templates.globals.update(static=_static, address=address, segments=charts.segments, Role=Role)


def page(request: Request, template: str, /, status: int = 200, **context: Any) -> Response:
    shared = {
        "path": request.url.path,
        "query": dict(request.query_params),
        "me": getattr(request.state, "caller", None),
        "csrf": visits.csrf_token(visits.cookie(request)),
        "now": request.app.state.server.clock(),
        "problem": None,
    }
    text = _templates.get_template(f"{template}.html").render(shared | context)
    return HTMLResponse(text.encode(errors="replace"), status)


def redirect(path: str) -> Response:
    """By path alone, which holds behind any proxy."""
    return RedirectResponse(path, 303)


class PageRoute(APIRoute):
    """A route class and not middleware, so that the rest of the API pays nothing for the console."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def guarded(request: Request) -> Response:
            try:
                response = await handle(request)
            except Unauthenticated:
                wanted = address(request.url.path, **request.query_params) if request.method == "GET" else "/"
                response = redirect(address("/sign-in", next=None if wanted == "/" else wanted))
            except Exception as error:
                response = await _refusal(request, error)
            response.headers.update(HEADERS)
            return response

        return guarded


async def _refusal(request: Request, error: Exception) -> Response:
    """What the API would answer, as a page."""
    for kind, refuse in request.app.exception_handlers.items():
        if isinstance(error, kind):
            answer = await refuse(request, error)
            problem = json.loads(answer.body)["detail"]
            return page(request, "refusal", answer.status_code, problem=problem, code=answer.status_code)
    raise error
