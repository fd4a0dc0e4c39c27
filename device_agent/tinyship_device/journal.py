"""One value kept safe through power cuts: full snapshots, appended to two regions in turn.

A frame is a header and a payload, then a seal of zeros that is programmed only after the rest was read
back. A torn write may read as whole today and as broken tomorrow, so:

- A frame with any trace of its seal is whole. One with none is passed over while its parent can be read.
- A frame whose seal is not perfect, or that a newer one might yet outrank, is written again at boot.
- After a boot nothing is known to be blank, so the first frame goes to a freshly erased region.
- The region that holds the current frame is never erased.
"""

import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from tinyship_device.errors import FlashError, Unreadable
from tinyship_device.flash import BLANK, Area, Flash, Region, round_up

MAGIC = b"\xa5J"
FIELDS = struct.Struct(">2sHII")  # magic, payload length, sequence, parent's sequence
HEADER_BYTES = FIELDS.size + 4  # and a CRC-32 of the fields and the payload
MIN_ALIGNMENT = 16
WRITE_TRIES = 3


class Frame(NamedTuple):
    sequence: int
    parent: int
    payload: bytes
    seal: bytes
    half: int


def frame_body(sequence: int, parent: int, payload: bytes) -> bytes:
    fields = FIELDS.pack(MAGIC, len(payload), sequence, parent)
    return fields + zlib.crc32(fields + payload).to_bytes(4) + payload


def program_verified(region: Region, offset: int, data: bytes) -> None:
    """Flash can report success and keep nothing."""
    region.program(offset, data)
    region.sync()
    if region.read(offset, len(data)) != data:
        raise Unreadable("the flash did not keep what was written: it may be worn out")


class Journal:
    def __init__(self, flash: Flash, area: Area) -> None:
        self._regions = flash.journal(area)
        self._seal = bytes(max(flash.word, MIN_ALIGNMENT))
        # Identity and trust seldom change and are hard to replace, so both regions get each value.
        self._mirrored = area is not Area.BOOT
        self._free: int | None = None  # where the current region is known to be blank from

        frames = sorted([*self._frames(0), *self._frames(1)], reverse=True)
        readable = {frame.sequence for frame in frames}
        self._newest = max(readable, default=0)
        self._sequence = self._newest + 1  # a torn frame that cannot be read today may have this number
        self._current = next((f for f in frames if f.seal.strip(BLANK) or f.parent not in readable), None)

    @property
    def payload(self) -> bytes | None:
        return self._current.payload if self._current else None

    def settle(self) -> None:
        """Make sure that the next boot reads what this one did."""
        if self._current and (self._current.seal != self._seal or self._current.sequence < self._newest):
            self.append(self._current.payload)

    def append(self, payload: bytes) -> None:
        for _ in range(2 if self._mirrored else 1):
            self._write_somewhere(payload)

    def _write_somewhere(self, payload: bytes) -> None:
        for _ in range(WRITE_TRIES - 1):
            with suppress(Unreadable):
                return self._write(payload)
        return self._write(payload)

    def _write(self, payload: bytes) -> None:
        self._sequence += 1
        parent, half = (self._current.sequence, self._current.half) if self._current else (0, 1)
        body = frame_body(self._sequence, parent, payload)
        seal_at = round_up(len(body), len(self._seal))
        size = seal_at + len(self._seal)
        if size > self._regions[half].size:
            raise FlashError(f"a record of {size} bytes does not fit its region")

        offset, self._free = self._free, None
        if offset is None or self._mirrored or offset + size > self._regions[half].size:
            half, offset = 1 - half, 0
            self._regions[half].erase(0, self._regions[half].size)
        program_verified(self._regions[half], offset, body)
        program_verified(self._regions[half], offset + seal_at, self._seal)
        self._current, self._free = Frame(self._sequence, parent, payload, self._seal, half), offset + size

    def _frames(self, half: int) -> Iterator[Frame]:
        region, offset, alignment = self._regions[half], 0, len(self._seal)
        may_start = True
        while offset < region.size and (block := _read(region, offset, alignment)) != BLANK * alignment:
            if may_start and (frame := self._frame(half, offset, block)):
                yield frame
                offset += round_up(HEADER_BYTES + len(frame.payload), alignment)
            else:  # one rotten frame must not hide those after it, so go on from the next seal
                may_start = block == self._seal
            offset += alignment

    def _frame(self, half: int, offset: int, block: bytes) -> Frame | None:
        if not block.startswith(MAGIC):
            return None
        region, alignment = self._regions[half], len(self._seal)
        _, length, sequence, parent = FIELDS.unpack_from(block)
        seal_at = offset + round_up(HEADER_BYTES + length, alignment)
        if seal_at + alignment > region.size or parent >= sequence:
            return None
        payload = _read(region, offset + HEADER_BYTES, length)
        if frame_body(sequence, parent, payload) != block[:HEADER_BYTES] + payload:
            return None
        # A seal with an ECC error was begun, which is all that matters.
        return Frame(sequence, parent, payload, _read(region, seal_at, alignment) or b"\0", half)


def _read(region: Region, offset: int, size: int) -> bytes:
    try:
        return region.read(offset, size)
    except Unreadable:
        return b""
