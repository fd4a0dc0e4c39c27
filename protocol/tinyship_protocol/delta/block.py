"""One block: unpacking its runs, and playing them against the base."""

import io
import lzma
import zlib
from collections.abc import Callable

from tinyship_protocol.delta.arithmetic import load, predict, store
from tinyship_protocol.delta.cursor import Cursor
from tinyship_protocol.delta.layout import (
    LZMA_FILTER,
    MAX_BLOCK_BYTES,
    RECENT_FLOATS,
    SEEK,
    WINDOW_BITS,
    Coder,
    Element,
    PatchError,
    Run,
    Source,
)
from tinyship_protocol.delta.residuals import read_residuals

ReadBase = Callable[[int, int], bytes]


def unpack(patch: Cursor) -> bytes:
    """The runs of the patch's next block."""
    length, coder = divmod(patch.varint(), 4)
    if not 0 < length <= MAX_BLOCK_BYTES:
        raise PatchError(f"a block claims {length} bytes, and the format allows 1 to {MAX_BLOCK_BYTES}")
    if coder > max(Coder):
        raise PatchError(f"a block has the unknown coder {coder}")
    packed = patch.take(length)
    if coder == Coder.STORED:
        return packed
    stream = (
        zlib.decompressobj(-WINDOW_BITS)
        if coder == Coder.DEFLATE
        else lzma.LZMADecompressor(lzma.FORMAT_RAW, filters=[LZMA_FILTER])
    )
    try:
        runs = stream.decompress(packed, MAX_BLOCK_BYTES + 1)
    except (zlib.error, lzma.LZMAError) as error:
        raise PatchError(f"a block does not unpack ({error})") from None
    if not 0 < len(runs) <= MAX_BLOCK_BYTES:
        raise PatchError(f"a block must unpack to between 1 and {MAX_BLOCK_BYTES} bytes")
    if not stream.eof or stream.unused_data:
        raise PatchError("a block's packed stream does not end where the block does")
    return runs


class Block:
    """All of a decoder's state, which starts afresh with each block. `start` and `limit` are output offsets."""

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
        element, source, form = Element(mode & 3), mode >> 2 & 3, mode >> 4
        length = self._room_for(count * element.width)
        if source == Source.NONE:
            values = read_residuals(self._runs, form, count)
        else:
            origin = load(self._source(source, length), element)
            values = predict(origin, element, self._runs.signed()) + read_residuals(self._runs, form, count)
        piece = store(values, element)
        if element is Element.FLOAT32:
            self._recent = (self._recent + piece)[-4 * RECENT_FLOATS :]
        return piece

    def _source(self, source: int, length: int) -> bytes:
        if source == Source.BASE:
            return self._base(length)
        if source != Source.RECENT:
            raise PatchError(f"a run has the unknown source {source}")
        distance = 4 * self._runs.varint()
        if not length <= distance <= len(self._recent):
            raise PatchError("a run reads outside the recent floats")
        return self._recent[-distance:][:length]

    def _room_for(self, length: int) -> int:
        if length == 0:
            raise PatchError("a run is empty")
        if self._position + length > self._limit:
            raise PatchError(f"a run writes past byte {self._limit}, where its block must end")
        return length

    def _base(self, length: int) -> bytes:
        offset = self._position + self._shift
        if not 0 <= offset <= self._base_size - length:
            raise PatchError(f"a run reads outside the base, which has {self._base_size} bytes")
        return self._read_base(offset, length)
