"""What every feature works on: settings, database, blobs, broker and clock."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from sqlalchemy.orm import Session

from tinyship_service.database import Transaction, connect
from tinyship_service.limits import RateLimit
from tinyship_service.settings import Settings, sqlite_address
from tinyship_worker.blobs import Blobs
from tinyship_worker.broker import Broker

COORDINATOR = "coordinator"  # the actor of whatever happens by itself


class Server:
    def __init__(self, settings: Settings, clock: Callable[[], float] = time.time) -> None:
        self.settings = settings
        self.clock = clock
        self.engine = connect(settings.database)
        self.enrolments = RateLimit(settings.enrolments_per_minute, "enrolments")
        self.failed_logins = RateLimit(settings.failed_logins_per_minute, "failed logins")
        self.announcements = 0  # by this process, whose caches then need not wait for their next look

    @cached_property
    def blobs(self) -> Blobs:
        return Blobs(self.settings.blobs)

    @cached_property
    def broker(self) -> Broker:
        return Broker(self.settings.broker)

    def on(self, database: Path) -> "Server":
        """The same server, on a copy of its SQLite database."""
        return Server(self.settings.model_copy(update={"database": sqlite_address(database)}), self.clock)

    def read(self) -> Session:
        return Session(self.engine)

    @contextmanager
    def write(self, actor: str) -> Iterator[Transaction]:
        """Commits when the block ends, then runs `afterwards`. Never open one inside another."""
        with Transaction(self.engine, actor, self.clock()) as tx:
            yield tx
            tx.finish()
        self.announcements += tx.announced
        for action in tx.afterwards:
            action()

    def close(self) -> None:
        self.engine.dispose()
