"""An export is JSON Lines: a header, then the entries in order, each checkpoint after those it covers.

An entry's line holds its exact bytes, so a reader hashes a slice and never encodes anything again.
"""

import codecs
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from tinyship_protocol.log import LogError, entries

VERSION = 1
MAX_LINE_BYTES = 64 * 2**20

_HEADER = re.compile(rb'\{"tinyship_audit_export":(\d{1,9}),"size":(\d{1,19})\}')
_ENTRY = re.compile(rb'\{"index":(\d{1,19}),"hash":"([0-9a-f]{64})","entry":')

# An entry's index, its leaf hash in hex, and its bytes. The first two only help to name what is wrong.
EntryLine = tuple[int, bytes, bytes]


def header_line(size: int) -> bytes:
    return b'{"tinyship_audit_export":%d,"size":%d}\n' % (VERSION, size)


def entry_line(index: int, leaf: bytes, entry: bytes) -> bytes:
    return b'{"index":%d,"hash":"%b","entry":%b}\n' % (index, leaf.hex().encode(), entry)


def checkpoint_line(note: str) -> bytes:
    return b'{"checkpoint":%b}\n' % json.dumps(note).encode()


class Reader:
    """The lines of an export, parsed but not believed. A checkpoint comes as its text."""

    def __init__(self, lines: Iterable[bytes]) -> None:
        self._lines = iter(lines)
        header = _HEADER.fullmatch(next(self._lines, b"").removeprefix(codecs.BOM_UTF8).strip())
        if not header:
            raise LogError(
                "It does not begin like a file from `tinyship audit export`. Its exact bytes are signed, "
                "so it must not be reformatted, compressed or saved in another encoding."
            )
        if int(header[1]) != VERSION:
            raise LogError(f"It is an export of format {int(header[1])}. Read it with a newer tinyship.")
        self.size = int(header[2])

    def __iter__(self) -> Iterator[EntryLine | str]:
        for number, raw in enumerate(self._lines, 2):
            line = raw.rstrip()
            if (found := _ENTRY.match(line)) and line.endswith(b"}"):
                yield int(found[1]), found[2], line[found.end() : -1]
            elif line:
                yield _note(line, number)

    def entries(self) -> Iterator[entries.Indexed]:
        for line in self:
            if not isinstance(line, str):
                yield line[0], decode(line[0], line[2])


def replaces(lines: Iterable[bytes], earlier: Iterable[bytes]) -> bool:
    """Whether no entry is lost if these lines take the place of the earlier ones, which may be any file."""
    try:
        old = Reader(earlier)
    except LogError:
        return True
    try:
        new = (line for line in Reader(lines) if not isinstance(line, str))
        return all(isinstance(line, str) or line == next(new, None) for line in old)
    except LogError:
        return False


def decode(index: int, entry: bytes) -> entries.Entry:
    try:
        return entries.decode(entry)
    except LogError as error:
        raise LogError(f"Entry {index} cannot be read. {error}") from None


def _note(line: bytes, number: int) -> str:
    with suppress(ValueError, RecursionError):
        match json.loads(line):
            case {"checkpoint": str(note), **rest} if not rest:
                return note
    raise LogError(f"Line {number} is neither an entry nor a checkpoint: it was changed or cut short.")
