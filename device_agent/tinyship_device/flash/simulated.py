"""A strict NOR chip in memory, which refuses what real parts forbid and loses power on request.

A torn write or erase leaves any of: nothing to see, arbitrary bits, bits that read differently each
time, or an ECC error. Whatever it touched must be erased before it is programmed, even if it reads blank.
"""

import copy
import random
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from tinyship_device.errors import Unreadable
from tinyship_device.flash import BLANK


class PowerCut(BaseException):
    """Not an Exception: no handler gets to tidy up after a power cut."""


class IllegalUse(BaseException):
    """The caller broke a rule of the chip, which is a bug that no handler may hide."""


@dataclass(frozen=True, slots=True)
class Geometry:
    erase_size: int = 4096
    word: int = 4
    ecc: bool = False  # each word can be programmed only once
    size: int = 2**32


@dataclass(frozen=True, slots=True)
class Sector:
    data: bytes
    # Masks, little-endian: one bit for each byte of the sector, but in `unstable` one for each bit.
    spent: int = 0  # may not be programmed before the next erase
    unreadable: int = 0
    unstable: int = 0


def _mask(offset: int, size: int) -> int:
    return ((1 << size) - 1) << offset


def _number(data: bytes) -> int:
    return int.from_bytes(data, "little")


def _splice(whole: bytes, offset: int, part: bytes) -> bytes:
    return whole[:offset] + part + whole[offset + len(part) :]


class SimulatedChip:
    def __init__(self, geometry: Geometry | None = None, seed: int = 0) -> None:
        geometry = geometry or Geometry()
        self.size, self.erase_size, self.word = geometry.size, geometry.erase_size, geometry.word
        self.ecc = geometry.ecc
        self.random = random.Random(seed)
        self.silent_failures = 0.0  # the share of programs that report success and leave a word blank
        self.operations = 0  # erases and programs so far
        self.wear: Counter[int] = Counter()  # erases of each sector
        self._blank = Sector(BLANK * self.erase_size)
        self._sectors: dict[int, Sector] = {}
        self._cut_at: int | None = None
        self._torn = False
        self._powered = True

    def cut_power(self, after: int, torn: bool = True) -> None:
        """Let `after` more operations finish. The next is torn, or else never begins."""
        self._cut_at, self._torn = self.operations + after, torn

    def restore_power(self) -> None:
        self._cut_at, self._powered = None, True

    def clone(self, seed: int) -> "SimulatedChip":
        twin = copy.copy(self)
        twin.random, twin.wear, twin._sectors = random.Random(seed), self.wear.copy(), self._sectors.copy()
        return twin

    def corrupt(self, offset: int) -> None:
        """Flip one bit, as age does."""
        number, inner = divmod(offset, self.erase_size)
        sector = self._sectors.get(number, self._blank)
        flipped = bytes([sector.data[inner] ^ 1])
        self._sectors[number] = replace(sector, data=_splice(sector.data, inner, flipped))

    def read(self, offset: int, size: int) -> bytes:
        pieces = []
        for _, sector, inner, length in self._spans(offset, size):
            piece = sector.data[inner : inner + length]
            if sector.unreadable and sector.unreadable & _mask(inner, length):
                raise Unreadable("uncorrectable ECC error")
            if sector.unstable and (bits := (sector.unstable >> 8 * inner) & _mask(0, 8 * length)):
                noise = self.random.choice((0, bits, self.random.getrandbits(8 * length) & bits))
                piece = (_number(piece) ^ noise).to_bytes(length, "little")
            pieces.append(piece)
        return b"".join(pieces)

    def erase(self, offset: int) -> None:
        if offset % self.erase_size:
            raise IllegalUse(f"erase at {offset} is not on a sector boundary")
        [(number, sector, _, size)] = self._spans(offset, self.erase_size)
        torn = self._begin()
        self.wear[number] += 1
        if torn:
            self._sectors[number] = self._tear(sector, 0, BLANK * size)
            raise PowerCut
        self._sectors.pop(number, None)

    def program(self, offset: int, data: bytes) -> None:
        if offset % self.word or len(data) % self.word:
            raise IllegalUse(f"program of {len(data)} bytes at {offset} is not in whole words")
        for number, sector, inner, length in self._spans(offset, len(data)):
            piece, data = data[:length], data[length:]
            old = sector.data[inner : inner + length]
            if sector.spent & _mask(inner, length):
                raise IllegalUse(f"program near {offset} needs an erase first")
            if old != self._blank.data[:length] and _number(piece) & ~_number(old):
                raise IllegalUse(f"program near {offset} would turn a 0 into a 1")
            if self._begin():
                self._sectors[number] = self._tear(sector, inner, piece)
                raise PowerCut
            if self.silent_failures and self.random.random() < self.silent_failures:
                lost = self.random.randrange(0, length, self.word)
                piece = _splice(piece, lost, old[lost : lost + self.word])
            spent = sector.spent | _mask(inner, length) if self.ecc else sector.spent
            written = _splice(sector.data, inner, piece)
            self._sectors[number] = Sector(written, spent, sector.unreadable, sector.unstable)

    def _spans(self, offset: int, size: int) -> Iterator[tuple[int, Sector, int, int]]:
        if not self._powered:
            raise PowerCut
        if not 0 <= offset <= offset + size <= self.size:
            raise IllegalUse(f"{size} bytes at {offset} lie outside the chip")
        while size:
            number, inner = divmod(offset, self.erase_size)
            length = min(size, self.erase_size - inner)
            yield number, self._sectors.get(number, self._blank), inner, length
            offset, size = offset + length, size - length

    def _begin(self) -> bool:
        """Count one operation, and say whether it is to be torn."""
        self._powered = self.operations != self._cut_at
        if not self._powered and not self._torn:
            raise PowerCut
        self.operations += 1
        return not self._powered

    def _tear(self, sector: Sector, offset: int, goal: bytes) -> Sector:
        """Move only some of the bits that were on their way to `goal`."""
        choose, size = self.random.choice, len(goal)
        old = _number(sector.data[offset : offset + size])
        moving = old ^ _number(goal)
        edge = self.random.randrange(0, size, self.word)
        before, scattered = _mask(0, 8 * edge), self.random.getrandbits(8 * size)
        moved = moving & choose((0, -1, before, ~before, scattered))
        # One byte may hover between its two states, or one bit does.
        hovering = moving & choose((0, _mask(8 * edge, 8), moving & -moving))
        broken = _mask(offset + edge, self.word) if self.ecc and self.random.random() < 0.3 else 0
        return Sector(
            _splice(sector.data, offset, (old ^ moved).to_bytes(size, "little")),
            sector.spent | _mask(offset, size),
            sector.unreadable | broken,
            sector.unstable | hovering << 8 * offset,
        )
