"""Verifying an export in one pass. Memory grows with the number of releases, never with that of entries.

1. Entries are numbered without a gap, and each has the hash that its line states.
2. Each trust version is signed by the roots of the one before, and one of them matches the root file.
3. Each checkpoint is signed by the log key of its time, over the entries before it. One ends the file.
4. Each release is signed by the release key of its time, after a passing report for the same bytes.
5. An earlier export, if one is given, is where this one begins.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from hashlib import sha256

from tinyship_protocol.log import LogError, checkpoint, export, signatures, tree
from tinyship_protocol.log.entries import Entry, Event
from tinyship_protocol.log.roots import Chain, Roots
from tinyship_protocol.log.signatures import SignedRelease


@dataclass(frozen=True, slots=True)
class Notice:
    index: int
    time: str
    actor: str


@dataclass(frozen=True, slots=True)
class Verified:
    origin: str
    size: int
    root: str
    last_time: str
    trust_version: int
    releases: int
    approved_unrun: list[SignedRelease]
    restores: list[Notice]
    refused_entries: int  # how often something that no server process wrote was found in the queue
    grew_from: int | None  # the size of the earlier export; None when none was given


def verify(lines: Iterable[bytes], roots: Roots, earlier: Iterable[bytes] | None = None) -> Verified:
    log = _Walk()
    leaves = log.leaves(lines)
    shared, old_size = (0, 0) if earlier is None else _compare(leaves, _earlier_leaves(earlier))
    try:
        deque(leaves, maxlen=0)
    except LogError as error:
        first = f"Entry {shared} is not as in the earlier export. " if shared < old_size else ""
        raise LogError(f"{first}{error}") from None
    log.chain.require(roots)
    if shared < old_size:
        raise LogError(log.why_not_grown(shared, old_size))
    return Verified(
        origin=checkpoint.origin(log.chain.newest),
        size=log.frontier.size,
        root=checkpoint.to_base64(log.frontier.root),
        last_time=log.last_time,
        trust_version=log.chain.newest.version,
        releases=len(log.signed),
        approved_unrun=log.unrun,
        restores=log.restores,
        refused_entries=log.refused,
        grew_from=None if earlier is None else old_size,
    )


def _earlier_leaves(lines: Iterable[bytes]) -> Iterator[bytes]:
    # It needs no root of its own, and may be older than the root file: the newer log vouches for it.
    try:
        yield from _Walk().leaves(lines)
    except LogError as error:
        raise LogError(f"The earlier export does not verify. {error}") from None


def _compare(leaves: Iterator[bytes], earlier: Iterator[bytes]) -> tuple[int, int]:
    """How many entries both logs begin with, and how many the earlier one has."""
    shared = size = 0
    for leaf in earlier:
        shared += shared == size and next(leaves, None) == leaf
        size += 1
    return shared, size


class _Walk:
    """What is known of one log, up to the entry that was last read."""

    def __init__(self) -> None:
        self.chain, self.frontier, self.last_time = Chain(), tree.Frontier(), ""
        self.signed: set[bytes] = set()
        self.unrun: list[SignedRelease] = []
        self.restores: list[Notice] = []
        self.refused = 0
        self._covered = 0  # by the last checkpoint
        self._reports: dict[bytes, tuple[str, str]] = {}
        self._approvals: dict[tuple[str, ...], str] = {}

    def leaves(self, lines: Iterable[bytes]) -> Iterator[bytes]:
        reader, frontier = export.Reader(lines), self.frontier
        rules: dict[str, Callable[[int, Entry], None]] = {
            Event.TRUST_CHANGED: self._trust_changed,
            Event.RELEASE_VERDICT: self._verdict,
            Event.RELEASE_APPROVED: self._approved,
            Event.RELEASE_SIGNED: self._signed,
            Event.RELEASE_SIGNED_AGAIN: self._signed,
            Event.RESTORED: self._restored,
            Event.ENTRY_REFUSED: self._refused,
        }
        for line in reader:
            if isinstance(line, str):
                self._checkpoint(line)
                continue
            index, stated, data = line
            if index != frontier.size:
                raise LogError(
                    f"Entry {index} stands where entry {frontier.size} belongs: "
                    "an entry was deleted, inserted or moved."
                )
            leaf = tree.leaf_hash(data)
            if leaf.hex().encode() != stated:
                raise LogError(f"Entry {index} was changed: it no longer has the hash that it was given.")
            entry = export.decode(index, data)
            if rule := rules.get(entry["event"]):
                try:
                    rule(index, entry)
                except LogError as error:
                    raise LogError(f"Entry {index} ({entry['event']}): {error}") from None
            self.last_time = entry["time"]
            frontier.append(leaf)
            yield leaf
        if frontier.size < reader.size:
            raise LogError(f"It was cut short: entry {frontier.size} of {reader.size} is missing.")
        if self._covered < frontier.size or not frontier.size:
            raise LogError(f"No checkpoint covers entry {self._covered} or any after it.")
        if frontier.size > reader.size:
            raise LogError(f"Its header counts {reader.size} entries, and it holds {frontier.size}.")

    def why_not_grown(self, shared: int, old_size: int) -> str:
        lost = f"entries {shared} to {old_size - 1}"
        if not shared:
            return "The earlier export is of another log: not even their first entries agree."
        if restore := next((notice for notice in self.restores if notice.index >= shared), None):
            return (
                f"The log was rewound. Entry {restore.index} says that {restore.actor} restored a backup at "
                f"{restore.time}. The first {shared} entries agree, and {lost} of the earlier export are now "
                "only in that file: keep it. If that restore is known to you, compare with this export "
                "from now on."
            )
        if shared == self.frontier.size:
            return f"The log was truncated: {lost} of the earlier export are gone. Or is that the newer one?"
        return (
            f"The log was forked: entry {shared} differs from the earlier export, and both are signed. "
            "Keep the two files, which prove it."
        )

    def _checkpoint(self, note: str) -> None:
        head, size = checkpoint.verify(note, self.chain.newest), self.frontier.size
        if head.size != size:
            raise LogError(
                f"A checkpoint of {head.size} entries comes after {size}: "
                f"an entry from {self._covered} on was deleted or inserted."
            )
        if head.root != self.frontier.root:
            raise LogError(
                f"The checkpoint of {size} entries signs other ones: "
                f"an entry from {self._covered} to {size - 1} was changed or moved."
            )
        self._covered = size

    def _trust_changed(self, _: int, entry: Entry) -> None:
        self.chain.extend(signatures.document_in(entry["details"]))
        _require_described(entry, signatures.describe_trust(self.chain.newest))

    def _verdict(self, _: int, entry: Entry) -> None:
        report = str(entry["details"].get("report")).encode(errors="replace")
        if entry["details"].get("verdict") == "pass" and (passed := signatures.passed_for(report)):
            self._reports[sha256(report).digest()] = passed

    def _approved(self, _: int, entry: Entry) -> None:
        self._approvals[_subject(entry)] = entry["actor"]

    def _signed(self, index: int, entry: Entry) -> None:
        signed = signatures.document_in(entry["details"])
        opened = signatures.open_release(self.chain.newest, signed)
        release, label = opened.document, f"{opened.document.model}@{opened.document.version}"
        _require_described(entry, signatures.describe(signed))
        if entry["event"] == Event.RELEASE_SIGNED_AGAIN:
            if opened.id not in self.signed:
                raise LogError(f"{label} was not signed before.")
            return
        signatures.require_report(release, self._reports.get(release.report_sha256))
        if release.self_test is None:
            if (approver := self._approvals.get(_subject(entry))) is None:
                raise LogError(f"{label} was signed without being run, and no one approved that.")
            self.unrun.append(SignedRelease.of(index, release, approver))
        self.signed.add(opened.id)

    def _restored(self, index: int, entry: Entry) -> None:
        self.restores.append(Notice(index, entry["time"], entry["actor"]))

    def _refused(self, _: int, __: Entry) -> None:
        self.refused += 1


def _require_described(entry: Entry, described: Mapping[str, object]) -> None:
    for name, value in described.items():
        if entry["details"].get(name) != value:
            raise LogError(f"Its {name} is not that of the signed document that it carries.")


def _subject(entry: Entry) -> tuple[str, ...]:
    return tuple(str(entry["details"].get(name)) for name in ("model", "version", "profile", "sha256"))
