"""Applying patches, as a stream. docs/patches.md specifies the format; `tinyship_worker.delta` writes it.

Nothing here does I/O or knows what a model is. A compressed file is a patch that needs no base.
"""

from tinyship_protocol.delta.decoder import START, RestartPoint, apply, decode
from tinyship_protocol.delta.layout import RESTART_INTERVAL, PatchError, WrongBase

__all__ = ["RESTART_INTERVAL", "START", "PatchError", "RestartPoint", "WrongBase", "apply", "decode"]
