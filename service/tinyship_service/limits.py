"""How much and how often a caller may send."""

import time
from collections import Counter

from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tinyship_service.errors import TooOften

MAX_BODY_BYTES = 2**20


class RateLimit:
    """Counts by client address within one minute, so memory is bounded by a minute's traffic."""

    def __init__(self, per_minute: int, what: str) -> None:
        self._per_minute = per_minute
        self._what = what
        self._minute_ends = 0.0
        self._counts: Counter[str] = Counter()

    def count(self, address: str) -> None:
        if (now := time.monotonic()) >= self._minute_ends:
            self._minute_ends, self._counts = now + 60, Counter()
        self._counts[address] += 1
        if self._counts[address] > self._per_minute:
            raise TooOften(f"Too many {self._what} from this address. Try again in a minute.")


def address(scope: Scope) -> str:
    return str(scope["client"][0]) if scope.get("client") else "unknown"


def allow_body(scope: Scope, size: int) -> None:
    """Raise the limit for this request. A route does so after it has authenticated the caller."""
    scope["body_limit"][0] = size


class BodyLimit:
    """Stops reading a body at its limit. Plain ASGI, since other middleware costs a task a request."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        limit = scope["body_limit"] = [MAX_BODY_BYTES]
        declared = dict(scope["headers"]).get(b"content-length", b"0")
        received = 0

        def refuse_past_limit(size: int) -> None:
            if size > limit[0]:
                raise HTTPException(
                    413, f"That is larger than the limit of {limit[0]:,} bytes. Is it the right file?"
                )

        async def receive_within_limit() -> Message:
            nonlocal received
            refuse_past_limit(int(declared))
            message = await receive()
            received += len(message.get("body", b""))
            refuse_past_limit(received)
            return message

        return await self.app(scope, receive_within_limit, send)
