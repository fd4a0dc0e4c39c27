"""The idle check-ins that one API process has answered and not yet written."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterable

from sqlalchemy.exc import DBAPIError, TimeoutError

from tinyship_service.fleet import presence
from tinyship_service.fleet.presence import Sighting
from tinyship_service.server import COORDINATOR, Server

log = logging.getLogger(__name__)

OUTAGES = (DBAPIError, TimeoutError, OSError)
BEAT_SECONDS = 2
# A few sightings are written within a second. Many wait a little, and then share the pages that they dirty.
FEW = 200
LONGEST_WAIT = 5


class Notebook:
    def __init__(self, server: Server, on_stale: Callable[[Iterable[str]], None]) -> None:
        self._server, self._on_stale = server, on_stale
        self._sightings: dict[str, Sighting] = {}
        self._noting, self._writing = threading.Lock(), threading.Lock()
        self._wait = min(server.settings.poll_seconds / 10, LONGEST_WAIT)
        self._emptied_at = self._beaten_at = -math.inf

    def note(self, sighting: Sighting) -> None:
        with self._noting:
            self._sightings[sighting.device.id] = sighting

    def strike(self, device_id: str) -> None:
        with self._noting:
            self._sightings.pop(device_id, None)

    def flush(self) -> None:
        """Write who was seen, with their metrics, and that this process is serving."""
        with self._writing:
            with self._noting:
                sightings, self._sightings = self._sightings, {}
            self._emptied_at = time.monotonic()
            self._write(sightings)

    def tend(self, last: bool = False) -> None:
        """Call it once a second. What an outage loses is told again, and no deadline runs meanwhile."""
        now, count = time.monotonic(), len(self._sightings)
        try:
            if count and (last or count <= FEW or now - self._emptied_at >= self._wait):
                self.flush()
            elif now - self._beaten_at >= BEAT_SECONDS:
                with self._writing:
                    self._write({})
        except OUTAGES as error:
            if self._beaten_at > -math.inf:  # an outage is one line in the log
                log.error("Cannot record check-ins: %s", error)
            self._beaten_at = -math.inf

    def _write(self, sightings: dict[str, Sighting]) -> None:
        with self._server.write(COORDINATOR) as tx:
            tx.lock(presence.LOCK)
            presence.beat(tx, unbroken=time.monotonic() - self._beaten_at < presence.OUTAGE_SECONDS)
            stale = presence.write(tx, sightings)
        self._beaten_at = time.monotonic()
        self._on_stale(stale)
