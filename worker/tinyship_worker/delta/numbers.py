"""Choosing how to predict an array of numbers, and writing what the prediction leaves over."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tinyship_protocol.delta.arithmetic import (
    FLOAT_ONE,
    INTEGER_ONE,
    Integers,
    fold,
    is_folded,
    predict,
    wrap,
)
from tinyship_protocol.delta.layout import MASKED, MAX_CHANGE_BITS, MAX_PLANES, PLANE_GROUP, Element, Source
from tinyship_worker.delta.varints import signed, varint, varints

SAMPLE = 4096  # Predictions are compared on about this many elements.
SPARSE = 1 / 8  # With a greater share of zeros, a mask is worth trying.
MASK_PENALTY = 1.1  # A mask has to win clearly, since it cuts an array into short runs.


class Origin(NamedTuple):
    """Numbers that the decoder has at hand."""

    source: Source
    values: Integers
    address: bytes = b""  # How the run says where they are.


class Prediction(NamedTuple):
    origin: Origin
    gain: int
    masked: bool  # Whether a mask takes the zeros out, as suits pruned weights.

    @property
    def parameters(self) -> bytes:
        return b"" if self.origin.source is Source.NONE else self.origin.address + signed(self.gain)


def choose(values: Integers, element: Element, origins: list[Origin]) -> Prediction:
    """The cheapest of the origins at its best gain, or of zeros if none helps."""
    step = len(values) // SAMPLE | 1
    sample = values[::step]
    maskings = [False, True] if len(sample) - np.count_nonzero(sample) > SPARSE * len(sample) else [False]

    def cost(prediction: Prediction) -> float:
        mask, residuals = _leftovers(sample, prediction.origin.values[::step], element, prediction)
        bits = _bits(residuals, element.width) + 8 * len(prediction.parameters) / step
        return (bits + _bits(mask, 1)) * MASK_PENALTY if prediction.masked else bits

    predictions = [
        Prediction(origin, gain, masked)
        for origin in [Origin(Source.NONE, np.zeros_like(values)), *origins]
        for gain in _gains(origin.values[::step], sample, element)
        for masked in maskings
    ]
    return min(predictions, key=cost)


def write(values: Integers, element: Element, prediction: Prediction) -> bytes:
    """All of a run of numbers that follows its head."""
    mask, residuals = _leftovers(values, prediction.origin.values, element, prediction)
    form, written = _write(residuals)
    if prediction.masked:
        form, written = MASKED, np.packbits(mask, bitorder="little").tobytes() + bytes([form]) + written
    return bytes([element | prediction.origin.source << 2 | form << 4]) + prediction.parameters + written


def _gains(origin: Integers, values: Integers, element: Element) -> Iterator[int]:
    """Gains worth trying. Recalibration scales a whole tensor, and fine-tuning moves it a little."""
    yield 0
    both = (origin != 0) & (values != 0)
    if not both.any():
        return
    origin, values = origin[both], values[both]
    if element is Element.FLOAT32:
        with np.errstate(all="ignore"):
            ratios = values.astype("i4").view("f4") / origin.astype("i4").view("f4").astype("f8")
        ratios = ratios[(ratios > 2.0**-100) & (ratios < 2.0**100)]
        if len(ratios):
            median = np.partition(ratios, len(ratios) // 2)[len(ratios) // 2]
            yield int(np.float32(median).view(np.int32)) - FLOAT_ONE
    else:
        old = origin.astype(float)
        slope = old @ values / (old @ old)
        if abs(slope) < 2**14:
            yield round(slope * INTEGER_ONE) - INTEGER_ONE


def _leftovers(
    values: Integers, origin: Integers, element: Element, prediction: Prediction
) -> tuple[Integers, Integers]:
    """The bits of the mask, if there is one, and the residuals as they are written."""
    predicted = predict(origin, element, prediction.gain)
    mask = np.empty(0, np.int64)
    if prediction.masked:
        kept = values != 0
        mask = np.logical_xor(predicted, kept).astype(np.int64)
        values, predicted = values[kept], predicted[kept]
    if is_folded(element, prediction.origin.source):
        return mask, fold(wrap(values - predicted, element))
    return mask, values & (1 << 8 * element.width) - 1


def _planes(residuals: Integers, count: int) -> NDArray[np.uint8]:
    return residuals.astype("<u4").view(np.uint8).reshape(-1, 4)[:, :count]


def _bits(residuals: Integers, width: int) -> float:
    """Roughly what LZMA spends: the entropy of each byte plane, and a little to learn each symbol."""
    counts = np.bincount((_planes(residuals, width) + 256 * np.arange(width)).ravel())
    counts = counts[counts > 0]
    return float(counts @ np.log2(len(residuals) / counts)) + 3 * len(counts)


def _write(residuals: Integers) -> tuple[int, bytes]:
    largest = int(residuals.max(initial=0))
    changes = np.flatnonzero(residuals)
    bits = max((largest - 1).bit_length(), 1)
    # LZMA pays dearly for short runs of zeros, so where most are zero only the others are listed.
    if 0 < len(changes) < len(residuals) / 2 and bits <= MAX_CHANGE_BITS:
        gaps = np.diff(changes, prepend=-1) - 1
        return MAX_PLANES + bits, varint(len(changes)) + varints(gaps << bits | residuals[changes] - 1)
    planes = _planes(residuals, (largest.bit_length() + 7) // 8)
    groups = (planes[first : first + PLANE_GROUP] for first in range(0, len(planes), PLANE_GROUP))
    return planes.shape[1], b"".join(group.T.tobytes() for group in groups)
