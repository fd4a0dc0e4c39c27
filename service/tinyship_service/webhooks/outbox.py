"""The coordinator's part: from the audit log to the outbox, and from there to each receiver at least once."""

import asyncio
import hashlib
import json
import time
from collections.abc import Sequence

from sqlalchemy import select, update

from tinyship_service.audit import search
from tinyship_service.audit.events import Event
from tinyship_service.database import Transaction
from tinyship_service.server import COORDINATOR, Server
from tinyship_service.webhooks import sending
from tinyship_service.webhooks.tables import DeliveryRow, WebhookRow

EVENTS = [
    Event.RELEASE_VERDICT,
    Event.RELEASE_SIGNED,
    Event.RELEASE_REVOKED,
    *(event for event in Event if event.startswith("rollout.")),
]
RETRY_SECONDS = (5, 30, 300, 1800, 2 * 3600, 5 * 3600, 10 * 3600, 24 * 3600, 24 * 3600)
LEASE_SECONDS = 6 * sending.SECONDS  # after which another coordinator may send it
BATCH = 100

Claim = tuple[WebhookRow, Sequence[DeliveryRow]]


def step(server: Server) -> None:
    """One round. Each receiver goes at its own pace, so one that hangs costs the others one time-out."""
    if not _has_work(server):
        return
    with server.write(COORDINATOR) as tx:
        claims = _claim(tx)
    outcomes = asyncio.run(_send_all(server, claims))
    with server.write(COORDINATOR) as tx:
        tx.lock("webhooks")
        for (_, deliveries), troubles in zip(claims, outcomes, strict=True):
            for delivery, trouble in zip(deliveries, troubles, strict=False):
                _settle(tx, delivery, trouble)
            for untried in deliveries[len(troubles) :]:
                same = update(DeliveryRow).filter_by(webhook=untried.webhook, log_index=untried.log_index)
                tx.execute(same.values(due_at=tx.now))


def message(entry: search.Entry) -> str:
    data = {**entry.details, "actor": entry.actor, "log_index": entry.index}
    data.pop("document", None)
    if report := data.pop("report", None):
        data["findings"] = json.loads(report)["findings"]
    return json.dumps({"type": entry.event, "timestamp": entry.time, "data": data})


def _has_work(server: Server) -> bool:
    with server.read() as session:
        behind = select(WebhookRow.name).where(WebhookRow.log_size < search.size(session))
        due = select(DeliveryRow.webhook).where(DeliveryRow.due_at <= server.clock())
        return any(session.scalar(query.limit(1)) for query in (behind, due))


def _claim(tx: Transaction) -> list[Claim]:
    """Each receiver's oldest messages that are due. So one that is refused holds up none after it."""
    tx.lock("webhooks")
    size = search.size(tx)
    claims: list[Claim] = []
    for hook in tx.scalars(select(WebhookRow)).all():
        while news := search.after(tx, hook.log_size - 1, EVENTS):
            tx.add_all(
                DeliveryRow(webhook=hook.name, log_index=entry.index, body=message(entry), due_at=tx.now)
                for entry in news
            )
            hook.log_size = news[-1].index + 1
        hook.log_size = max(hook.log_size, size)
        due = select(DeliveryRow).filter_by(webhook=hook.name).where(DeliveryRow.due_at <= tx.now)
        deliveries = tx.scalars(due.order_by(DeliveryRow.log_index).limit(BATCH)).all()
        for delivery in deliveries:
            delivery.due_at = tx.now + LEASE_SECONDS
        claims.append((hook, deliveries))
    return claims


async def _send_all(server: Server, claims: list[Claim]) -> list[list[str | None]]:
    return await asyncio.gather(*(_send_in_order(server, *claim) for claim in claims))


async def _send_in_order(
    server: Server, hook: WebhookRow, deliveries: Sequence[DeliveryRow]
) -> list[str | None]:
    """The trouble with each that was tried, up to the first failure or the end of the round."""
    troubles: list[str | None] = []
    deadline = time.monotonic() + sending.SECONDS
    for delivery in deliveries:
        body = delivery.body.encode()
        # Not the log index, which a restore from backup hands out again.
        message_id = f"msg_{hashlib.sha256(body).hexdigest()[:32]}"
        headers = sending.signed_headers(hook.secret, message_id, server.clock(), body)
        try:
            await sending.post(hook.url, headers, body, server.settings.private_webhooks)
        except sending.Undeliverable as cause:
            return [*troubles, str(cause)]
        troubles.append(None)
        if time.monotonic() > deadline:
            break
    return troubles


def _settle(tx: Transaction, sent: DeliveryRow, trouble: str | None) -> None:
    delivery = tx.get(DeliveryRow, (sent.webhook, sent.log_index))
    if delivery is None:  # its webhook was removed meanwhile
        return
    hook = tx.get_one(WebhookRow, sent.webhook)
    hook.trouble = trouble
    if trouble and delivery.attempts < len(RETRY_SECONDS):
        delivery.due_at = tx.now + RETRY_SECONDS[delivery.attempts]
        delivery.attempts += 1
    else:
        hook.dropped += bool(trouble)
        tx.delete(delivery)
