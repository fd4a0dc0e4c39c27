from sqlalchemy import Index, text
from sqlalchemy.orm import Mapped, mapped_column

from tinyship_service.database import Table

# The details that entries are found by.
SUBJECTS = ("model", "version", "profile", "release", "sha256", "device", "rollout")


class PendingRow(Table):
    """An entry that is committed and waits for its place in the tree."""

    __tablename__ = "log_pending"

    id: Mapped[int] = mapped_column(primary_key=True)
    entry: Mapped[bytes]


def _lookup(column: str) -> Index:
    # SQLite never uses a partial index whose condition always holds.
    present = text(f'"{column}" IS NOT NULL') if column in SUBJECTS else None
    return Index(
        f"ix_log_entries_{column}", column, "position", sqlite_where=present, postgresql_where=present
    )


class EntryRow(Table):
    __tablename__ = "log_entries"
    __table_args__ = tuple(map(_lookup, ("reached", "actor", "event", *SUBJECTS)))

    position: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    entry: Mapped[bytes]
    # The hashes of the complete subtrees that end with this leaf, from level 0 up: two, on average.
    hashes: Mapped[bytes]

    # The rest is copied from the entry to find it by. What is shown always comes from the entry itself.
    # `reached` is the latest time up to here. It never falls, so a time maps to a position.
    reached: Mapped[str]
    actor: Mapped[str]
    event: Mapped[str]
    model: Mapped[str | None]
    version: Mapped[str | None]
    profile: Mapped[str | None]
    release: Mapped[str | None]
    sha256: Mapped[str | None]
    device: Mapped[str | None]
    rollout: Mapped[str | None]


class CheckpointRow(Table):
    __tablename__ = "log_checkpoints"

    size: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    note: Mapped[str]
    trust_version: Mapped[int]
    signed_at: Mapped[float]
