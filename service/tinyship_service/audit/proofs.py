"""Checkpoints and proofs, from the hashes that are stored beside the entries."""

from functools import partial

from sqlalchemy import select
from sqlalchemy.orm import Session

from tinyship_protocol.log import checkpoint, tree
from tinyship_protocol.log.tree import HASH_BYTES, Node
from tinyship_service.audit.tables import CheckpointRow, EntryRow
from tinyship_service.errors import Conflict, NotFound


class Tampered(Conflict):
    def __init__(self, what: object) -> None:
        super().__init__(
            f"The audit log in the database is not as it was signed. {what} "
            "See 'When the log is damaged' in docs/audit.md."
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


def inclusion(session: Session, index: int, size: int | None = None) -> str:
    """A tlog-proof that holds the entry, its path and the checkpoint."""
    signed = head(session, size)
    if index >= signed.size:
        raise NotFound(f"There is no entry {index} among {signed.size}. See `tinyship audit list`.")
    entry = session.scalar(select(EntryRow.entry).where(EntryRow.position == index))
    if entry is None:
        raise Tampered(f"Entry {index} is missing.")
    hashes = tree.prove_inclusion(index, signed.size, partial(lookup, session))
    return checkpoint.write_proof(entry, index, hashes, signed.note)


def consistency(session: Session, old_size: int, size: int) -> list[bytes]:
    if not 0 < old_size <= size:
        raise NotFound(
            f"The older size must be from 1 to {size}. If you have seen more, the log was cut short."
        )
    return tree.prove_consistency(old_size, size, partial(lookup, session))
