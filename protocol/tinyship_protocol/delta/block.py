"""One block: unpacking its runs, and playing them against the base."""

import io
import lzma

import numpy as np

from tinyship_protocol.delta.arithmetic import is_folded, load, predict, store
from tinyship_protocol.delta.cursor import Cursor
from tinyship_protocol.delta.layout import (
    LZMA_FILTER,
    MASKED,
    MAX_BLOCK_BYTES,
    MIN_NUMBERS_BYTES,
    RECENT_FLOATS,
    SEEK,
    Element,
    PatchError,
    Run,
    Source,
)
from tinyship_protocol.delta.residuals import read_mask, read_residuals
from tinyship_protocol.delta.rows import ReadBase, read_rows


def unpack(patch: Cursor) -> bytes:
    """The runs of the patch's next block."""
    length, packed = divmod(patch.varint(), 2)
    if not 0 < length <= MAX_BLOCK_BYTES:
        raise PatchError(f"a block claims {length} bytes, and the format allows 1 to {MAX_BLOCK_BYTES}")
    payload = patch.take(length)
    if not packed:
        return payload
    stream = lzma.LZMADecompressor(lzma.FORMAT_RAW, filters=[LZMA_FILTER])
    try:
        runs = stream.decompress(payload, MAX_BLOCK_BYTES + 1)
    except lzma.LZMAError:
        raise PatchError("a block is not valid LZMA") from None
    if not 0 < len(runs) <= MAX_BLOCK_BYTES:
        raise PatchError(f"a block must unpack to between 1 and {MAX_BLOCK_BYTES} bytes")
    if not stream.eof or stream.unused_data:
        raise PatchError("a block's packed stream does not end where the block does")
    return runs


class Block:
    """A decoder's state, which starts afresh with each block. `start` and `limit` are output offsets."""

    def __init__(self, runs: bytes, start: int, limit: int, read_base: ReadBase, base_size: int) -> None:
        self._runs = Cursor(io.BytesIO(runs).read, "a run")
        self._runs_length = len(runs)
        self._position = start
        self._limit = limit
        self._read_base = read_base
        self._base_size = base_size
        self._shift = 0
        self._recent = b""

    def play(self) -> bytes:
        output = bytearray()
        while self._runs.offset < self._runs_length:
            piece = self._run()
            output += piece
            self._position += len(piece)
        return bytes(output)

    def _run(self) -> bytes:
        head = self._runs.varint()
        if head & SEEK:
            self._shift += self._runs.signed()
        count, kind = head >> 3, head & 3
        if kind == Run.LITERAL:
            return self._runs.take(self._room_for(count))
        if kind == Run.COPY:
            return self._base(self._room_for(count))
        if kind == Run.NUDGE:
            old = self._base(self._room_for(count + 4))
            word = int.from_bytes(old[count:], "little") + self._runs.signed()
            return old[:count] + (word & 0xFFFFFFFF).to_bytes(4, "little")
        return self._numbers(count)

    def _numbers(self, count: int) -> bytes:
        mode = self._runs.take(1)[0]
        element, source, form = Element(mode & 3), Source(mode >> 2 & 3), mode >> 4
        length = self._room_for(count * element.width)
        if length < MIN_NUMBERS_BYTES:
            raise PatchError(f"a run of numbers is shorter than {MIN_NUMBERS_BYTES} bytes")
        if source is Source.NONE:
            values = np.zeros(count, np.int64)
        else:
            values = predict(load(self._source(source, length), element), element, self._runs.signed())
        folded = is_folded(element, source)
        if form == MASKED:
            kept = read_mask(self._runs, values)
            values = np.where(kept, values, 0)
            values[kept] += read_residuals(self._runs, self._runs.take(1)[0], int(kept.sum()), folded)
        else:
            values += read_residuals(self._runs, form, count, folded)
        piece = store(values, element)
        if element is Element.FLOAT32:
            self._recent = (self._recent + piece)[-4 * RECENT_FLOATS :]
        return piece

    def _source(self, source: Source, length: int) -> bytes:
        if source is Source.BASE:
            return self._base(length)
        if source is Source.ELSEWHERE:
            return self._elsewhere(length)
        distance = 4 * self._runs.varint()
        if not length <= distance <= len(self._recent):
            raise PatchError("a run reads outside the recent floats")
        return self._recent[-distance:][:length]

    def _elsewhere(self, length: int) -> bytes:
        offset = self._position + self._shift + self._runs.signed()
        row = self._runs.varint()
        if not row:
            return self._read(offset, length)
        old_row, column = self._runs.varint(), self._runs.varint()
        if column >= row:
            raise PatchError(f"a run starts in column {column} of a row of {row} bytes")
        return read_rows(self._read, offset, length, row, old_row, column)

    def _room_for(self, length: int) -> int:
        if length == 0:
            raise PatchError("a run is empty")
        if self._position + length > self._limit:
            raise PatchError(f"a run writes past byte {self._limit}, where its block must end")
        return length

    def _base(self, length: int) -> bytes:
        return self._read(self._position + self._shift, length)

    def _read(self, offset: int, length: int) -> bytes:
        if not 0 <= offset <= self._base_size - length:
            raise PatchError(f"a run reads outside the base, which has {self._base_size} bytes")
        return self._read_base(offset, length)
