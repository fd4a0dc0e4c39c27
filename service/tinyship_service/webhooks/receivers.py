"""Adding, listing and removing the addresses that are told."""

import base64
import secrets
from datetime import datetime
from typing import Annotated

import httpx2
from pydantic import Field, HttpUrl, UrlConstraints
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from tinyship_service.audit import search
from tinyship_service.audit.events import Event
from tinyship_service.audit.log import record
from tinyship_service.database import Transaction
from tinyship_service.errors import Conflict, Invalid, NotFound
from tinyship_service.server import Server
from tinyship_service.shapes import Ask, Name, View
from tinyship_service.webhooks import sending
from tinyship_service.webhooks.tables import DeliveryRow, WebhookRow

MAX_WEBHOOKS = 100


class NewWebhook(Ask):
    name: Name
    url: Annotated[HttpUrl, UrlConstraints(max_length=2000)]


class Webhook(View):
    name: str
    url: str
    created_by: str
    created_at: datetime
    waiting: int = Field(0, description="Messages in the outbox.")
    dropped: int = Field(description="Messages that were given up after every retry.")
    trouble: str | None = Field(description="Why the last attempt failed.")


class CreatedWebhook(Webhook):
    secret: str = Field(description="For the receiver to verify messages with, shown only this once.")


def add(server: Server, actor: str, new: NewWebhook) -> CreatedWebhook:
    try:
        url = httpx2.URL(str(new.url))
        sending.addresses(url, server.settings.private_webhooks)
    except (sending.Undeliverable, httpx2.InvalidURL) as cause:
        raise Invalid(str(cause)) from None
    with server.write(actor) as tx:
        tx.lock("webhooks")
        names = tx.scalars(select(WebhookRow.name)).all()
        if new.name in names:
            raise Conflict(f"There is a webhook named {new.name!r}. Remove it first, or choose another name.")
        if len(names) >= MAX_WEBHOOKS:
            raise Conflict(f"A server has at most {MAX_WEBHOOKS} webhooks. Remove one first.")
        row = WebhookRow(
            name=new.name,
            url=str(url),
            secret=secrets.token_bytes(32),
            created_by=actor,
            created_at=tx.now,
            log_size=search.size(tx),
            dropped=0,
        )
        tx.add(row)
        record(tx, Event.WEBHOOK_ADDED, name=new.name, host=url.host)
    secret = f"whsec_{base64.b64encode(row.secret).decode()}"
    return CreatedWebhook(**dict(Webhook.model_validate(row)), secret=secret)


def listing(session: Session) -> list[Webhook]:
    counts = select(DeliveryRow.webhook, func.count()).group_by(DeliveryRow.webhook)
    waiting = dict(session.execute(counts).all())
    return [
        Webhook.model_validate(row).model_copy(update={"waiting": waiting.get(row.name, 0)})
        for row in session.scalars(select(WebhookRow).order_by(WebhookRow.name))
    ]


def remove(tx: Transaction, name: str) -> Webhook:
    tx.lock("webhooks")
    row = tx.get(WebhookRow, name)
    if row is None:
        raise NotFound(f"There is no webhook named {name!r}. See `tinyship webhook list`.")
    tx.delete(row)
    record(tx, Event.WEBHOOK_REMOVED, name=name)
    return Webhook.model_validate(row)
