"""Finding a model's arrays of numbers, and pairing them with those of its predecessor.

Converters rename tensors and reorder buffers, so a pair is found by role, type, size and operator order.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tinyship_gate.findings import Malformed
from tinyship_gate.model import TYPE_BITS, Operator
from tinyship_gate.reader import read
from tinyship_protocol.delta.layout import MIN_NUMBERS_BYTES, Element
from tinyship_worker.delta.span import Span

NEIGHBOURS = 3  # How far from its place in operator order an array's counterpart is sought.
SAMPLE = 1024
LIKENESS = 0.5  # Independent weights correlate near 0, and fine-tuned ones near 1.


class Array(NamedTuple):
    start: int
    end: int
    type: str
    role: Hashable
    weights: bool  # False for a bias, a shape or a vector of quantization parameters.
    kin: int | None = None  # For a bias's scales: where the scales of the operator's weights start.

    @property
    def element(self) -> Element:
        if self.type == "float32":
            return Element.FLOAT32
        bits = TYPE_BITS.get(self.type, 8)
        return Element.INT8 if bits <= 8 else Element.INT16 if bits == 16 else Element.INT32


class Pair(NamedTuple):
    span: Span
    weights: bool
    descends: bool  # Whether its values resemble its counterpart's, and not just its role.


def pair(old: bytes, new: bytes) -> list[Pair]:
    """One for each array of the new file, in file order."""
    old_arrays, pairs = _by_role(old), []
    for role, arrays in _by_role(new).items():
        candidates = old_arrays.get(role, [])
        drift = 0
        for place, array in enumerate(arrays):
            expected = min(place + drift, len(candidates) - 1)
            found, descends = _counterpart(old, candidates, expected, _sample(new, array))
            drift = found - place
            pairs.append(
                Pair(_span(array, candidates[found] if candidates else None), array.weights, descends)
            )
    return sorted(pairs, key=lambda pair: pair.span.start)


def _span(array: Array, old: Array | None) -> Span:
    if old is None:
        return Span(array.start, array.end, None, array.element)
    kin = None if old.kin is None else old.kin - array.start
    return Span(array.start, array.end, old.start - array.start, array.element, kin)


def _counterpart(
    old: bytes, candidates: list[Array], expected: int, sample: NDArray[np.float64]
) -> tuple[int, bool]:
    """The candidate that the sample descends from and True, or failing that the expected one and False."""
    best, best_likeness = expected, LIKENESS
    nearby = range(max(expected - NEIGHBOURS, 0), min(expected + NEIGHBOURS + 1, len(candidates)))
    for index in sorted(nearby, key=lambda index: abs(index - expected)):
        likeness = _correlation(_sample(old, candidates[index]), sample)
        # Short arrays correlate by chance, so a further one has to be clearly closer.
        if 1 - likeness < (1 - best_likeness) / (1 if index == expected else 4):
            best, best_likeness = index, likeness
    return best, best_likeness > LIKENESS


def _sample(data: bytes, array: Array) -> NDArray[np.float64]:
    dtype = np.dtype(
        array.type if array.type in ("float32", "float16", "uint8") else f"i{array.element.width}"
    )
    values = np.frombuffer(data, dtype, (array.end - array.start) // dtype.itemsize, array.start)
    # An odd step, so that it does not keep to the same few channels.
    sample = values[:: len(values) // SAMPLE | 1]
    return np.where(np.isfinite(sample), sample, 0).astype(np.float64)


def _correlation(first: NDArray[np.float64], second: NDArray[np.float64]) -> float:
    if np.array_equal(first, second):
        return 1
    first, second = first - first.mean(), second - second.mean()
    norm = np.sqrt(first @ first) * np.sqrt(second @ second)
    return float(first @ second / norm) if norm else 0


def _by_role(data: bytes) -> dict[Hashable, list[Array]]:
    """Arrays that do not overlap, in operator order. Bytes that are not a model have none."""
    try:
        model = read(data)
    except Malformed:
        return {}
    arrays = [array for operator in model.operators for array in _arrays_of(operator)]

    # Tensors share buffers, and a crafted file can overlap them in any way.
    kept, end = set(), 0
    for index in sorted(range(len(arrays)), key=lambda index: arrays[index].start):
        if arrays[index].start >= end and arrays[index].end - arrays[index].start >= MIN_NUMBERS_BYTES:
            kept.add(index)
            end = arrays[index].end
    roles = defaultdict(list)
    for index in sorted(kept):
        roles[arrays[index].role].append(arrays[index])
    return roles


def _arrays_of(operator: Operator) -> Iterator[Array]:
    first_of_its_kind: dict[tuple[str, int], int] = {}
    for slot, tensor in enumerate(operator.inputs):
        if tensor is None or not tensor.constant:
            continue
        role = (slot, tensor.type, tensor.elements)
        end = tensor.offset + tensor.length
        yield Array(tensor.offset, end, tensor.type, (role, tensor.length), weights=len(tensor.shape) > 1)
        for name, (offset, count) in tensor.quantization.vectors.items() if tensor.quantization else ():
            kin = first_of_its_kind.get((name, count))
            first_of_its_kind.setdefault((name, count), offset)
            yield Array(offset, offset + 4 * count, "float32", (role, name, count), weights=False, kin=kin)
