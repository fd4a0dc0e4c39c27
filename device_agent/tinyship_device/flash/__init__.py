"""Flash as the agent sees it, with three back ends: `files`, `mtd` and `simulated`.

A bank is read only through `hold` and written only through `rewrite`, and the two exclude each other.
So no code can erase a model from under an interpreter.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from enum import IntEnum
from pathlib import Path
from typing import Protocol

from tinyship_protocol.messages import Bank

BLANK = b"\xff"
METADATA_BYTES = 4096


class Area(IntEnum):
    """The journals, in their order on a chip. Each has two regions."""

    IDENTITY = 0
    BOOT = 1
    TRUST = 2

    @property
    def size(self) -> int:
        return 8192 if self is Area.BOOT else 4096


def round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


class Region(Protocol):
    @property
    def size(self) -> int: ...

    def read(self, offset: int, size: int) -> bytes:
        """Raises `Unreadable` if any of these bytes are."""

    def erase(self, offset: int, size: int) -> None:
        """Make whole sectors blank."""

    def program(self, offset: int, data: bytes) -> None:
        """Write to blank words, from the start of one. The rest of the last word stays blank."""

    def sync(self) -> None:
        """Return once all earlier writes would survive a power cut."""


class HeldBank(Protocol):
    """The first `size` bytes of a bank, which stay as they are until `release`."""

    @property
    def path(self) -> Path | None: ...

    @property
    def size(self) -> int: ...

    def read(self, offset: int = 0, size: int | None = None) -> bytes: ...

    def fileno(self) -> int:
        """The descriptor that carries the lock. Only where there is a `path`."""

    def release(self) -> None: ...


class BankRegions(Protocol):
    @property
    def path(self) -> Path | None: ...

    @property
    def metadata(self) -> Region: ...

    def hold(self, size: int) -> HeldBank: ...

    def rewrite(self, size: int) -> AbstractContextManager[Region]:
        """Raises `BankInUse` while anyone holds the bank."""


class Flash(Protocol):
    @property
    def erase_size(self) -> int: ...

    @property
    def word(self) -> int:
        """The unit of programming, in bytes."""

    def journal(self, area: Area) -> tuple[Region, Region]: ...

    def room(self, sizes: Sequence[int]) -> int | None:
        """The largest bank of a slot after those with these bank sizes. None where banks grow at need."""

    def bank(self, sizes: Sequence[int], bank: Bank) -> BankRegions:
        """One bank of the last of the slots that have these bank sizes."""
