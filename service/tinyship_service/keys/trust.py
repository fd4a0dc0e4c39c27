"""The trust documents in force, from the first to the newest."""

from functools import lru_cache
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session

from tinyship_protocol import verify
from tinyship_protocol.documents import Trust
from tinyship_protocol.log.roots import Chain, Roots
from tinyship_protocol.verify import Opened
from tinyship_service.errors import Unavailable
from tinyship_service.keys.roles import Role
from tinyship_service.keys.tables import TrustRow
from tinyship_service.server import Server

read = lru_cache(maxsize=64)(verify.read_trust)


def current(session: Session) -> Opened[Trust]:
    newest = session.scalar(select(TrustRow.signed).order_by(TrustRow.version.desc()).limit(1))
    if newest is None:
        raise Unavailable("This server has no keys yet. `tinyship serve` makes them at its first start.")
    return read(newest)


def signed(session: Session, version: int) -> bytes | None:
    return session.scalar(select(TrustRow.signed).where(TrustRow.version == version))


def version(session: Session, number: int) -> Opened[Trust]:
    return read(session.get_one(TrustRow, number).signed)


def by_fingerprint(session: Session, fingerprint: bytes) -> bytes | None:
    return session.scalar(select(TrustRow.signed).where(TrustRow.fingerprint == fingerprint))


def history(session: Session) -> list[bytes]:
    return list(session.scalars(select(TrustRow.signed).order_by(TrustRow.version)))


def anchor_file(server: Server) -> Path:
    return server.settings.keys / Role.LOG / "root.pub"


def anchored(server: Server, session: Session) -> Chain:
    """The chain, checked against a root file beside the log key, so that the database cannot add keys."""
    try:
        roots = anchor_file(server).read_bytes()
    except OSError as error:
        raise Unavailable(f"The coordinator needs a copy of root.pub beside its log key: {error}.") from None
    chain = Chain()
    chain.versions = list(_checked(tuple(history(session)), roots).versions)
    return chain


@lru_cache(maxsize=2)
def _checked(documents: tuple[bytes, ...], roots: bytes) -> Chain:
    chain = Chain(documents)
    chain.require(Roots.parse(roots))
    return chain
