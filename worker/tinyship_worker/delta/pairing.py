"""Pairing the new model's arrays with the old one's.

Converters rename tensors and reorder buffers, so a pair is found by role, type, size and operator order.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tinyship_worker.delta.arrays import Array

NEIGHBOURS = 3  # How far from its place in operator order an array's counterpart is sought.
SAMPLE = 1024
LIKENESS = 0.5  # Independent weights correlate near 0, and fine-tuned ones near 1.
CERTAIN = 0.999
MAX_GROUPS = 1024
SAMPLE_ROWS = 8
GAIN_BITS = 128  # What a row must save to pay for a run and a gain of its own.


class Pair(NamedTuple):
    new: Array
    old: Array | None
    likeness: float
    groups: int = 1  # Each row is this many stretches of input channels, such as a kernel's positions.

    @property
    def descends(self) -> bool:
        """Whether the values resemble each other, and not just the roles."""
        return self.likeness > LIKENESS


def pair(old: list[Array], new: list[Array]) -> list[Pair]:
    """One for each new array, in file order."""
    pairs = {found.new: found for found in _match(old, new, _size)}

    # A layer that gained or lost channels has another size, but still starts like its old self.
    taken = {found.old for found in pairs.values() if found.descends}
    before, after = Counter(map(_size, old)), Counter(map(_size, new))
    spare = [array for array in old if array not in taken and before[_size(array)] != after[_size(array)]]
    orphans = [
        array for array in new if not pairs[array].descends and before[_size(array)] != after[_size(array)]
    ]
    pairs |= {found.new: found for found in _match(spare, orphans, _kernel) if found.descends}
    return sorted(pairs.values(), key=lambda found: found.new.start)


def gains_differ(old: Array, new: Array) -> bool:
    """Whether each row wants a gain of its own: after retraining a folded batch normalization, or a change
    from one scale for the tensor to one for each channel."""
    width = len(new.values) // new.rows
    if new.rows < 2 or width < 16 or new.type not in ("int8", "int16", "float32"):
        return False
    before, after = (
        _finite(array.values.reshape(new.rows, width)[:: new.rows // SAMPLE_ROWS | 1, :SAMPLE])
        for array in (old, new)
    )
    resolution = np.abs(after) * 2.0**-23 + 2.0**-149 if new.type == "float32" else 0.5

    def bits(axis: int | None) -> float:
        energy = (before * before).sum(axis, keepdims=True)
        gain = (before * after).sum(axis, keepdims=True) / np.where(energy, energy, 1)
        return float(np.log2(np.abs(after - gain * before) + resolution)[after != 0].sum()) / after.size

    return bits(None) - bits(1) > max(GAIN_BITS / width, 0.5)


def _size(array: Array) -> Hashable:
    return array.role, array.length


def _kernel(array: Array) -> Hashable:
    return array.role, len(array.shape), array.shape[1:-1]


def _match(old: list[Array], new: list[Array], kind: Callable[[Array], Hashable]) -> Iterator[Pair]:
    """Each new array with the old one of its kind that it descends from, or else with the next in order."""
    kinds = defaultdict(list)
    for array in old:
        kinds[kind(array)].append(array)
    following: Counter[Hashable] = Counter()
    for array in new:
        candidates = kinds[kind(array)]
        if not candidates:
            yield Pair(array, None, 0)
            continue
        chosen = expected = min(following[kind(array)], len(candidates) - 1)
        best = _compare(candidates[expected], array)
        nearby = range(max(expected - NEIGHBOURS, 0), min(expected + NEIGHBOURS + 1, len(candidates)))
        for index in sorted(nearby, key=lambda index: abs(index - expected))[1:]:
            if best.likeness > CERTAIN:
                break
            other = _compare(candidates[index], array)
            # Short arrays correlate by chance, so a further one has to be clearly closer.
            if 1 - other.likeness < (1 - max(best.likeness, LIKENESS)) / 4:
                chosen, best = index, other
        following[kind(array)] = chosen + 1
        yield best


def _compare(old: Array, new: Array) -> Pair:
    if old.length == new.length:
        # An odd step, so that it does not keep to the same few channels.
        step = len(new.values) // SAMPLE | 1
        return Pair(new, old, _correlation(old.values[::step], new.values[::step]))
    common = math.gcd(len(old.values) // old.rows, len(new.values) // new.rows)
    # A dense layer after a flattened convolution has groups too, but its shape does not show them.
    tried = [math.prod(new.shape[1:-1])] if len(new.shape) != 2 else range(1, min(common, MAX_GROUPS) + 1)
    pairs = [_overlap(old, new, groups) for groups in tried if groups > 0 and common % groups == 0]
    return max(pairs, key=lambda found: found.likeness, default=Pair(new, None, 0))


def _overlap(old: Array, new: Array, groups: int) -> Pair:
    """Compare the rows and columns that both have."""
    before, after = (array.values.reshape(array.rows, groups, -1) for array in (old, new))
    shape = tuple(map(min, before.shape, after.shape))
    count = math.prod(shape)
    places = np.unravel_index(np.arange(0, count, count // SAMPLE | 1), shape)
    return Pair(new, old, _correlation(before[places], after[places]), groups)


def _correlation(before: NDArray[Any], after: NDArray[Any]) -> float:
    """Weights that are zero now do not count: pruning them leaves the others as they were."""
    if before.tobytes() == after.tobytes():
        return 1
    first, second = _finite(before), _finite(after)
    first, second = first[second != 0], second[second != 0]
    if len(second) < 4:
        return 0
    first -= first.sum() / len(first)
    second -= second.sum() / len(second)
    norm = np.sqrt(first @ first) * np.sqrt(second @ second)
    return float(first @ second / norm) if norm else 0


def _finite(values: NDArray[Any]) -> NDArray[np.float64]:
    return np.where(np.isfinite(values), values, 0).astype(np.float64)
