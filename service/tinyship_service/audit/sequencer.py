"""The coordinator's part: giving entries their place in the tree, and signing the result.

- One transaction moves entries out of the queue, into the tree and under a checkpoint, so a kill loses and
  doubles nothing. There is no cursor, so it does not matter in which order entries were committed.
- A new tree is built only on hashes that the last checkpoint signs, never on stored entries. Whatever is done
  to the database, each checkpoint extends the one before, and an edited entry stays provably wrong.
"""

import logging
import re
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from sqlalchemy import delete, insert, select

from tinyship_protocol.log import LogError, checkpoint, entries, tree
from tinyship_protocol.log.checkpoint import Checkpoint
from tinyship_protocol.log.roots import Chain
from tinyship_service.audit import proofs
from tinyship_service.audit.events import Event
from tinyship_service.audit.log import record
from tinyship_service.audit.proofs import Tampered
from tinyship_service.audit.tables import SUBJECTS, CheckpointRow, EntryRow, PendingRow
from tinyship_service.database import Transaction
from tinyship_service.keys import files, keyring, trust
from tinyship_service.keys.roles import Role
from tinyship_service.server import COORDINATOR, Server

BATCH = 2000  # few enough that SQLite's other writers hardly wait
BATCHES_A_STEP = 10
# These come only straight from the coordinator. One in the queue was put there by someone else.
NEVER_QUEUED = {Event.RELEASE_SIGNED, Event.RELEASE_SIGNED_AGAIN, Event.TRUST_CHANGED}

_ONE_LINE = re.compile(rb'\{"time":"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z"[ -~]*')
logger = logging.getLogger(__name__)


def step(server: Server) -> None:
    for _ in range(BATCHES_A_STEP):
        with server.read() as session:
            if session.scalar(select(PendingRow.id).limit(1)) is None:
                return
        with server.write(COORDINATOR) as tx:
            log = Appender(server, tx)
            if log.take_queued():
                log.sign()


def witness_file(server: Server) -> Path:
    """The last checkpoint that was signed, beside the log key: out of reach of the database and the API."""
    return server.settings.keys / Role.LOG / "last.checkpoint"


def record_restore(server: Server, tx: Transaction, /, **details: Any) -> None:
    """Let the log go on from a backup, and put on the record which later checkpoint that abandons."""
    path = witness_file(server)
    abandoned = path.read_text("utf-8") if path.exists() else None
    record(tx, Event.RESTORED, kept=proofs.head(tx).size, last_checkpoint=abandoned, **details)
    tx.afterwards.append(lambda: path.unlink(missing_ok=True))


class Appender:
    """The end of the log, checked and held for one transaction. Call `sign` after appending."""

    def __init__(self, server: Server, tx: Transaction, *, first: bool = False) -> None:
        self._server, self._tx = server, tx
        self.chain, self._frontier, self._reached = Chain(), tree.Frontier(), ""
        tx.lock("log")
        try:
            if not first:
                self.chain = trust.anchored(server, tx)
                self._resume()
        except LogError as error:
            raise Tampered(error) from None

    def _resume(self) -> None:
        signed = checkpoint.verify(proofs.head(self._tx).note, self.chain.newest)
        self._require_growth(signed)
        edge = tree.cover(0, signed.size)
        hashes = proofs.lookup(self._tx, set(edge))
        self._frontier = tree.Frontier(signed.size, (hashes[node] for node in edge))
        if self._frontier.root != signed.root:
            raise LogError("Its stored hashes do not match its last checkpoint.")
        last = select(EntryRow.position, EntryRow.reached).order_by(EntryRow.position.desc()).limit(1)
        position, self._reached = self._tx.execute(last).one()
        if position >= signed.size:
            raise LogError(f"Entry {position} is under no checkpoint.")

    def _require_growth(self, signed: Checkpoint) -> None:
        path = witness_file(self._server)
        if not path.exists() or (seen := checkpoint.read(path.read_text("utf-8"))) == signed:
            return
        if seen.size > signed.size:
            raise LogError(f"It has {signed.size} entries, and {path} shows that it had {seen.size}.")
        proof = tree.prove_consistency(seen.size, signed.size, partial(proofs.lookup, self._tx))
        tree.verify_consistency(seen.size, seen.root, signed.size, signed.root, proof)

    def take_queued(self) -> int:
        """Append one batch from the queue, and say how many that was."""
        oldest = select(PendingRow.id, PendingRow.entry).order_by(PendingRow.id).limit(BATCH)
        queued = self._tx.execute(oldest).all()
        if queued:
            self.extend(entry for _, entry in queued)
            taken = delete(PendingRow).where(PendingRow.id.in_([row_id for row_id, _ in queued]))
            self._tx.connection().execute(taken)
        return len(queued)

    def extend(self, queued: Iterable[bytes]) -> None:
        self._store(list(map(self._screen, queued)))

    def append(self, event: Event, /, **details: Any) -> int:
        """Append after all that is queued, which includes this transaction's entries. Returns the index."""
        while self.take_queued() == BATCH:
            pass
        entry = entries.encode(self._tx.now, self._tx.actor, event, details)
        self._store([(entry, entries.decode(entry))])
        return self._frontier.size - 1

    def sign(self) -> None:
        current = self.chain.newest
        head = Checkpoint(checkpoint.origin(current), self._frontier.size, self._frontier.root)
        note = checkpoint.sign(head, keyring.signer(self._server, current, Role.LOG))
        self._tx.add(
            CheckpointRow(size=head.size, note=note, trust_version=current.version, signed_at=self._tx.now)
        )
        self._tx.afterwards.append(lambda: self._witness(note))

    def _witness(self, note: str) -> None:
        try:
            files.write(witness_file(self._server), note.encode())
        except OSError as error:  # the checkpoint is committed, and the file's older one still holds
            logger.warning("Cannot keep a copy of the last checkpoint: %s", error)

    def _screen(self, entry: bytes) -> tuple[bytes, entries.Entry]:
        """What `record` cannot have written is quoted, so it neither counts, nor blocks the queue."""
        try:
            if _ONE_LINE.fullmatch(entry) and (read := entries.decode(entry))["event"] not in NEVER_QUEUED:
                return entry, read
        except LogError:
            pass
        quoted = entries.encode(
            self._tx.now, COORDINATOR, Event.ENTRY_REFUSED, {"found": ascii(entry[:4096])}
        )
        return quoted, entries.decode(quoted)

    def _store(self, batch: Sequence[tuple[bytes, entries.Entry]]) -> None:
        rows = []
        for entry, read in batch:
            self._reached = max(self._reached, _findable(read["time"]) or "")
            rows.append(
                {
                    "position": self._frontier.size,
                    "entry": entry,
                    "hashes": b"".join(self._frontier.append(tree.leaf_hash(entry))),
                    "reached": self._reached,
                    "actor": _findable(read["actor"]) or "",
                    "event": _findable(read["event"]) or "",
                    **{name: _findable(read["details"].get(name)) for name in SUBJECTS},
                }
            )
        self._tx.connection().execute(insert(EntryRow), rows)


def _findable(value: object) -> str | None:
    """A value as an index can hold it: PostgreSQL takes neither NUL nor a long key."""
    if not isinstance(value, (str, int)):
        return None
    text = str(value)
    return text if len(text) <= 200 and text.isprintable() else None
