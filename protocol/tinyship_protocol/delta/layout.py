"""The numbers of the patch format, which the decoder and the encoder share."""

import lzma
import struct
from enum import IntEnum

MAGIC = b"TSP\x01"
HEADER = struct.Struct("<4sIIII")  # magic, size and CRC-32 of the base, size and CRC-32 of the result

RESTART_INTERVAL = 64 * 1024  # No block crosses a multiple of this in the output.
MAX_BLOCK_BYTES = 4 * RESTART_INTERVAL  # For a block's runs, whether packed or unpacked.

# These three decide how much RAM a decoder needs.
WINDOW_BITS = 12
PLANE_GROUP = 512
RECENT_FLOATS = 512

LZMA_FILTER = {"id": lzma.FILTER_LZMA1, "dict_size": 1 << WINDOW_BITS, "lc": 0, "lp": 0, "pb": 0}


class Coder(IntEnum):
    STORED = 0
    DEFLATE = 1
    LZMA = 2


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
    RECENT = 2


# How residuals are written. Forms 0 to 4 are that many byte planes, and SPARSE + n has n-bit values.
VARINTS = 5
SPARSE = 5
MAX_SPARSE_BITS = 10


class PatchError(Exception):
    """The patch is damaged, or is not for this base."""


class WrongBase(PatchError):
    """The patch was made from other bytes than the base that it was given."""
