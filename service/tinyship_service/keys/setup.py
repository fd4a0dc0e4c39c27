"""The first start: four keys, trust version 1, and the log's first entry."""

import secrets

from tinyship_protocol import documents, verify
from tinyship_protocol.documents import FORMAT, Trust
from tinyship_protocol.log.roots import Roots
from tinyship_service.audit.sequencer import Appender, witness_file
from tinyship_service.database import Transaction
from tinyship_service.errors import Conflict
from tinyship_service.keys import files, keyring, rotation, trust
from tinyship_service.keys.roles import ONLINE, Role
from tinyship_service.keys.settings import KeySettings
from tinyship_service.keys.tables import KeyRow, TrustRow
from tinyship_service.server import Server


def initialize(server: Server) -> None:
    """Safe to repeat, also after a crash midway. Once there is a trust document it reads no private key."""
    published = server.settings.data / "root.pub"
    with server.write("setup") as tx:
        tx.lock("keys")
        first = trust.signed(tx, 1)
        if first is None:
            if published.exists() or witness_file(server).exists():
                raise Conflict(
                    f"{server.settings.data} belongs to a fleet, but the database is empty. Check "
                    "TINYSHIP_DATABASE or restore a backup; to start a new fleet, use a new data folder."
                )
            first = _found_fleet(server, tx)
    if not published.exists():
        files.write(published, Roots.of(verify.read_trust(first)).pem(), mode=0o644)


def _found_fleet(server: Server, tx: Transaction) -> bytes:
    # The root is a file even where there is a token, so that it can be carried away. One that an
    # interrupted start left is used, since it would otherwise stay behind unnoticed.
    passphrase = KeySettings().key_passphrase
    folder = files.KeyFolder(server.settings.keys, passphrase)
    left = next((server.settings.keys / Role.ROOT).glob("*.pem"), None)
    root = files.signer_of(files.load(left, passphrase)) if left else folder.create(Role.ROOT)
    online = {role: keyring.create(server, role).public_key for role in ONLINE}
    document = Trust(
        format=FORMAT,
        fleet=secrets.token_bytes(16),
        version=1,
        root_keys=(root.public_key,),
        root_threshold=1,
        release_keys=(online[Role.RELEASE],),
        director_keys=(online[Role.DIRECTOR],),
        log_keys=(online[Role.LOG],),
        epoch=0,
    )
    signed = verify.pack_trust([documents.sign(document, root)])
    opened = verify.read_trust(signed)
    files.write(trust.anchor_file(server), Roots.of(opened).pem())

    tx.add(TrustRow(version=1, fingerprint=opened.id, signed=signed, created_at=tx.now))
    path = folder.path(Role.ROOT, root.public_key).resolve()
    tx.add(KeyRow(role=Role.ROOT, asked_by=tx.actor, public_key=root.public_key, path=str(path)))
    tx.add_all(KeyRow(role=role, asked_by=tx.actor, public_key=key) for role, key in online.items())
    log = Appender(server, tx, first=True)
    rotation.announce(log, signed, tx.actor)
    log.sign()
    tx.announce()
    return signed


def warnings(server: Server) -> list[str]:
    if not any((server.settings.keys / Role.ROOT).glob("*.pem")):
        return []
    return [
        "The root key is still on this server, so whoever breaks in here owns the fleet for good. "
        f"Take it off with `tinyship keys take-root FILE --data {server.settings.data}`."
    ]
