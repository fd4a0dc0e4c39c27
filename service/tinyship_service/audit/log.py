"""Putting a change on the record."""

from collections.abc import Iterable, Mapping
from typing import Any

from sqlalchemy import insert

from tinyship_protocol.log import entries
from tinyship_service.audit.events import Event
from tinyship_service.audit.tables import PendingRow
from tinyship_service.database import Transaction


def record(tx: Transaction, event: Event, /, **details: Any) -> None:
    """The entry commits with the change or not at all. It costs one plain insert and takes no lock."""
    tx.add(PendingRow(entry=entries.encode(tx.now, tx.actor, event, details)))


def record_each(tx: Transaction, event: Event, details: Iterable[Mapping[str, Any]]) -> None:
    """The same for many entries, in one statement."""
    if rows := [{"entry": entries.encode(tx.now, tx.actor, event, each)} for each in details]:
        tx.flush()  # earlier entries stay earlier
        tx.connection().execute(insert(PendingRow), rows)
