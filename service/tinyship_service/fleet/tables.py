from enum import StrEnum
from typing import Any

from sqlalchemy import ForeignKey, Index, text
from sqlalchemy.orm import Mapped, mapped_column

from tinyship_service.database import Table

CLUSTERED = {"sqlite_with_rowid": False}  # one lookup for a row, not two


def sparse_index(table: str, column: str, *keys: str) -> Index:
    """An index of the few rows in which a column is set."""
    present = text(f"{column} IS NOT NULL")
    return Index(f"ix_{table}_{column}", *keys, sqlite_where=present, postgresql_where=present)


class Presence(StrEnum):
    ONLINE = "online"
    SILENT = "silent"
    RETIRED = "retired"


class EnrolmentTokenRow(Table):
    __tablename__ = "enrolment_tokens"

    id: Mapped[int] = mapped_column(primary_key=True)
    secret_sha256: Mapped[bytes] = mapped_column(unique=True)
    trust_fingerprint: Mapped[bytes]
    profile: Mapped[str] = mapped_column(ForeignKey("profiles.name"))
    labels: Mapped[dict[str, str]]
    device: Mapped[str | None]
    uses: Mapped[int | None]
    used: Mapped[int]
    created_by: Mapped[str]
    created_at: Mapped[float]
    expires_at: Mapped[float | None]
    revoked_at: Mapped[float | None]


class DeviceRow(Table):
    __tablename__ = "devices"
    __table_args__ = (
        Index(None, "presence", "id"),
        Index(None, "profile", "id"),
        sparse_index("devices", "held", "id"),
        CLUSTERED,
    )

    id: Mapped[str] = mapped_column(primary_key=True)
    credential_sha256: Mapped[bytes] = mapped_column(unique=True)
    token_id: Mapped[int] = mapped_column(ForeignKey("enrolment_tokens.id"))
    enrolled_at: Mapped[float]
    profile: Mapped[str] = mapped_column(ForeignKey("profiles.name"))
    claims: Mapped[str | None]  # a profile that it declares, and that does not replace its own
    lot: Mapped[int]  # a hash of the id, which places it in each rollout's stages
    presence: Mapped[str]
    held: Mapped[str | None]  # why it gets no orders until an operator releases it

    seen_at: Mapped[float]  # in no index, since every check-in writes it
    trust_version: Mapped[int | None]
    encodings: Mapped[int]  # a bit for each
    report_digest: Mapped[bytes | None]  # of the state that the slots were last brought up to

    # How a process learns that its copy is stale: of changes by an operator at once, through `revision`,
    # and of those by the device's own check-ins elsewhere when it next records the device as seen.
    revision: Mapped[int] = mapped_column(index=True)
    changes: Mapped[int]


class LabelRow(Table):
    __tablename__ = "labels"
    __table_args__ = (Index(None, "key", "value", "device"), CLUSTERED)

    device: Mapped[str] = mapped_column(ForeignKey("devices.id"), primary_key=True)
    key: Mapped[str] = mapped_column(primary_key=True)
    value: Mapped[str]


class SlotRow(Table):
    """One model on one device. `running`, `previous`, `factory`, `spare` and `ordered` are releases."""

    __tablename__ = "slots"
    __table_args__ = (
        Index(None, "running", "device"),
        Index(None, "running", "lot"),
        sparse_index("slots", "update_state", "update_state", "device"),
        sparse_index("slots", "pin", "device"),
        CLUSTERED,
    )

    device: Mapped[str] = mapped_column(ForeignKey("devices.id"), primary_key=True)
    model: Mapped[str] = mapped_column(primary_key=True)
    lot: Mapped[int]  # the device's, so that an index gives a fair sample of those that run a release
    pin: Mapped[str | None]  # a version, which outlasts a change of profile

    running: Mapped[int | None] = mapped_column(ForeignKey("releases.id"))
    running_document: Mapped[bytes | None]  # also of a release that this server does not know
    previous: Mapped[int | None]
    factory: Mapped[int | None]
    spare: Mapped[int | None]
    active_bank: Mapped[int | None]
    active_state: Mapped[int | None]
    spare_bank: Mapped[int | None]
    spare_state: Mapped[int | None]
    floor_epoch: Mapped[int] = mapped_column(default=0)
    floor_security_version: Mapped[int] = mapped_column(default=0)
    fault: Mapped[int] = mapped_column(default=0)
    metrics: Mapped[dict[str, Any] | None]  # of `running`: each name's count and scaled total

    # The last order, and what the device has said of it.
    order_id: Mapped[bytes | None]
    ordered: Mapped[int | None]
    source: Mapped[str | None]
    rollout: Mapped[int | None]
    update_state: Mapped[str | None]
    phase: Mapped[int | None]
    failure: Mapped[int] = mapped_column(default=0)
    detail: Mapped[str] = mapped_column(default="")
    failed_fetches: Mapped[int] = mapped_column(default=0)
    failed: Mapped[str] = mapped_column(default="")  # the orders not to give again, separated by commas


class UpdateState(StrEnum):
    """Of a slot's last order. None once it is confirmed or withdrawn."""

    UPDATING = "updating"
    FAILED = "failed"


class OrderRow(Table):
    """Every order that was given, so that one from beyond a restored backup is known for what it is."""

    __tablename__ = "orders"
    __table_args__ = (CLUSTERED,)

    device: Mapped[str] = mapped_column(ForeignKey("devices.id"), primary_key=True)
    id: Mapped[bytes] = mapped_column(primary_key=True)


class ServingRow(Table):
    """The present stretch of time in which some API process has been answering devices."""

    __tablename__ = "serving"

    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    since: Mapped[float]
    until: Mapped[float]
    swept_at: Mapped[float]
