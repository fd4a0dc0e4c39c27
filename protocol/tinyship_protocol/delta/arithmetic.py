"""The format's arithmetic. It is all on integers, so that every device computes the same bytes.

Elements of every type, floats too, are held as signed 64-bit integers.
"""

from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from tinyship_protocol.delta.layout import Element, Source

Integers = NDArray[np.int64]
OneOrMany = TypeVar("OneOrMany", int, Integers)

INTEGER_ONE = 1 << 16
FLOAT_ONE = 0x3F800000
_FRACTION = (1 << 23) - 1


def fold(value: OneOrMany) -> OneOrMany:
    """0, -1, 1, -2 ... become 0, 1, 2, 3 ..."""
    return (value << 1) ^ (value >> 63)


def unfold(value: OneOrMany) -> OneOrMany:
    return (value >> 1) ^ -(value & 1)


def is_folded(element: Element, source: Source) -> bool:
    """Bare 8-bit, 16-bit and float values are not: folding would smear a float's sign over its exponent."""
    return source is not Source.NONE or element is Element.INT32


def load(data: bytes, element: Element) -> Integers:
    return np.frombuffer(data, f"<i{element.width}").astype(np.int64)


def store(values: Integers, element: Element) -> bytes:
    """The low bits of each value: sums wrap around."""
    return values.astype(f"<i{element.width}").tobytes()


def wrap(values: Integers, element: Element) -> Integers:
    return values.astype(f"<i{element.width}").astype(np.int64)


def predict(source: Integers, element: Element, gain: int) -> Integers:
    """The source times a gain, which is given as its distance from one. It wraps to the element's width."""
    if gain == 0:
        return source
    if element is Element.FLOAT32:
        return wrap(_float_product(source, FLOAT_ONE + gain), element)
    return wrap((source * (INTEGER_ONE + gain) + INTEGER_ONE // 2) >> 16, element)


def _float_product(floats: Integers, factor: int) -> Integers:
    """IEEE multiplication without its special cases. A wrong prediction costs bytes, never correctness."""
    product = (floats & _FRACTION | 1 << 23) * (factor & _FRACTION | 1 << 23)
    carry = product >> 47
    significand = ((product >> (22 + carry)) + 1) >> 1
    exponent = (floats >> 23) + (factor >> 23) + carry - 128
    return np.where(floats == 0, 0, (exponent << 23) + significand)
