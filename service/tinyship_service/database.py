"""SQL is the only source of truth. The same code runs on SQLite and on PostgreSQL."""

import sqlite3
import zlib
from collections.abc import Callable
from typing import Any, ClassVar

from sqlalchemy import (
    JSON,
    BigInteger,
    Connection,
    Double,
    Engine,
    Integer,
    MetaData,
    Text,
    create_engine,
    event,
    func,
    make_url,
    select,
    update,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

LONGEST_IDLE_LOCK = 120  # seconds
# A PostgreSQL server that has vanished is given up within a minute, so that its successor is found.
_PATIENCE = {
    "connect_timeout": 5,
    "keepalives_idle": 15,
    "keepalives_interval": 5,
    "tcp_user_timeout": 30_000,
}


class Table(DeclarativeBase):
    """Times are seconds since the epoch. Rows are named `...Row`; what callers see is a `View`."""

    metadata = MetaData(
        naming_convention={
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "fk": "fk_%(table_name)s_%(column_0_N_name)s",
            "pk": "pk_%(table_name)s",
        }
    )
    type_annotation_map: ClassVar[dict[Any, Any]] = {
        int: BigInteger().with_variant(Integer, "sqlite"),  # SQLite numbers only an INTEGER key by itself
        float: Double,
        str: Text,
        dict[str, Any]: JSON,
        dict[str, str]: JSON,
        list[str]: JSON,
    }


class RevisionRow(Table):
    """One counter that tells every process when what it has cached is stale, with or without Redis."""

    __tablename__ = "revision"

    id: Mapped[int] = mapped_column(primary_key=True)
    number: Mapped[int]


class Transaction(Session):
    """One atomic change: who makes it, and when."""

    def __init__(self, engine: Engine, actor: str, now: float) -> None:
        super().__init__(engine.execution_options(writing=True), expire_on_commit=False)
        self.actor = actor
        self.now = now
        self.announced = False
        self.afterwards: list[Callable[[], object]] = []

    def lock(self, name: str) -> None:
        lock(self.connection(), name)

    def announce(self) -> None:
        """Raise the revision on commit. For operators' changes: all such commits queue on one row."""
        self.announced = True

    def finish(self) -> None:
        if self.announced:
            self.execute(update(RevisionRow).values(number=RevisionRow.number + 1))
        self.commit()


def revision(session: Session) -> int:
    return session.scalars(select(RevisionRow.number)).one()


def lock(connection: Connection, name: str) -> None:
    """Wait for other transactions that took this name. SQLite's writers already go one at a time."""
    if connection.dialect.name == "postgresql":
        # A holder whose machine has vanished would otherwise keep the lock until TCP gives up, hours later.
        bounded = func.set_config("idle_in_transaction_session_timeout", f"{LONGEST_IDLE_LOCK}s", True)
        connection.execute(select(bounded, func.pg_advisory_xact_lock(zlib.crc32(name.encode()))))


def connect(address: str) -> Engine:
    url = make_url(address)
    if url.get_backend_name() != "sqlite":
        url = url.set(drivername="postgresql+psycopg")
        return create_engine(
            url, pool_pre_ping=True, pool_size=10, hide_parameters=True, connect_args=_PATIENCE
        )
    engine = create_engine(
        url, pool_size=10, max_overflow=-1, hide_parameters=True, connect_args={"timeout": 60}
    )
    event.listen(engine, "connect", _configure_sqlite)
    event.listen(engine, "begin", _begin_sqlite)
    return engine


def _configure_sqlite(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None  # `_begin_sqlite` starts transactions, not the driver
    connection.executescript("PRAGMA synchronous=FULL; PRAGMA foreign_keys=ON")


def _begin_sqlite(connection: Connection) -> None:
    # A writer takes the lock before its first read, so that what it read still holds when it writes.
    writing = connection.get_execution_options().get("writing")
    connection.exec_driver_sql("BEGIN IMMEDIATE" if writing else "BEGIN")
