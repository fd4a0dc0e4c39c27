"""Making, checking and revoking tokens. Only a hash of each secret is stored."""

import hashlib
import secrets
from datetime import datetime

from pydantic import Field
from sqlalchemy import ColumnElement, and_, or_, select
from sqlalchemy.orm import Session

from tinyship_service.audit.events import Event
from tinyship_service.audit.log import record
from tinyship_service.auth.roles import Caller, Role
from tinyship_service.auth.tables import TokenRow
from tinyship_service.database import Transaction
from tinyship_service.errors import Conflict, NotFound, Unauthenticated
from tinyship_service.server import Server
from tinyship_service.shapes import Ask, Name, Seconds, View


class NewToken(Ask):
    name: Name
    role: Role
    expires_in: Seconds | None = Field(90 * 86400, description="Seconds; null for never.")


class Token(View):
    name: str
    role: Role
    created_by: str
    created_at: datetime
    expires_at: datetime | None
    revoked_at: datetime | None


class CreatedToken(Token):
    token: str = Field(description="The secret, shown only this once.")


def digest(secret: str) -> bytes:
    """Secrets are 256 random bits, so a plain hash is as good as a slow one."""
    return hashlib.sha256(secret.encode()).digest()


def valid(now: float) -> ColumnElement[bool]:
    return and_(TokenRow.revoked_at.is_(None), or_(TokenRow.expires_at.is_(None), TokenRow.expires_at > now))


def authenticate(server: Server, secret: str, address: str) -> Caller:
    with server.read() as session:
        row = session.scalar(
            select(TokenRow).where(TokenRow.secret_sha256 == digest(secret), valid(server.clock()))
        )
    if row is None:
        # Only failures are slowed: a neighbour behind the same address cannot lock a good token out.
        server.failed_logins.count(address)
        raise Unauthenticated(
            "The token is missing, wrong, expired or revoked. Use one from `tinyship token create`, "
            "or the one in admin.token in the server's data folder."
        )
    return Caller(row.id, row.name, Role(row.role))


def create(tx: Transaction, new: NewToken) -> CreatedToken:
    tx.lock("tokens")
    if tx.scalar(select(TokenRow.id).where(TokenRow.name == new.name)):
        raise Conflict(f"The name {new.name!r} is taken, and names are never reused. Choose another.")
    secret = "tsk_" + secrets.token_urlsafe(32)
    row = TokenRow(
        name=new.name,
        role=new.role,
        secret_sha256=digest(secret),
        created_by=tx.actor,
        created_at=tx.now,
        expires_at=None if new.expires_in is None else tx.now + new.expires_in,
    )
    tx.add(row)
    record(tx, Event.TOKEN_CREATED, name=new.name, role=new.role.value, expires_in=new.expires_in)
    return CreatedToken(**dict(Token.model_validate(row)), token=secret)


def listing(session: Session) -> list[Token]:
    return [Token.model_validate(row) for row in session.scalars(select(TokenRow).order_by(TokenRow.id))]


def revoke(tx: Transaction, name: str) -> Token:
    tx.lock("tokens")
    row = tx.scalar(select(TokenRow).where(TokenRow.name == name))
    if row is None:
        raise NotFound(f"There is no token named {name!r}. See `tinyship token list`.")
    if row.revoked_at is None:
        other_admins = select(TokenRow.id).where(
            TokenRow.role == Role.ADMIN, TokenRow.id != row.id, valid(tx.now)
        )
        if row.role == Role.ADMIN and not tx.scalar(other_admins.limit(1)):
            raise Conflict(
                "That is the last admin token. Create another first, so that you are not locked out."
            )
        row.revoked_at = tx.now
        record(tx, Event.TOKEN_REVOKED, name=name)
    return Token.model_validate(row)
