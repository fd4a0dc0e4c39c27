from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from tinyship_service.database import Table


class WebhookRow(Table):
    __tablename__ = "webhooks"

    name: Mapped[str] = mapped_column(primary_key=True)
    url: Mapped[str]
    secret: Mapped[bytes]  # shared with the receiver; it signs nothing that a device or an auditor trusts
    created_by: Mapped[str]
    created_at: Mapped[float]
    # How many entries of the audit log have been looked through for it. So no event can be missed.
    log_size: Mapped[int]
    trouble: Mapped[str | None]
    dropped: Mapped[int] = mapped_column(default=0)


class DeliveryRow(Table):
    """The outbox: a message that its receiver has not yet taken."""

    __tablename__ = "webhook_deliveries"

    webhook: Mapped[str] = mapped_column(ForeignKey("webhooks.name", ondelete="CASCADE"), primary_key=True)
    log_index: Mapped[int] = mapped_column(primary_key=True)
    body: Mapped[str]
    attempts: Mapped[int] = mapped_column(default=0)
    due_at: Mapped[float]
