"""Refusals. The message is for the caller: it names the cause and the next step."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from tinyship_protocol import names

_PATTERNS_IN_WORDS = {
    f"^{names.NAME}$": "use up to 63 of a-z, 0-9, '_', '.' and '-', starting with a letter or digit",
    f"^{names.VERSION}$": "use up to 63 letters, digits, '_', '.', '+' and '-', with no sign first",
    f"^{names.DEVICE_ID}$": "use up to 64 letters, digits, '_', '.', ':' and '-', with no sign first",
}


class ServiceError(Exception):
    status = 500
    headers: ClassVar[dict[str, str]] = {}


class Invalid(ServiceError):
    status = 400


class Unauthenticated(ServiceError):
    status = 401
    headers: ClassVar = {"WWW-Authenticate": "Bearer"}


class Forbidden(ServiceError):
    status = 403


class NotFound(ServiceError):
    status = 404


class Conflict(ServiceError):
    """The request is sound, but not in the present state."""

    status = 409


class TooLarge(ServiceError):
    status = 413


class TooOften(ServiceError):
    status = 429
    headers: ClassVar = {"Retry-After": "60"}


class Unavailable(ServiceError):
    status = 503
    headers: ClassVar = {"Retry-After": "5"}


def explain(mistakes: Sequence[Mapping[str, Any]]) -> str:
    """Pydantic's validation errors as one line. It never repeats a value, which may be a secret."""
    lines = []
    for mistake in mistakes[:10]:
        where = ".".join(str(part) for part in mistake["loc"] if part not in ("body", "query", "path"))
        where = "The name of the model" if where == "model" else where  # or it reads as a verdict on the file
        why = _PATTERNS_IN_WORDS.get(mistake.get("ctx", {}).get("pattern")) or mistake["msg"]
        why = why.removeprefix("Value error, ")
        lines.append(f"{where} is not valid: {why}" if where else why)
    return "; ".join(lines).encode(errors="replace").decode()
