"""A new online key is made by the process that will sign with it, so no private key ever travels."""

import logging
from typing import Literal

from pydantic import Field
from sqlalchemy import select
from sqlalchemy.orm import Session

from tinyship_protocol.cose import key_id
from tinyship_service.audit.events import Event
from tinyship_service.audit.log import record
from tinyship_service.database import Transaction
from tinyship_service.errors import NotFound, ServiceError
from tinyship_service.keys import keyring, trust, vouching
from tinyship_service.keys.roles import COORDINATORS, Role
from tinyship_service.keys.tables import KeyRow
from tinyship_service.server import COORDINATOR, Server
from tinyship_service.shapes import Ask, View

logger = logging.getLogger(__name__)


class NewKey(Ask):
    role: Literal["release", "director", "log"]


class KeyRequest(View):
    id: int
    role: Role
    done: bool
    trouble: str | None
    public_key: str | None = Field(description="In hex.")
    voucher: str | None = Field(description="The log key's word that the coordinator made it, in hex.")


def ask(server: Server, tx: Transaction, role: Role) -> KeyRequest:
    """In the API, which holds the director key. The coordinator makes the other two."""
    row = KeyRow(role=role, asked_by=tx.actor)
    if role is Role.DIRECTOR:
        _make(server, tx, row)
    tx.add(row)
    tx.flush()
    return _view(row)


def show(session: Session, request_id: int) -> KeyRequest:
    if row := session.get(KeyRow, request_id):
        return _view(row)
    raise NotFound(f"There is no key request {request_id}.")


def make_asked(server: Server) -> None:
    asked = select(KeyRow).filter_by(public_key=None, trouble=None).where(KeyRow.role.in_(COORDINATORS))
    with server.read() as session:
        if session.scalar(asked.limit(1)) is None:
            return
    with server.write(COORDINATOR) as tx:
        tx.lock("keys")
        for row in tx.scalars(asked).all():
            try:
                _make(server, tx, row)
            except ServiceError as error:
                row.trouble = str(error)


def _make(server: Server, tx: Transaction, row: KeyRow) -> None:
    role, current = Role(row.role), trust.current(tx).document
    witness = keyring.find(server, current, Role.LOG) if role in COORDINATORS else None
    row.public_key = keyring.create(server, role).public_key
    row.voucher = vouching.vouch(witness, row.public_key) if witness else None
    made = key_id(row.public_key).hex()
    record(tx, Event.KEY_CREATED, role=role, key=made, asked_by=row.asked_by)
    logger.info("Made the %s key %s for %s", role, made, row.asked_by)


def _view(row: KeyRow) -> KeyRequest:
    return KeyRequest(
        id=row.id,
        role=Role(row.role),
        done=bool(row.public_key or row.trouble),
        trouble=row.trouble,
        public_key=row.public_key.hex() if row.public_key else None,
        voucher=row.voucher.hex() if row.voucher else None,
    )
