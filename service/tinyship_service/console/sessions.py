"""Sessions and sign-in links. Each is a row that points at a token, so every API process knows it, and it
ends with that token. The browser never keeps the token itself."""

import secrets
from datetime import UTC, datetime

from pydantic import Field
from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from tinyship_service.auth import tokens
from tinyship_service.auth.roles import Caller, Role
from tinyship_service.auth.tables import TokenRow
from tinyship_service.console.tables import PassRow
from tinyship_service.database import Transaction
from tinyship_service.errors import Unauthenticated
from tinyship_service.server import Server
from tinyship_service.shapes import View

SESSION, LINK = "session", "link"
LIFETIMES = {SESSION: 12 * 3600, LINK: 15 * 60}


class Link(View):
    path: str = Field(description="Open this on the server's address. It signs one browser in, once.")
    expires_at: datetime


def new_secret() -> str:
    return secrets.token_urlsafe(32)


def begin(tx: Transaction, caller: Caller, kind: str = SESSION) -> str:
    tx.execute(delete(PassRow).where(PassRow.expires_at <= tx.now))
    secret, expiry = new_secret(), tx.now + LIFETIMES[kind]
    tx.add(
        PassRow(secret_sha256=tokens.digest(secret), kind=kind, token_id=caller.token_id, expires_at=expiry)
    )
    return secret


def end(tx: Transaction, secret: str) -> bool:
    """Whether this call ended it: of two that race, only one does."""
    ended = delete(PassRow).filter_by(secret_sha256=tokens.digest(secret)).returning(PassRow.kind)
    return tx.scalar(ended) is not None


def holder(session: Session, secret: str, now: float, kind: str = SESSION) -> Caller | None:
    token = session.scalar(
        select(TokenRow)
        .join(PassRow)
        .where(PassRow.secret_sha256 == tokens.digest(secret), PassRow.kind == kind)
        .where(PassRow.expires_at > now, tokens.valid(now))
    )
    return Caller(token.id, token.name, Role(token.role)) if token else None


def link(tx: Transaction, caller: Caller) -> Link:
    expiry = datetime.fromtimestamp(tx.now + LIFETIMES[LINK], UTC)
    return Link(path=f"/sign-in/{begin(tx, caller, LINK)}", expires_at=expiry)


def redeem(server: Server, code: str, address: str) -> Caller:
    with server.read() as session:
        caller = holder(session, code, server.clock(), LINK)
    if caller:
        with server.write(caller.actor) as tx:
            if end(tx, code):
                return caller
    server.failed_logins.count(address)
    raise Unauthenticated("That link has been used or has expired. Sign in with a token, or make a new link.")
