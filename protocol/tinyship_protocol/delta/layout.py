"""The numbers of the patch format, which the decoder and the encoder share."""

import lzma
import struct
from enum import IntEnum

MAGIC = b"TSP\x01"
HEADER = struct.Struct("<4sIIII")  # magic, size and CRC-32 of the base, size and CRC-32 of the result

RESTART_INTERVAL = 64 * 1024  # No block crosses a multiple of this in the output.
MAX_BLOCK_BYTES = 4 * RESTART_INTERVAL  # For a block's runs, whether packed or unpacked.
MIN_NUMBERS_BYTES = 16  # The dearest kind of run cannot be used to spend its cost on every byte.

# These four decide how much RAM a decoder needs.
LZMA_FILTER = {"id": lzma.FILTER_LZMA1, "dict_size": 4096, "lc": 1, "lp": 0, "pb": 0}
PLANE_GROUP = 512
RECENT_FLOATS = 512
MAX_MASKED = 4096


class Run(IntEnum):
    LITERAL = 0
    COPY = 1
    NUDGE = 2
    NUMBERS = 3


SEEK = 4  # In a run's head: the shift into the base changes first.


class Element(IntEnum):
    INT8 = 0
    INT16 = 1
    INT32 = 2
    FLOAT32 = 3

    @property
    def width(self) -> int:
        return (1, 2, 4, 4)[self]


class Source(IntEnum):
    NONE = 0
    BASE = 1
    ELSEWHERE = 2  # In the base, away from the run's own counterpart or in rows of another length.
    RECENT = 3


# How residuals are written. A form up to MAX_PLANES is that many byte planes. A higher one is a list of
# changes, each of `form - MAX_PLANES` bits. MASKED puts a mask of the zeros, and then the real form, first.
MAX_PLANES = 4
MAX_CHANGE_BITS = 10
MASKED = 15


class PatchError(Exception):
    """The patch is damaged, or is not for this base."""


class WrongBase(PatchError):
    """The patch was made from other bytes than the base that it was given."""
