"""The coordinator's part: from the audit log to the outbox, and from there to each receiver at least once."""

import asyncio
import hashlib
import json

from sqlalchemy import select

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


def step(server: Server) -> None:
    while _has_work(server):
        with server.write(COORDINATOR) as tx:
            claimed = _claim(tx)
        troubles = asyncio.run(_send_all(server, claimed))
        with server.write(COORDINATOR) as tx:
            tx.lock("webhooks")
            for (_, delivery), trouble in zip(claimed, troubles, strict=True):
                _settle(tx, delivery, trouble)
        if all(troubles):
            return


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


def _claim(tx: Transaction) -> list[tuple[WebhookRow, DeliveryRow]]:
    """Each receiver's oldest message that is due. So one that is refused holds up none after it."""
    tx.lock("webhooks")
    size = search.size(tx)
    claimed = []
    for hook in tx.scalars(select(WebhookRow)).all():
        while news := search.after(tx, hook.log_size - 1, EVENTS):
            tx.add_all(
                DeliveryRow(webhook=hook.name, log_index=entry.index, body=message(entry), due_at=tx.now)
                for entry in news
            )
            hook.log_size = news[-1].index + 1
        hook.log_size = max(hook.log_size, size)
        due = select(DeliveryRow).filter_by(webhook=hook.name).where(DeliveryRow.due_at <= tx.now)
        if delivery := tx.scalar(due.order_by(DeliveryRow.log_index).limit(1)):
            delivery.due_at = tx.now + LEASE_SECONDS
            claimed.append((hook, delivery))
    return claimed


async def _send_all(server: Server, claimed: list[tuple[WebhookRow, DeliveryRow]]) -> list[str | None]:
    async def trouble(hook: WebhookRow, delivery: DeliveryRow) -> str | None:
        body = delivery.body.encode()
        # Not the log index, which a restore from backup hands out again.
        message_id = f"msg_{hashlib.sha256(body).hexdigest()[:32]}"
        headers = sending.signed_headers(hook.secret, message_id, server.clock(), body)
        try:
            await sending.post(hook.url, headers, body, server.settings.private_webhooks)
        except sending.Undeliverable as cause:
            return str(cause)
        return None

    return await asyncio.gather(*(trouble(*pair) for pair in claimed))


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
