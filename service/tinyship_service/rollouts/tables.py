from enum import StrEnum
from typing import Any

from sqlalchemy import JSON, ForeignKey, Index
from sqlalchemy.orm import Mapped, mapped_column

from tinyship_service.database import Table
from tinyship_service.fleet.tables import CLUSTERED, sparse_index


class State(StrEnum):
    RUNNING = "running"
    PAUSED = "paused"
    HALTED = "halted"
    ROLLED_BACK = "rolled_back"
    SUPERSEDED = "superseded"
    COMPLETE = "complete"


UNFINISHED = (State.RUNNING, State.PAUSED, State.HALTED)


class Step(StrEnum):
    """How far one device has come in one rollout."""

    WAITING = "waiting"
    DOWNLOADING = "downloading"
    STAGED = "staged"
    DEFERRED = "deferred"
    ACTIVATING = "activating"
    CONFIRMED = "confirmed"
    FAILED = "failed"
    SILENT = "silent"  # since `activate`: a failure, until it reports
    STALLED = "stalled"  # its fetch keeps failing
    OFFLINE = "offline"
    SKIPPED = "skipped"  # it cannot take the release, or follows something else


UNDER_WAY = (Step.DOWNLOADING, Step.STAGED, Step.DEFERRED, Step.ACTIVATING)
FINAL = (Step.CONFIRMED, Step.FAILED)
FAILURES = (Step.FAILED, Step.SILENT)


class RolloutRow(Table):
    __tablename__ = "rollouts"

    id: Mapped[int] = mapped_column(primary_key=True)
    versions: Mapped[dict[str, str]]  # by model
    labels: Mapped[dict[str, str]]
    stages: Mapped[list[float]] = mapped_column(JSON)
    approvals: Mapped[list[float]] = mapped_column(JSON)
    soak: Mapped[int]
    guards: Mapped[list[str]]
    default_guards: Mapped[bool]
    windows: Mapped[list[str]]
    time_zone: Mapped[str]
    max_downloads: Mapped[int | None]
    roll_back: Mapped[bool]  # when it halts
    no_way_back: Mapped[str | None]  # why that cannot be
    created_by: Mapped[str]
    created_at: Mapped[float]

    state: Mapped[str]
    reason: Mapped[str | None]
    holds: Mapped[bool]  # paused or halted, or was so when it was superseded
    stage: Mapped[int]
    awaiting: Mapped[str | None]  # what an approval would allow
    approved: Mapped[bool]  # to leave the present stage
    changed_at: Mapped[float]

    counts: Mapped[dict[str, Any]]  # as of the coordinator's last look, for listings
    due_at: Mapped[float]

    @property
    def releases(self) -> list[str]:
        return [f"{model}@{version}" for model, version in self.versions.items()]


class CoverageRow(Table):
    """A profile that a rollout covers. Each has a canary of its own."""

    __tablename__ = "rollout_profiles"

    rollout: Mapped[int] = mapped_column(ForeignKey("rollouts.id"), primary_key=True)
    profile: Mapped[str] = mapped_column(ForeignKey("profiles.name"), primary_key=True)
    proven: Mapped[bool]


class AttemptRow(Table):
    """A device that checked in while a rollout admitted it. The key keeps it from counting twice."""

    __tablename__ = "attempts"
    __table_args__ = (
        Index(None, "rollout", "step", "profile", "stage", "ended_at"),
        sparse_index("attempts", "lease_until", "lease_until", "rollout", "profile"),
        CLUSTERED,
    )

    device: Mapped[str] = mapped_column(ForeignKey("devices.id"), primary_key=True)
    rollout: Mapped[int] = mapped_column(ForeignKey("rollouts.id"), primary_key=True)
    profile: Mapped[str] = mapped_column(primary_key=True)  # under new firmware it starts again
    stage: Mapped[int]
    step: Mapped[str]
    reason: Mapped[str | None]
    detail: Mapped[str | None]
    lease_until: Mapped[float | None]
    ended_at: Mapped[float | None]
    before: Mapped[dict[str, Any] | None]  # each model's last metrics on the release that this replaced


class PointRow(Table):
    """A rollout's figures over time. Points thin out with age, so a year takes a few hundred."""

    __tablename__ = "rollout_points"

    rollout: Mapped[int] = mapped_column(ForeignKey("rollouts.id"), primary_key=True)
    tick: Mapped[int] = mapped_column(primary_key=True)
    time: Mapped[float]
    running: Mapped[int]
    failed: Mapped[int]
    guards: Mapped[list[dict[str, Any]]] = mapped_column(JSON)
