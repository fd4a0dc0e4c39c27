"""This process's private keys, wherever they are kept."""

import os
from functools import lru_cache

from tinyship_protocol.cose import Signer, key_id
from tinyship_protocol.documents import Trust
from tinyship_service.errors import Unavailable
from tinyship_service.keys.files import KeyFolder
from tinyship_service.keys.roles import Role
from tinyship_service.keys.settings import KeySettings, KeyStore
from tinyship_service.server import Server


@lru_cache(maxsize=1)
def _settings(environment: object) -> KeySettings:
    """Parsed again only when the environment changes, since that takes longer than a signature."""
    return KeySettings()


def _stores(server: Server) -> list[KeyStore]:
    """New keys go to the last. Older ones may be in either, so a rotation moves a role into a token."""
    settings = _settings(frozenset(os.environ.items()))
    folder, token = KeyFolder(server.settings.keys, settings.key_passphrase), settings.token()
    return [folder, token] if token else [folder]


def create(server: Server, role: Role) -> Signer:
    try:
        return _stores(server)[-1].create(role)
    except OSError as error:
        raise Unavailable(f"Cannot store a new {role} key: {error}. Make that folder writable.") from None


def find(server: Server, trust: Trust, role: Role) -> Signer | None:
    """A key that `trust` gives this role. No other is ever used, so devices can always verify it."""
    held = (store.find(role, public_key) for store in _stores(server) for public_key in role.keys(trust))
    return next(filter(None, held), None)


def signer(server: Server, trust: Trust, role: Role | str) -> Signer:
    role = Role(role)
    if found := find(server, trust, role):
        return found
    named = " or ".join(key_id(public_key).hex() for public_key in role.keys(trust))
    raise Unavailable(
        f"This process does not hold the {role} key {named}. Put it in {server.settings.keys / role}, "
        f"or replace it with `tinyship keys rotate {role}`."
    )
