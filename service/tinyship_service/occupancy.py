"""Who has a SQLite database open. A restore replaces the file, so it must have it alone.

Both locks go with their process: if a restore is killed, the server comes back by itself.
"""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tinyship_service.errors import Unavailable
from tinyship_service.server import Server

PATIENCE_SECONDS = 30


def database_file(server: Server) -> Path | None:
    """None for PostgreSQL."""
    return Path(server.engine.url.database or "") if server.engine.dialect.name == "sqlite" else None


@contextmanager
def using(server: Server) -> Iterator[None]:
    """Waits for a restore that is under way, and keeps the next one waiting."""
    file = database_file(server)
    if file is None or not file.parent.is_dir():
        yield
        return
    with _lock(file, "users") as users:
        fcntl.flock(users, fcntl.LOCK_SH)
        try:
            yield
        finally:
            server.close()


@contextmanager
def alone(file: Path) -> Iterator[None]:
    """Asks `tinyship serve` to stop its processes until the block ends."""
    with _lock(file, "wanted") as wanted, _lock(file, "users") as users:
        fcntl.flock(wanted, fcntl.LOCK_EX)
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not _taken(users, fcntl.LOCK_EX):
            if time.monotonic() > deadline:
                raise Unavailable(
                    f"{file} is still in use, so it was not replaced. Let a running backup finish, and stop "
                    "any API or coordinator that `tinyship serve` did not start."
                )
            time.sleep(0.05)
        yield


def is_wanted(server: Server) -> bool:
    if file := database_file(server):
        with suppress(OSError), _lock(file, "wanted") as wanted:
            return not _taken(wanted, fcntl.LOCK_SH)
    return False


@contextmanager
def _lock(file: Path, name: str) -> Iterator[int]:
    descriptor = os.open(f"{file}.{name}", os.O_RDONLY | os.O_CREAT, 0o644)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _taken(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
