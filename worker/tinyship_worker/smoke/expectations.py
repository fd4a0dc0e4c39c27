"""What a device's self-test expects, and how much another CPU's rounding may move it.

The bank's hash already proves the bytes. The self-test is there for a kernel that is plainly wrong, so a
tolerance is a share of the sample's own spread: far above rounding, far below a wrong answer.
"""

import math
import struct
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tinyship_device.runtime.tensors import Array
from tinyship_protocol.self_test import MAX_EXPECTATIONS, MAX_SAMPLES, Expectation

_SHARE_OF_SPREAD = 0.35
_STEPS = 2  # for each integer
_SHARE_OF_SIZE, _NEARLY_ZERO = 1e-2, 1e-5  # for each float
_TIMES_OBSERVED = 4
_LARGEST = float(np.finfo(np.float32).max)

Sample = tuple[int, list[int], list[float]]  # an output, positions in it, and the values there


def sample(outputs: Sequence[Array]) -> list[Sample]:
    chosen = [output for output, values in enumerate(outputs) if values.size][:MAX_EXPECTATIONS]
    samples = []
    for output in chosen:
        values = outputs[output][: 2**32].astype(np.float32)
        positions = _positions(values, MAX_SAMPLES // len(chosen))
        samples.append((output, positions, values[positions].tolist()))
    return samples


def _positions(values: Array, count: int) -> list[int]:
    """Evenly spread ones, and the highest values: most of a classifier's scores are zero, right or wrong."""
    if len(values) <= count:
        return list(range(len(values)))
    spread = np.linspace(0, len(values) - 1, count - count // 4).astype(int)
    return sorted({*spread.tolist(), *np.argpartition(values, -(count // 4))[-(count // 4) :].tolist()})


def expect(found: Sample, type: str, decisions: bool) -> Expectation:
    output, positions, listed = found
    values = np.array(listed)
    rounding: float
    if decisions:
        tolerance = float(math.ceil(len(values) / 2))  # noise is near a tie more often than real input is
    else:
        rounding = _STEPS * len(values)
        if "int" not in type:
            rounding = _SHARE_OF_SIZE * np.abs(values).sum() + _NEARLY_ZERO * len(values)
        tolerance = rounding + _SHARE_OF_SPREAD * np.abs(values - np.median(values)).sum()
    return Expectation(
        output=output,
        positions=tuple(positions),
        values=values.astype("<f4").tobytes(),
        tolerance=_float32(tolerance),
        decisions=decisions,
    )


def widened(expectation: Expectation, observed: float) -> Expectation:
    """With room for a difference that sound kernels were seen to make."""
    (tolerance,) = struct.unpack("<f", expectation.tolerance)
    return replace(expectation, tolerance=_float32(max(tolerance, _TIMES_OBSERVED * observed)))


def _float32(value: float) -> bytes:
    return struct.pack("<f", min(value, _LARGEST))
