"""Runs a release's self-test, as docs/self-test.md specifies it. The gate records one with the same code."""

import math
import struct
from collections.abc import Iterator, Sequence

import numpy as np

from tinyship_device.runtime.adapter import Adapter, NoOutputYet
from tinyship_device.runtime.tensors import Array, TensorInfo
from tinyship_protocol.failures import Failure, ProtocolError
from tinyship_protocol.self_test import Expectation, SelfTest

FLOAT_UNIT = 1024


def words(start: int, count: int) -> Array:
    """The generator: MurmurHash3's 32-bit finalizer over a counter."""
    x = np.arange(count, dtype=np.uint32)
    x += start % 2**32
    x ^= x >> 16
    x *= 0x85EBCA6B
    x ^= x >> 13
    x *= 0xC2B2AE35
    x ^= x >> 16
    return x


def draws(test: SelfTest, inputs: Sequence[TensorInfo]) -> Iterator[list[Array]]:
    """For each run, the integers that fill each input."""
    counter = test.seed
    for run in range(test.runs):
        drawn = []
        for position, tensor in enumerate(inputs):
            bounds = test.ranges[min(position, len(test.ranges) - 1)]
            low, high = bounds.low, bounds.high
            random = words(counter, 2 + math.prod(tensor.shape)).astype(np.uint64)
            counter += len(random)
            if run:  # noise over the full range looks the same to most models, so later runs narrow it
                low, high = sorted(low + (word * (high - low + 1) >> 32) for word in random[:2].tolist())
            drawn.append((random[2:] * (high - low + 1) >> 32).view(np.int64) + low)
        yield drawn


def answers(test: SelfTest, adapter: Adapter) -> list[list[Array]]:
    """The outputs of each run."""
    return [_answer(adapter, drawn) for drawn in draws(test, adapter.inputs)]


def _answer(adapter: Adapter, drawn: Sequence[Array]) -> list[Array]:
    inputs = [
        (integers / FLOAT_UNIT if tensor.dtype.kind in "fc" else integers)
        .astype(tensor.dtype)
        .reshape(tensor.shape)
        for tensor, integers in zip(adapter.inputs, drawn, strict=True)
    ]
    try:
        return adapter.run(inputs)
    except NoOutputYet:
        return [np.zeros(tensor.shape, tensor.dtype) for tensor in adapter.outputs]


def series(runs: Sequence[Sequence[Array]], output: int) -> Array:
    """One output through all the runs, flat."""
    return np.concatenate([outputs[output] for outputs in runs], axis=None).real


def difference(expectation: Expectation, runs: Sequence[Sequence[Array]]) -> float:
    """How far the outputs are from what was expected; NaN if the sample holds one."""
    sample = series(runs, expectation.output).take(expectation.positions).astype(np.float32)
    expected = np.frombuffer(expectation.values, "<f4")
    if expectation.decisions:
        return float(np.count_nonzero(sample != expected))
    return float(np.abs(sample.astype(np.float64) - expected).sum())


def verify(test: SelfTest, adapter: Adapter) -> None:
    """Run the test on a fresh interpreter, which keeps the state that it leaves."""
    try:
        runs = answers(test, adapter)
        misses = [miss for expectation in test.expectations if (miss := _miss(expectation, runs))]
    except (RuntimeError, ValueError, LookupError) as error:
        misses = [f"it could not be run: {error}"]
    if misses:
        raise ProtocolError(Failure.SELF_TEST_FAILED, f"the self-test failed: {misses[0]}")


def _miss(expectation: Expectation, runs: Sequence[Sequence[Array]]) -> str | None:
    found = difference(expectation, runs)
    (tolerance,) = struct.unpack("<f", expectation.tolerance)
    if found <= tolerance:
        return None
    return f"output {expectation.output} is off by {found:.4g}, and {tolerance:.4g} is allowed"
