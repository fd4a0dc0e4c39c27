"""This process's private keys, wherever they are kept."""

from typing import Protocol

from tinyship_protocol.cose import Signer, key_id
from tinyship_protocol.documents import Trust
from tinyship_service.errors import Unavailable
from tinyship_service.keys.files import KeyFolder
from tinyship_service.keys.roles import Role
from tinyship_service.keys.settings import KeySettings
from tinyship_service.server import Server


class KeyStore(Protocol):
    def create(self, role: Role) -> Signer: ...

    def find(self, role: Role, public_key: bytes) -> Signer | None: ...


def stores(server: Server) -> list[KeyStore]:
    """New keys go to the first. Older ones may be in either, so a rotation moves a role into a token."""
    settings = KeySettings()
    return [KeyFolder(server.settings.keys, settings.key_passphrase)]


def create(server: Server, role: Role) -> Signer:
    try:
        return stores(server)[0].create(role)
    except OSError as error:
        raise Unavailable(f"Cannot store a new {role} key: {error}. Make that folder writable.") from None


def signer(server: Server, trust: Trust, role: Role | str) -> Signer:
    """A key that `trust` gives this role. No other is ever used, so devices can always verify it."""
    role = Role(role)
    for store in stores(server):
        for public_key in role.keys(trust):
            if found := store.find(role, public_key):
                return found
    named = " or ".join(key_id(public_key).hex() for public_key in role.keys(trust))
    raise Unavailable(
        f"This process does not hold the {role} key {named}. Put it in {server.settings.keys / role}, "
        f"or replace it with `tinyship keys rotate {role}`."
    )
