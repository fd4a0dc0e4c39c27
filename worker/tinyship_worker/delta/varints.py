"""Writing the format's integers."""

import numpy as np

from tinyship_protocol.delta.arithmetic import Integers, fold
from tinyship_protocol.delta.cursor import MAX_VARINT_BYTES


def varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + varint(value >> 7)


def signed(value: int) -> bytes:
    return varint(fold(value))


def varints(values: Integers) -> bytes:
    """`varint` of each value, for arrays too long to loop over."""
    rests = values[:, None] >> 7 * np.arange(MAX_VARINT_BYTES)
    digits = (rests & 0x7F | (rests > 0x7F) << 7).astype(np.uint8)
    present = rests > 0
    present[:, 0] = True
    return digits[present].tobytes()
