"""A signed trust document comes in through the API, and the coordinator puts it in force or refuses it."""

from pydantic import Base64Bytes, Field
from sqlalchemy import select
from sqlalchemy.orm import Session

from tinyship_protocol.log.roots import Chain
from tinyship_service.audit.events import Event
from tinyship_service.audit.log import record
from tinyship_service.database import Transaction
from tinyship_service.errors import Conflict, NotFound, ServiceError
from tinyship_service.keys import rotation, trust
from tinyship_service.keys.roles import Role
from tinyship_service.keys.tables import ImportRow
from tinyship_service.server import Server
from tinyship_service.shapes import Ask, RowId, View


class NewTrust(Ask):
    document: Base64Bytes = Field(description="The CBOR array of the roots' signatures, in base64.")
    distrust_from: RowId | None = Field(
        None, description="Revoke the releases that were first signed at or after this log entry."
    )


class TrustImport(View):
    id: int
    done: bool
    trouble: str | None
    signed_again: list[str]
    revoked: list[str]


def ask(server: Server, actor: str, new: NewTrust) -> TrustImport:
    with server.write(actor) as tx:
        tx.lock("keys")
        same = select(ImportRow).filter_by(signed=new.document, distrust_from=new.distrust_from, trouble=None)
        history = trust.history(tx)
        if (row := tx.scalar(same.limit(1))) and (not row.done or row.signed in history):
            return TrustImport.model_validate(row)  # asked again, after an answer was lost
        row = ImportRow(signed=new.document, asked_by=actor, distrust_from=new.distrust_from)
        try:
            rotation.admit(server, Chain(history), new.document, [Role.DIRECTOR])
        except Conflict as refusal:
            _refuse(tx, row, refusal)
        else:
            tx.add(row)
            tx.flush()
            return TrustImport.model_validate(row)
    raise Conflict(row.trouble)


def show(session: Session, import_id: int) -> TrustImport:
    if row := session.get(ImportRow, import_id):
        return TrustImport.model_validate(row)
    raise NotFound(f"There is no import {import_id}.")


def decide_asked(server: Server) -> None:
    with server.read() as session:
        asked = session.scalar(select(ImportRow).filter_by(decided_at=None).order_by(ImportRow.id).limit(1))
    if asked is None:
        return
    try:
        with server.write(asked.asked_by) as tx:
            if row := _claim(tx, asked.id):
                rotation.put_in_force(server, tx, row)
    except ServiceError as refusal:
        with server.write(asked.asked_by) as tx:
            if row := _claim(tx, asked.id):
                _refuse(tx, row, refusal)


def _claim(tx: Transaction, import_id: int) -> ImportRow | None:
    """The import, unless another coordinator has decided it."""
    tx.lock("keys")
    if (row := tx.get_one(ImportRow, import_id)).done:
        return None
    row.decided_at = tx.now
    return row


def _refuse(tx: Transaction, row: ImportRow, why: ServiceError) -> None:
    row.trouble = str(why)
    record(tx, Event.TRUST_REFUSED, reason=row.trouble)
