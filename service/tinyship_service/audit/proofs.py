"""Checkpoints and proofs, from the hashes that are stored beside the entries."""

from datetime import UTC, datetime
from functools import partial

from pydantic import Field
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from tinyship_protocol.log import LogError, checkpoint, tree
from tinyship_protocol.log.checkpoint import to_base64
from tinyship_protocol.log.tree import HASH_BYTES, Node
from tinyship_service.audit.tables import CheckpointRow, EntryRow, PendingRow
from tinyship_service.errors import Conflict, NotFound
from tinyship_service.keys import trust
from tinyship_service.shapes import View


class Tampered(Conflict):
    def __init__(self, what: object) -> None:
        super().__init__(
            f"The audit log in the database is not as it was signed. {what} "
            "See 'When the log is damaged' in docs/audit.md."
        )


class Head(View):
    origin: str
    size: int
    root: str = Field(description="The tree's root hash, in base64.")
    note: str = Field(description="The signed checkpoint, as c2sp.org/tlog-checkpoint gives it.")
    signed_at: datetime
    trust_version: int
    verifier_keys: list[str] = Field(description="That version's log keys, as note verifiers take them.")
    pending: int = Field(description="Entries that are recorded, and wait for the coordinator.")
    overdue: bool = Field(False, description="Whether some were still waiting when `wait` ran out.")


class Inclusion(View):
    index: int
    size: int
    entry: str = Field(description="The exact leaf.")
    hashes: list[str]
    checkpoint: str
    proof: str = Field(description="All of the above as one c2sp.org/tlog-proof.")


class Consistency(View):
    old_size: int
    size: int
    hashes: list[str]
    checkpoint: str


def current(session: Session, size: int | None = None) -> Head:
    row = head(session, size)
    try:
        read = checkpoint.read(row.note)
    except LogError as error:
        raise Tampered(error) from None
    keys = trust.version(session, row.trust_version).document.log_keys
    return Head(
        origin=read.origin,
        size=row.size,
        root=to_base64(read.root),
        note=row.note,
        signed_at=datetime.fromtimestamp(row.signed_at, UTC),
        trust_version=row.trust_version,
        verifier_keys=[checkpoint.verifier_key(read.origin, key) for key in keys],
        pending=session.scalars(select(func.count()).select_from(PendingRow)).one(),
    )


def head(session: Session, size: int | None = None) -> CheckpointRow:
    """The newest checkpoint, or the one of exactly this size."""
    if size is not None:
        if row := session.get(CheckpointRow, size):
            return row
        raise NotFound(f"No checkpoint has size {size}. Leave the size out to get the newest.")
    if row := session.scalar(select(CheckpointRow).order_by(CheckpointRow.size.desc()).limit(1)):
        return row
    raise Tampered("It has no checkpoint.")


def lookup(session: Session, nodes: set[Node]) -> dict[Node, bytes]:
    wanted = EntryRow.position.in_({node.last for node in nodes})
    stored = dict(session.execute(select(EntryRow.position, EntryRow.hashes).where(wanted)).all())
    if missing := [node.last for node in nodes if node.last not in stored]:
        raise Tampered(f"Entry {min(missing)} is missing.")
    return {node: stored[node.last][node.level * HASH_BYTES :][:HASH_BYTES] for node in nodes}


def inclusion(session: Session, index: int, size: int | None = None) -> Inclusion:
    signed = head(session, size)
    if index >= signed.size:
        raise NotFound(f"There is no entry {index} among {signed.size}. See `tinyship audit list`.")
    entry = session.scalar(select(EntryRow.entry).where(EntryRow.position == index))
    if entry is None:
        raise Tampered(f"Entry {index} is missing.")
    hashes = tree.prove_inclusion(index, signed.size, partial(lookup, session))
    return Inclusion(
        index=index,
        size=signed.size,
        entry=entry.decode(errors="replace"),
        hashes=list(map(to_base64, hashes)),
        checkpoint=signed.note,
        proof=checkpoint.write_proof(entry, index, hashes, signed.note),
    )


def consistency(session: Session, old_size: int, size: int | None = None) -> Consistency:
    signed = head(session, size)
    if not 0 < old_size <= signed.size:
        raise NotFound(
            f"The older size must be from 1 to {signed.size}. If you have seen more, the log was cut short."
        )
    hashes = tree.prove_consistency(old_size, signed.size, partial(lookup, session))
    return Consistency(
        old_size=old_size, size=signed.size, hashes=list(map(to_base64, hashes)), checkpoint=signed.note
    )
