"""The tasks that run a model, in the sandbox. There they can import only what `warm_up` has."""

import ctypes
import hashlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any, NoReturn

import numpy as np

from tinyship_device.runtime import Adapter, builder, self_test
from tinyship_protocol.documents import Runtime
from tinyship_protocol.self_test import Range, SelfTest
from tinyship_worker.smoke import expectations, undefined

ARENA_STEP = 64
RUNNING = {"stage": "ran it"}

_M_PERTURB = -6
_mallopt = getattr(ctypes.CDLL(None), "mallopt", None)  # only glibc has it


@dataclass(frozen=True, slots=True)
class Specimen:
    """A model, as the bank in memory that an adapter is built on."""

    data: bytes
    runtime: Runtime
    path = None

    @property
    def size(self) -> int:
        return len(self.data)

    def read(self, offset: int = 0, size: int | None = None) -> bytes:
        return self.data[offset:][:size]  # the whole is the same object, so a write to it shows

    def fileno(self) -> NoReturn:
        raise OSError("this bank is no file")

    def release(self) -> None:
        """Nothing can erase it."""


def warm_up(runtime: str) -> None:
    builder(Runtime[runtime.upper()])
    import_module(f"{__package__}.scoring")


def load(specimen: Specimen, arena: int) -> Adapter:
    return builder(specimen.runtime)(specimen, arena)


def observe(
    specimen: Specimen, test: SelfTest, arena: int, fill: int | None, announced: list[undefined.Announcement]
) -> Iterator[Any]:
    """Load the model over memory filled with one byte, and describe its answers to the test's inputs."""
    before = hashlib.sha256(specimen.data).digest()
    if fill is not None and _mallopt:
        _mallopt(_M_PERTURB, fill ^ 0xFF)
    try:
        adapter = load(specimen, arena)
        yield RUNNING
        answers = self_test.answers(test, adapter)
    except (RuntimeError, ValueError) as error:
        yield {"error": str(error)[:500]}
        return
    for run in answers:
        undefined.blank(run, announced)
    outputs = [self_test.series(answers, output) for output in range(len(adapter.outputs))]
    if fill is None:
        yield {"stage": "ran it on a silent or blank input"}
        with suppress(RuntimeError, ValueError):  # only a crash counts: a logarithm may refuse a zero
            self_test.answers(_silent(test, adapter), adapter)
    yield {
        "digests": [hashlib.sha256(values.tobytes()).hexdigest() for values in outputs],
        "not_finite": [output for output, values in enumerate(outputs) if not np.isfinite(values).all()],
        "varied": any(not all(map(np.array_equal, answers[0], later)) for later in answers[1:]),
        "rewritten": hashlib.sha256(specimen.data).digest() != before,
        "samples": [] if announced else expectations.sample(outputs),
    }


def _silent(test: SelfTest, adapter: Adapter) -> SelfTest:
    """One run on inputs as near zero as their ranges allow. Equal scores take paths that noise never does."""
    zeros = (
        max(r.low, min(tensor.zero_point, r.high))
        for r, tensor in zip(test.ranges, adapter.inputs, strict=False)
    )
    return replace(test, runs=1, ranges=tuple(Range(low=zero, high=zero) for zero in zeros))


def second_opinion(specimen: Specimen, test: SelfTest) -> Iterator[Any]:
    """How far LiteRT's own kernels, which round differently from XNNPACK's, are from each expectation."""
    from tinyship_device.runtime import litert

    try:
        answers = self_test.answers(test, litert.Interpreter(specimen, 0, delegates=False))
    except (RuntimeError, ValueError):
        return
    yield [self_test.difference(expectation, answers) for expectation in test.expectations]


def probe_arenas(specimen: Specimen, too_small: int, enough: int) -> Iterator[Any]:
    """Narrow the bounds by allocating alone. They are told before each probe, since one may crash."""
    from tinyship_device.runtime import tflm

    variables = tflm.count_variables(specimen.data)
    while (size := between(too_small, enough)) is not None:
        yield too_small, enough
        try:
            tflm.allocate(specimen.data, size, variables)
            enough = size
        except (RuntimeError, ValueError):
            too_small = size
    yield too_small, enough


def between(too_small: int, enough: int) -> int | None:
    """The next arena to try; None once the bounds are one step apart."""
    return (too_small + enough) // (2 * ARENA_STEP) * ARENA_STEP if enough - too_small > ARENA_STEP else None
