from enum import StrEnum
from typing import Any

from sqlalchemy import ForeignKey, Index, text
from sqlalchemy.orm import Mapped, mapped_column

from tinyship_service.database import Table


class Status(StrEnum):
    CHECKING = "checking"
    SIGNED = "signed"
    REJECTED = "rejected"
    REVOKED = "revoked"


class ProfileRow(Table):
    __tablename__ = "profiles"

    name: Mapped[str] = mapped_column(primary_key=True)
    content: Mapped[dict[str, Any]]
    updated_by: Mapped[str]
    updated_at: Mapped[float]


class EvaluationRow(Table):
    __tablename__ = "evaluations"

    model: Mapped[str] = mapped_column(primary_key=True)
    sha256: Mapped[str]
    min_accuracy: Mapped[float | None]
    max_error: Mapped[float | None]
    max_drop: Mapped[float | None]


class ReleaseRow(Table):
    __tablename__ = "releases"
    __table_args__ = (
        # A rejected upload does not use up its version.
        Index(
            "uq_releases_version",
            *("model", "version", "profile"),
            unique=True,
            sqlite_where=text("status != 'rejected'"),
            postgresql_where=text("status != 'rejected'"),
        ),
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    model: Mapped[str] = mapped_column(index=True)
    version: Mapped[str]
    profile: Mapped[str] = mapped_column(ForeignKey("profiles.name"))
    sha256: Mapped[str] = mapped_column(index=True)
    size: Mapped[int]
    status: Mapped[str]
    epoch: Mapped[int] = mapped_column(default=0)
    security_version: Mapped[int]
    meta: Mapped[dict[str, str]]
    uploaded_by: Mapped[str]
    uploaded_at: Mapped[float]
    decided_at: Mapped[float | None]
    # The exact bytes of the gate's JSON report, whose hash the signed release names.
    report: Mapped[bytes] = mapped_column(deferred=True)
    # Custom operators that no worker can run. Signing then waits for an admin's approval.
    unrunnable: Mapped[list[str]] = mapped_column(default=list)
    approved_by: Mapped[str | None]
    # Why a release that was signed no longer fits its profile, or why one was revoked.
    unfit: Mapped[str | None]
    revoked_because: Mapped[str | None]

    # Set together with the status `signed`, in the transaction that also sequences the log entry.
    document_id: Mapped[bytes | None] = mapped_column(unique=True)
    document: Mapped[bytes | None]
    key_id: Mapped[str | None]
    model_signature: Mapped[bytes | None] = mapped_column(deferred=True)
    log_index: Mapped[int | None]

    @property
    def label(self) -> str:
        return f"{self.model}@{self.version}"

    @property
    def offered(self) -> bool:
        return self.status == Status.SIGNED and self.unfit is None


class TransferRow(Table):
    """A smaller way to send a model: a patch from `base_sha256`, or with an empty base, compressed."""

    __tablename__ = "transfers"

    model_sha256: Mapped[str] = mapped_column(primary_key=True)
    base_sha256: Mapped[str] = mapped_column(primary_key=True)
    # Empty until a worker has built the patch, applied it and checked the result.
    sha256: Mapped[str | None]
    size: Mapped[int | None]
    related: Mapped[bool | None]


class JobRow(Table):
    """Work that is owed. The broker only carries it, so losing a message loses nothing."""

    __tablename__ = "jobs"

    id: Mapped[str] = mapped_column(primary_key=True)
    release_id: Mapped[int | None] = mapped_column(ForeignKey("releases.id"), unique=True)  # for a smoke test
    runtime: Mapped[str | None]
    content: Mapped[dict[str, Any]]
    attempts: Mapped[int]
    sent_at: Mapped[float]
    due_at: Mapped[float]  # when to send it again, unless a worker says by then that it holds it
    trouble: Mapped[str | None]


class WorkerRow(Table):
    __tablename__ = "workers"

    name: Mapped[str] = mapped_column(primary_key=True)
    runtimes: Mapped[list[str]]
    seen_at: Mapped[float]
