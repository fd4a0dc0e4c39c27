"""Putting a trust document in force, in the coordinator.

The document, its log entry, the releases' new signatures and a checkpoint under the new log key are one
transaction: no device ever sees a trust version whose keys do not sign what it is offered.
"""

import json
from base64 import b64decode
from collections.abc import Iterable
from pathlib import Path

from sqlalchemy import select

from tinyship_protocol import cbor, cose, verify
from tinyship_protocol.cose import key_id
from tinyship_protocol.documents import Trust
from tinyship_protocol.failures import ProtocolError
from tinyship_protocol.log import LogError, signatures
from tinyship_protocol.log.checkpoint import to_base64
from tinyship_protocol.log.roots import Chain
from tinyship_service.audit import proofs
from tinyship_service.audit.events import Event
from tinyship_service.audit.sequencer import Appender
from tinyship_service.database import Transaction
from tinyship_service.errors import Conflict, ServiceError
from tinyship_service.keys import files, keyring, proposal, sealing, trust
from tinyship_service.keys.roles import COORDINATORS, Role
from tinyship_service.keys.tables import ImportRow, TrustRow
from tinyship_service.releases import verdicts
from tinyship_service.releases.tables import ReleaseRow, Status
from tinyship_service.server import COORDINATOR, Server


def admit(server: Server, chain: Chain, signed: bytes, roles: Iterable[Role]) -> None:
    """Refuse a document that would lock devices out. Each process answers for the `roles` that it holds."""
    try:
        new = cbor.decode(Trust, cose.parse(Trust.CONTENT_TYPE, verify.unpack_trust(signed)[0]).payload)
        proposal.require_safe(chain, new)
        verify.next_trust(chain.newest, signed)
    except ProtocolError as error:
        raise Conflict(f"Devices would refuse that trust document: {error}.") from None
    for role in roles:
        if role.keys(new) != role.keys(chain.newest) and not keyring.find(server, new, role):
            raise Conflict(
                f"That trust document would lock devices out: the server holds no {role} key that it names. "
                f"Start again with `tinyship keys rotate {role}`."
            )


def put_in_force(server: Server, tx: Transaction, asked: ImportRow) -> None:
    tx.lock("keys")
    tx.lock("releases")
    log = Appender(server, tx)
    old = log.chain.newest
    admit(server, log.chain, asked.signed, COORDINATORS)
    log.chain.extend(asked.signed)
    releases = tx.scalars(select(ReleaseRow).filter_by(status=Status.SIGNED).order_by(ReleaseRow.id)).all()
    objections = {row.id: _objection(tx, old, row, asked.distrust_from) for row in releases}
    trust_changed(tx, log, asked.signed)

    keys = {key_id(key).hex() for key in log.chain.newest.release_keys}
    again, revoked = [], []
    for row in releases:
        name = f"{row.label} for profile {row.profile}"
        if objection := objections[row.id]:
            verdicts.revoke(tx, row.id, objection)
            revoked.append(name)
        elif row.document and row.key_id not in keys:
            payload = verify.read_release(row.document).payload
            sealing.sign(server, log, row, payload, Event.RELEASE_SIGNED_AGAIN)
            again.append(name)
    asked.signed_again, asked.revoked = again, revoked
    log.sign()
    copy = json.dumps({"document": to_base64(asked.signed), "distrust_from": asked.distrust_from})
    tx.afterwards.insert(0, lambda: files.write(_copy_file(server, old.version + 1), copy.encode()))


def trust_changed(tx: Transaction, log: Appender, signed: bytes) -> None:
    """Store and log the newest version of the log's chain."""
    opened = log.chain.versions[-1]
    tx.add(TrustRow(version=opened.document.version, fingerprint=opened.id, signed=signed, created_at=tx.now))
    log.append(Event.TRUST_CHANGED, **signatures.describe_trust(opened.document), document=to_base64(signed))
    tx.announce()


def catch_up(server: Server) -> None:
    """Bring back a version that a restored database lacks. Devices may hold it, and would take no other."""
    with server.read() as session:
        version = trust.current(session).document.version + 1
    if not (path := _copy_file(server, version)).exists():
        return
    with server.write(COORDINATOR) as tx:
        tx.lock("keys")
        if trust.signed(tx, version) is None:  # unless another coordinator has just put it in force
            copy = json.loads(path.read_bytes())
            lost = ImportRow(signed=b64decode(copy["document"]), distrust_from=copy["distrust_from"])
            put_in_force(server, tx, lost)


def _copy_file(server: Server, version: int) -> Path:
    return server.settings.keys / Role.LOG / f"trust-{version}.json"


def _objection(tx: Transaction, old: Trust, row: ReleaseRow, distrust_from: int | None) -> str | None:
    """Only the log says what was signed, so a rotation launders no row that was put into the database."""
    try:
        proof = proofs.inclusion(tx, row.log_index or 0).proof
        index = signatures.logged(proof, old, verify.read_release(row.document or b""))
    except (LogError, ProtocolError, ServiceError):
        return "The audit log does not show that it was signed."
    if distrust_from is not None and index >= distrust_from:
        return "It was signed while a key may have been stolen."
    return None
