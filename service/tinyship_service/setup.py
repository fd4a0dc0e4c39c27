"""What must exist before any process serves: schema, keys, the default profile and an admin token."""

from pathlib import Path

from sqlalchemy import Select, select

from tinyship_service import migrations
from tinyship_service.auth import tokens
from tinyship_service.auth.roles import Role
from tinyship_service.auth.tables import TokenRow
from tinyship_service.database import Transaction
from tinyship_service.keys import files
from tinyship_service.keys.setup import initialize
from tinyship_service.releases import profiles
from tinyship_service.server import Server


def admin_token_file(server: Server) -> Path:
    return server.settings.data / "admin.token"


def prepare(server: Server) -> None:
    """Safe to repeat, and to run from several processes at once."""
    server.settings.data.mkdir(mode=0o700, parents=True, exist_ok=True)
    migrations.upgrade(server.engine)
    initialize(server)
    with server.write("setup") as tx:
        profiles.ensure_default(tx)
    with server.write("setup") as tx:
        tx.lock("tokens")
        # With no usable admin token, whoever can start the server gets a new one.
        if not tx.scalar(_admins(tx).limit(1)):
            _issue_admin_token(server, tx)


def renew_admin_token(server: Server) -> bool:
    """Make admin.token a token that works, and say whether that took a new one."""
    file = admin_token_file(server)
    secret = file.read_text(errors="replace").strip() if file.exists() else ""
    with server.write("setup") as tx:
        tx.lock("tokens")
        if stale := not tx.scalar(_admins(tx).filter_by(secret_sha256=tokens.digest(secret))):
            _issue_admin_token(server, tx)
    return stale


def _admins(tx: Transaction) -> Select[int]:
    return select(TokenRow.id).where(TokenRow.role == Role.ADMIN, tokens.valid(tx.now))


def _issue_admin_token(server: Server, tx: Transaction) -> None:
    taken = set(tx.scalars(select(TokenRow.name)))
    name = next(n for n in ("admin", *(f"admin-{i}" for i in range(2, len(taken) + 2))) if n not in taken)
    created = tokens.create(tx, tokens.NewToken(name=name, role=Role.ADMIN, expires_in=None))
    # Before the commit: a crash in between leaves no token that no one holds.
    files.write(admin_token_file(server), f"{created.token}\n".encode())
