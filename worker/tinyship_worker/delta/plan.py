"""Covering the new file with spans: its arrays, and between them whatever aligns with the old file."""

from typing import NamedTuple

import numpy as np

from tinyship_worker.delta.alignment import Aligner
from tinyship_worker.delta.arrays import Pair, pair
from tinyship_worker.delta.span import Span


class Plan(NamedTuple):
    spans: list[Span]
    related: bool  # Whether at least half of the weights come from the old file.


def plan(old: bytes, new: bytes) -> Plan:
    pairs = pair(old, new)
    aligner = Aligner(old, new, _unclaimed(old, pairs))
    spans: list[Span] = []
    position = shift = balance = 0
    for array, weights, descends in pairs:
        spans += aligner.align(position, array.start, shift, array.shift)
        position, shift = array.end, shift if array.shift is None else array.shift
        moved = [] if descends else _moved(aligner, new, array, shift)
        spans += moved or [array]
        if weights:
            balance += (array.end - array.start) * (1 if descends or moved else -1)
    spans += aligner.align(position, len(new), shift, None)
    return Plan(spans, related=balance >= 0)


def _unclaimed(old: bytes, pairs: list[Pair]) -> list[tuple[int, int]]:
    """The ranges of the old file that no array descends from."""
    claimed = sorted(
        (span.start + span.shift, span.end + span.shift)
        for span, _, descends in pairs
        if descends and span.shift is not None
    )
    starts, ends = [start for start, _ in claimed], [end for _, end in claimed]
    return list(zip([0, *ends], [*starts, len(old)], strict=True))


def _moved(aligner: Aligner, new: bytes, array: Span, shift: int) -> list[Span]:
    """Spans for an array whose bytes are mostly in the old file after all: resized, merged or retyped."""
    spans = list(aligner.align(array.start, array.end, shift, None))
    # Pruned weights match any others on their zeros, so the commonest byte does not count.
    counts = np.bincount(np.frombuffer(new[array.start : array.end], np.uint8))
    return spans if 2 * sum(map(aligner.differences, spans)) < counts.sum() - counts.max() else []
