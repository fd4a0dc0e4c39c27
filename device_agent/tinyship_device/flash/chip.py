"""The layout of a raw NOR chip: three journals, then for each slot metadata A, bank A, metadata B, bank B."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

from tinyship_device.errors import BankInUse, FlashError, Unreadable
from tinyship_device.flash import BLANK, METADATA_BYTES, Area, round_up
from tinyship_protocol.messages import Bank


class Chip(Protocol):
    """A write is complete when its call returns."""

    size: int
    erase_size: int
    word: int

    def read(self, offset: int, size: int) -> bytes: ...

    def erase(self, offset: int) -> None:
        """One sector."""

    def program(self, offset: int, data: bytes) -> None:
        """Whole words."""


class ChipFlash:
    def __init__(self, chip: Chip) -> None:
        self.chip = chip
        self.erase_size = chip.erase_size
        self.word = chip.word
        self.holds: list[HeldRange] = []
        self._metadata = round_up(METADATA_BYTES, chip.erase_size)
        self._journals = [round_up(area.size, chip.erase_size) for area in Area]
        if (needed := self._end([chip.erase_size])) > chip.size:
            raise FlashError(f"the flash has {chip.size} bytes, and the smallest layout needs {needed}")

    def _end(self, sizes: Sequence[int]) -> int:
        return 2 * (sum(self._journals) + sum(sizes) + len(sizes) * self._metadata)

    def journal(self, area: Area) -> tuple["ChipRegion", "ChipRegion"]:
        start, size = 2 * sum(self._journals[:area]), self._journals[area]
        return ChipRegion(self, start, size), ChipRegion(self, start + size, size)

    def room(self, sizes: Sequence[int]) -> int:
        return max(0, self.chip.size - self._end([*sizes, 0])) // (2 * self.erase_size) * self.erase_size

    def bank(self, sizes: Sequence[int], bank: Bank) -> "ChipBank":
        if self._end(sizes) > self.chip.size:
            raise Unreadable("the slot lies past the end of the flash: was its partition made smaller?")
        start = self._end(sizes[:-1]) + (self._metadata + sizes[-1] if bank is Bank.B else 0)
        return ChipBank(
            ChipRegion(self, start, self._metadata), ChipRegion(self, start + self._metadata, sizes[-1])
        )


@dataclass(frozen=True, slots=True)
class ChipRegion:
    flash: ChipFlash
    start: int
    size: int

    def require_unheld(self) -> None:
        # By address, so that it also holds for an interpreter that outlived a change of layout.
        for held in self.flash.holds:
            if held.region.start < self.start + self.size and self.start < held.region.start + held.size:
                raise BankInUse("the bank is still in use by an interpreter")

    def _address(self, offset: int, size: int) -> int:
        if not 0 <= offset <= offset + size <= self.size:
            raise FlashError(f"{size} bytes at {offset} lie outside a region of {self.size}")
        return self.start + offset

    def read(self, offset: int, size: int) -> bytes:
        return self.flash.chip.read(self._address(offset, size), size)

    def erase(self, offset: int, size: int) -> None:
        self.require_unheld()
        start = self._address(offset, size)
        for sector in range(start, start + size, self.flash.erase_size):
            self.flash.chip.erase(sector)

    def program(self, offset: int, data: bytes) -> None:
        self.require_unheld()
        words = data.ljust(round_up(len(data), self.flash.word), BLANK)
        self.flash.chip.program(self._address(offset, len(words)), words)

    def sync(self) -> None:
        """A chip has no cache to flush."""


@dataclass(eq=False, slots=True)
class HeldRange:
    region: ChipRegion
    size: int
    path = None

    def read(self, offset: int = 0, size: int | None = None) -> bytes:
        return self.region.read(offset, self.size - offset if size is None else size)

    def fileno(self) -> int:
        raise io.UnsupportedOperation("a bank on a raw chip is not a file")

    def release(self) -> None:
        if self in self.region.flash.holds:
            self.region.flash.holds.remove(self)


@dataclass(frozen=True, slots=True)
class ChipBank:
    metadata: ChipRegion
    model: ChipRegion
    path = None

    def hold(self, size: int) -> HeldRange:
        held = HeldRange(self.model, min(size, self.model.size))
        self.model.flash.holds.append(held)
        return held

    @contextmanager
    def rewrite(self, size: int) -> Iterator[ChipRegion]:
        self.model.require_unheld()
        yield self.model
