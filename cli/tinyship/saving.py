"""Writing a file for the user."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from tinyship.errors import TinyshipError


def holds_private_key(path: Path) -> bool:
    with path.open("rb") as file:
        return b"PRIVATE KEY-----" in file.read(1024)


def _holds_model(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(8)[4:] == b"TFL3"


@contextmanager
def saving(path: Path, may_replace_model: bool = False) -> Iterator[BinaryIO]:
    """Whole or not at all: a download that breaks off leaves the earlier file as it was."""
    if path.exists() and not path.is_file():  # a pipe or /dev/stdout must not be replaced
        with path.open("wb") as file:
            yield file
        return
    path = path.resolve()
    if not path.parent.is_dir():
        raise TinyshipError(f"There is no folder {path.parent}. Make it, or write elsewhere.")
    if path.exists() and holds_private_key(path):
        raise TinyshipError(f"{path} holds a private key, which is never written over. Choose another name.")
    if path.exists() and not may_replace_model and _holds_model(path):
        raise TinyshipError(f"{path} holds a model, which this would destroy. Check the order of the names.")
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
