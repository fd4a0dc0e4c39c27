"""The self-test that a release carries, so that a trial needs no network. See docs/self-test.md."""

from dataclasses import dataclass
from typing import Annotated

from tinyship_protocol.cbor import U32, Within, key

# With these bounds the largest self-test leaves room for the rest of a release within its 2 KiB.
MAX_RUNS = 16
MAX_RANGES = 24
MAX_EXPECTATIONS = 4
MAX_SAMPLES = 96  # in all expectations together

I32 = Annotated[int, Within(-(2**31), 2**31 - 1)]
Float32 = Annotated[bytes, Within(4, 4)]  # little-endian, as a microcontroller holds it


@dataclass(frozen=True, slots=True, kw_only=True)
class Range:
    """The integers that one input is drawn from, both ends included. A float input takes them over 1024."""

    low: I32 = key(1)
    high: I32 = key(2)


@dataclass(frozen=True, slots=True, kw_only=True)
class Expectation:
    """A sample of one output, with the runs laid end to end as one flat array."""

    output: U32 = key(1)
    positions: Annotated[tuple[U32, ...], Within(1, MAX_SAMPLES)] = key(2)  # ascending
    values: Annotated[bytes, Within(4, 4 * MAX_SAMPLES)] = key(3)  # a Float32 for each position
    tolerance: Float32 = key(4)  # for the sum of the differences
    decisions: bool = key(5, False)  # classes or flags, never nearly right: each that differs counts as 1


@dataclass(frozen=True, slots=True, kw_only=True)
class SelfTest:
    seed: U32 = key(1)
    runs: Annotated[int, Within(1, MAX_RUNS)] = key(2)
    ranges: Annotated[tuple[Range, ...], Within(0, MAX_RANGES)] = key(3)  # the last serves all later inputs
    expectations: Annotated[tuple[Expectation, ...], Within(0, MAX_EXPECTATIONS)] = key(4)
    stateful: bool = key(5, False)  # the runs leave state behind, so the interpreter must be built again
