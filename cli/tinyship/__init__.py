"""tinyship for Python programs: `check` runs the gate locally, and `Client` talks to a server."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tinyship.errors import Refused, TinyshipError

if TYPE_CHECKING:
    from tinyship.checking import check
    from tinyship.client import Client

__all__ = ["Client", "Refused", "TinyshipError", "check"]

_LAZY = {"check": "tinyship.checking", "Client": "tinyship.client"}


def __getattr__(name: str) -> Any:
    # Every command imports this package, and most need neither numpy nor an HTTP client.
    if name not in _LAZY:
        raise AttributeError(f"module 'tinyship' has no attribute {name!r}")
    return getattr(import_module(_LAZY[name]), name)
