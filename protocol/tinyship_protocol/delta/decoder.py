"""The streaming decoder.

Whatever the patch holds:
- the base is read only below `base_size`, and the output ends at exactly `size` or with a `PatchError`;
- memory is bounded by one block, and time is linear in `size`, since every run writes something.

The checksums only turn mistakes into clear errors. A release's signed hash is the authority on the result.
"""

import io
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from tinyship_protocol.delta.block import Block, unpack
from tinyship_protocol.delta.cursor import Cursor, Read
from tinyship_protocol.delta.layout import HEADER, MAGIC, RESTART_INTERVAL, PatchError, WrongBase
from tinyship_protocol.delta.rows import ReadBase


class RestartPoint(NamedTuple):
    """All that a fresh decoder needs to carry on."""

    patch_offset: int
    output_offset: int


START = RestartPoint(0, 0)


class Header(NamedTuple):
    base_size: int
    base_crc: int
    size: int
    crc: int


def decode(
    read: Read, read_base: ReadBase, *, base_size: int, size: int, start: RestartPoint = START
) -> Iterator[tuple[bytes, RestartPoint]]:
    """Yield the result front to back: each piece, of at most 64 KiB, with the restart point that follows it.

    `read(n)` returns up to n bytes of the patch from `start.patch_offset` on, and nothing at its end.
    `read_base(offset, n)` returns exactly n bytes. Their exceptions pass through.
    There is a restart point at every multiple of the encoder's interval, and there may be more between.
    The last checks follow the last piece, so run the iterator to its end.
    """
    patch = Cursor(read, "the patch", start.patch_offset)
    header = None
    if start == START:
        header = _read_header(patch)
        if header.size != size:
            raise PatchError(f"the patch makes {header.size} bytes, not the expected {size}")
        _check_base(header, read_base, base_size)
        base_size = header.base_size

    position, crc = start.output_offset, 0
    while position < size:
        limit = min(size, (position // RESTART_INTERVAL + 1) * RESTART_INTERVAL)
        piece = Block(unpack(patch), position, limit, read_base, base_size).play()
        position += len(piece)
        crc = zlib.crc32(piece, crc)
        yield piece, RestartPoint(patch.offset, position)

    if read(1):
        raise PatchError("the patch goes on after its last block")
    if header and header.crc != crc:
        raise PatchError("the result does not match the patch's checksum")


def apply(base: bytes, patch: bytes, *, max_size: int) -> bytes:
    """Decode in memory. A small patch can describe a huge result, hence `max_size`."""
    size = _read_header(Cursor(io.BytesIO(patch).read, "the patch")).size
    if size > max_size:
        raise PatchError(f"the patch makes {size} bytes, and the limit is {max_size}")
    pieces = decode(
        io.BytesIO(patch).read, lambda offset, n: base[offset : offset + n], base_size=len(base), size=size
    )
    return b"".join(piece for piece, _ in pieces)


def _read_header(patch: Cursor) -> Header:
    magic, *fields = HEADER.unpack(patch.take(HEADER.size))
    if magic[:-1] != MAGIC[:-1]:
        raise PatchError("it is not a tinyship patch")
    if magic != MAGIC:
        raise PatchError(f"the patch has format {magic[-1]}, and this version reads format {MAGIC[-1]}")
    return Header(*fields)


def _check_base(header: Header, read_base: ReadBase, base_size: int) -> None:
    if header.base_size == 0:
        return
    if header.base_size != base_size:
        raise WrongBase(f"the patch is for a base of {header.base_size} bytes, and this one has {base_size}")
    crc = 0
    for offset in range(0, base_size, RESTART_INTERVAL):
        crc = zlib.crc32(read_base(offset, min(RESTART_INTERVAL, base_size - offset)), crc)
    if crc != header.base_crc:
        raise WrongBase("the patch is for a base of the same size but other contents")
