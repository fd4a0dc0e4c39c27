"""The first start makes four keys, trust version 1 and the log's first entry. Then the root key leaves."""

import secrets
import shlex
from collections.abc import Callable, Iterator
from pathlib import Path

from pydantic import SecretStr
from sqlalchemy import update

from tinyship_protocol import documents, verify
from tinyship_protocol.cose import key_id
from tinyship_protocol.documents import FORMAT, Trust
from tinyship_protocol.log.roots import Roots
from tinyship_service.audit.events import Event
from tinyship_service.audit.log import record
from tinyship_service.audit.sequencer import Appender, witness_file
from tinyship_service.database import Transaction
from tinyship_service.errors import Conflict, Unavailable
from tinyship_service.keys import files, keyring, rotation, trust
from tinyship_service.keys.roles import ONLINE, Role
from tinyship_service.keys.settings import KeySettings, WrongPin
from tinyship_service.keys.tables import KeyRow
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
    left = root_file(server)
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

    path = folder.path(Role.ROOT, root.public_key).resolve()
    tx.add(KeyRow(role=Role.ROOT, asked_by=tx.actor, public_key=root.public_key, path=str(path)))
    log = Appender(server, tx, first=True)
    log.chain.extend(signed)
    rotation.trust_changed(tx, log, signed)
    log.sign()
    return signed


def root_file(server: Server) -> Path | None:
    return next((server.settings.keys / Role.ROOT).glob("*.pem"), None)


def take_root(
    server: Server, actor: str, destination: Path, ask: Callable[[Path], SecretStr | None]
) -> bytes:
    """Move the root key to a file that its holder carries away. `ask` gives that file's passphrase."""
    source, settings = root_file(server), KeySettings()
    if source is None:
        raise Conflict(f"There is no root key in {server.settings.keys}. It was taken, or --data is wrong.")
    destination = destination.resolve()
    if any(destination.is_relative_to(own.resolve()) for own in (server.settings.data, server.settings.keys)):
        raise Conflict(f"{destination} is in the server's own folder. Write it to removable media.")
    if not destination.parent.is_dir():
        raise Conflict(f"There is no folder {destination.parent}. Is the drive mounted?")
    private = files.load(source, settings.key_passphrase)
    public_key = files.signer_of(private).public_key
    passphrase = ask(destination) or settings.key_passphrase
    if not destination.exists():
        files.write(destination, files.encode(private, passphrase))
    # Read back before the only other copy goes. This also lets an interrupted run be repeated.
    try:
        intact = files.signer_of(files.load(destination, passphrase)).public_key == public_key
    except Unavailable:
        intact = False
    if not intact:
        raise Conflict(
            f"{destination} exists, and is not this key under this passphrase. Choose another name."
        )
    with server.write(actor) as tx:
        tx.execute(update(KeyRow).filter_by(public_key=public_key).values(path=None))
        record(tx, Event.ROOT_TAKEN, key=key_id(public_key).hex())
    source.unlink()
    return public_key


def warnings(server: Server) -> Iterator[str]:
    """For `serve`. A missing key does not stop it, since only a running server can replace one."""
    if root_file(server):
        data = shlex.quote(str(server.settings.data))
        yield (
            "The root key is still on this server, so whoever breaks in here owns the fleet for good. "
            f"Take it off with `tinyship keys take-root FILE --data {data}`."
        )
    with server.read() as session:
        current = trust.current(session).document
    for role in ONLINE:
        try:
            keyring.signer(server, current, role)
        except WrongPin:
            raise  # each process that was started would use up another try
        except Unavailable as trouble:
            yield f"The {role} key cannot sign. {trouble}"
