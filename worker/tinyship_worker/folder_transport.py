"""Kombu's filesystem transport, mended.

The stock one lets a reader see a half-written message, and can only poll. Here a message is written and
then renamed into its queue's folder, and the writer rings a named pipe that waiting readers watch.
"""

import os
import select
import time
import uuid
from contextlib import suppress
from pathlib import Path
from queue import Empty
from typing import Any

from kombu.transport import virtual
from kombu.utils.json import dumps, loads

_POLL_SECONDS = 0.1  # for a ring that another reader took, and for file systems with no named pipes
_BUSY_SECONDS = 0.005


class Channel(virtual.Channel):  # type: ignore[misc]
    def __init__(self, connection: Any, **options: Any) -> None:
        super().__init__(connection, **options)
        self._root = Path(connection.client.transport_options["folder"])
        self._bells: dict[str, int | None] = {}

    def close(self) -> None:
        super().close()
        while self._bells:
            if (bell := self._bells.popitem()[1]) is not None:
                os.close(bell)

    def bells(self) -> list[int]:
        """The pipes of the queues that this channel consumes."""
        return [bell for queue in self._active_queues if (bell := self._bell(queue)) is not None]

    def _bell(self, queue: str) -> int | None:
        if queue not in self._bells:
            self._bells[queue] = None
            path = self._root / f"{queue}.bell"
            with suppress(OSError):
                os.mkfifo(path, 0o600)
            with suppress(OSError):
                self._bells[queue] = os.open(path, os.O_RDWR | os.O_NONBLOCK)
        return self._bells[queue]

    def _waiting(self, queue: str) -> list[Path]:
        return sorted((self._root / queue).glob("*.json"))

    def _put(self, queue: str, message: Any, **_: Any) -> None:
        draft = self._root / queue / f"{time.time_ns():020}-{uuid.uuid4().hex}.draft"
        draft.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_text(dumps(message), "utf-8")
            draft.rename(draft.with_suffix(".json"))
        finally:
            draft.unlink(missing_ok=True)
        if (bell := self._bell(queue)) is not None:
            with suppress(BlockingIOError):  # a full pipe is ringing already
                os.write(bell, b"!")

    def _get(self, queue: str, timeout: float | None = None) -> Any:
        for path in self._waiting(queue):
            # Of two readers only one can unlink. A file that a power cut left empty is dropped.
            with suppress(FileNotFoundError, ValueError):
                message = path.read_bytes()
                path.unlink()
                return loads(message)
        raise Empty

    def _size(self, queue: str) -> int:
        return len(self._waiting(queue))

    def _purge(self, queue: str) -> int:
        waiting = self._waiting(queue)
        for path in waiting:
            path.unlink(missing_ok=True)
        return len(waiting)


class Transport(virtual.Transport):  # type: ignore[misc]
    Channel = Channel
    driver_type = driver_name = "filesystem"
    default_port = 0
    connection_errors = (*virtual.Transport.connection_errors, OSError)

    def drain_events(self, connection: Any, timeout: float | None = None) -> None:
        """Comes back soon even with nothing: only between calls does Celery acknowledge messages, or stop."""
        rings = select.poll()
        for channel in self.channels:
            for bell in channel.bells():
                rings.register(bell, select.POLLIN)
        with suppress(Empty):
            self.cycle.get(self._deliver)
            return
        if not all(channel.qos.can_consume() for channel in self.channels):
            time.sleep(_BUSY_SECONDS)
            return
        for bell, _ in rings.poll(1000 * min(_POLL_SECONDS if timeout is None else timeout, _POLL_SECONDS)):
            with suppress(BlockingIOError):
                os.read(bell, 65536)
