"""What must exist before any process serves: schema, keys, the default profile and an admin token."""

import os
from pathlib import Path

from sqlalchemy import select

from tinyship_service import migrations
from tinyship_service.auth import tokens
from tinyship_service.auth.roles import Role
from tinyship_service.auth.tables import TokenRow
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
        if not tx.scalar(
            select(TokenRow.id).where(TokenRow.role == Role.ADMIN, tokens.valid(tx.now)).limit(1)
        ):
            taken = set(tx.scalars(select(TokenRow.name)))
            name = next(
                n for n in ("admin", *(f"admin-{i}" for i in range(2, len(taken) + 2))) if n not in taken
            )
            created = tokens.create(tx, tokens.NewToken(name=name, role=Role.ADMIN, expires_in=None))
            # Before the commit: a crash in between leaves no token that no one holds.
            with open(
                admin_token_file(server), "w", opener=lambda p, flags: os.open(p, flags, 0o600)
            ) as file:
                print(created.token, file=file, flush=True)
                os.fsync(file.fileno())
