"""Choosing how to predict an array of numbers, and writing what the prediction leaves over."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tinyship_protocol.delta.arithmetic import FLOAT_ONE, INTEGER_ONE, Integers, fold, load, predict, store
from tinyship_protocol.delta.layout import MAX_CHANGE_BITS, MAX_PLANES, PLANE_GROUP, Element, Source
from tinyship_worker.delta.varints import signed, varint, varints

SAMPLE = 4096  # Predictions are compared on about this many elements.


class Origin(NamedTuple):
    """Numbers that the decoder has at hand."""

    source: Source
    values: Integers
    address: bytes = b""  # How the run says where they are.


class Numbers(NamedTuple):
    source: Source
    body: bytes  # All of the run that follows its head.


def describe(values: Integers, element: Element, origins: list[Origin]) -> Numbers:
    """The cheapest of the origins at its best gain, or the values alone if none helps."""
    step = len(values) // SAMPLE | 1
    sample = values[::step]
    residuals = values & 0xFFFFFFFF if element is Element.FLOAT32 else fold(values)
    source, parameters, least = Source.NONE, b"", _bits(residuals[::step], element)
    for origin in origins:
        for gain in _gains(origin.values[::step], sample, element):
            tried = origin.address + signed(gain)
            bits = _bits(_residuals(sample, origin.values[::step], element, gain), element)
            bits += 8 * len(tried) / step
            if bits < least:
                source, parameters, least = origin.source, tried, bits
                residuals = _residuals(values, origin.values, element, gain)
    form, written = _write(residuals)
    return Numbers(source, bytes([element | source << 2 | form << 4]) + parameters + written)


def _gains(origin: Integers, values: Integers, element: Element) -> Iterator[int]:
    """Gains worth trying. Recalibration scales a whole tensor, and fine-tuning moves it a little."""
    yield 0
    if element is Element.FLOAT32:
        with np.errstate(all="ignore"):
            ratios = values.astype("i4").view("f4") / origin.astype("i4").view("f4").astype("f8")
        ratios = ratios[(ratios > 2.0**-100) & (ratios < 2.0**100)]
        if len(ratios):
            median = np.partition(ratios, len(ratios) // 2)[len(ratios) // 2]
            yield int(np.float32(median).view(np.int32)) - FLOAT_ONE
    elif origin.any():
        old = origin.astype(float)
        slope = old @ values / (old @ old)
        if abs(slope) < 2**14:
            yield round(slope * INTEGER_ONE) - INTEGER_ONE


def _residuals(values: Integers, origin: Integers, element: Element, gain: int) -> Integers:
    return fold(load(store(values - predict(origin, element, gain), element), element))


def _planes(residuals: Integers, count: int) -> NDArray[np.uint8]:
    return residuals.astype("<u4").view(np.uint8).reshape(-1, 4)[:, :count]


def _bits(residuals: Integers, element: Element) -> float:
    """Roughly what LZMA spends: the entropy of each byte plane, and a little to learn each symbol."""
    counts = np.bincount((_planes(residuals, element.width) + 256 * np.arange(element.width)).ravel())
    counts = counts[counts > 0]
    return float(counts @ np.log2(len(residuals) / counts)) + 3 * len(counts)


def _write(residuals: Integers) -> tuple[int, bytes]:
    largest = int(residuals.max())
    changes = np.flatnonzero(residuals)
    bits = max((largest - 1).bit_length(), 1)
    # LZMA pays dearly for short runs of zeros, so where most are zero only the others are listed.
    if 0 < len(changes) < len(residuals) / 2 and bits <= MAX_CHANGE_BITS:
        gaps = np.diff(changes, prepend=-1) - 1
        return MAX_PLANES + bits, varint(len(changes)) + varints(gaps << bits | residuals[changes] - 1)
    planes = _planes(residuals, (largest.bit_length() + 7) // 8)
    groups = (planes[first : first + PLANE_GROUP] for first in range(0, len(planes), PLANE_GROUP))
    return planes.shape[1], b"".join(group.T.tobytes() for group in groups)
