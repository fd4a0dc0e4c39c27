"""Signing a release. The signature and its log entry are made in one transaction, or neither is."""

import hashlib

from tinyship_protocol import cbor, cose
from tinyship_protocol.documents import Release, document_id
from tinyship_protocol.log import model_signature, signatures
from tinyship_protocol.log.checkpoint import to_base64
from tinyship_service.audit.events import Event
from tinyship_service.audit.sequencer import Appender
from tinyship_service.database import Transaction
from tinyship_service.errors import Conflict
from tinyship_service.keys import keyring
from tinyship_service.keys.roles import Role
from tinyship_service.releases.tables import ReleaseRow
from tinyship_service.server import Server


def seal(server: Server, tx: Transaction, row: ReleaseRow, document: Release) -> None:
    """Record the passing verdict first, and any approval: a verifier looks for them before the signature."""
    if (document.sha256.hex(), document.report_sha256) != (row.sha256, hashlib.sha256(row.report).digest()):
        raise Conflict(f"{row.label} was not signed: the document names other bytes or another report.")
    log = Appender(server, tx)
    row.log_index = sign(server, log, row, cbor.encode(document), Event.RELEASE_SIGNED)
    log.sign()


def sign(server: Server, log: Appender, row: ReleaseRow, payload: bytes, event: Event) -> int:
    """Sign under the chain's newest release key, in both formats. Returns the index of the entry."""
    signer = keyring.signer(server, log.chain.newest, Role.RELEASE)
    row.document_id = document_id(payload)
    row.document = cose.sign(Release.CONTENT_TYPE, payload, signer)
    details = signatures.describe(row.document)
    row.key_id = details["key"]
    row.model_signature = model_signature.sign(bytes.fromhex(details["sha256"]), signer)
    return log.append(event, release=row.id, **details, document=to_base64(row.document))
