"""Covering the new file with spans: its arrays, and between them whatever aligns with the old file."""

from typing import NamedTuple

import numpy as np

from tinyship_protocol.delta.layout import Element
from tinyship_worker.delta.alignment import Aligner
from tinyship_worker.delta.arrays import Array, find
from tinyship_worker.delta.pairing import Pair, gains_differ, pair
from tinyship_worker.delta.span import Rows, Span

RELATED = 0.97  # From this correlation on, knowing the old weight saves two bits of the new one.
MOVED = 0.8  # The share of bytes that may differ in an array that was found by its bytes alone.


class Plan(NamedTuple):
    spans: list[Span]
    related: bool  # Whether at least half of the weights come from the old file.


def plan(old: bytes, new: bytes) -> Plan:
    pairs = pair(find(old), find(new))
    aligner = Aligner(old, new, _unclaimed(old, pairs))
    spans: list[Span] = []
    position = shift = balance = 0
    for found in pairs:
        array, paired = found.new, _paired(found)
        spans += aligner.align(position, array.start, shift, paired[0].shift)
        if found.old:
            shift = found.old.start - array.start
        moved = [] if found.descends else _moved(aligner, array, shift)
        spans += moved or paired
        position = array.end
        if array.weights:
            balance += array.length if found.likeness > RELATED or moved else -array.length
    spans += aligner.align(position, len(new), shift, None)
    return Plan(spans, related=balance >= 0)


def _paired(found: Pair) -> list[Span]:
    new, old = found.new, found.old
    if old is None:
        return [Span(new.start, new.end, None, new.element)]
    shift = old.start - new.start
    if old.length == new.length:
        kin = None if old.kin is None else old.kin - new.start
        step = new.length // new.rows if found.descends and gains_differ(old, new) else new.length
        return [Span(at, at + step, shift, new.element, kin) for at in range(new.start, new.end, step)]
    rows = Rows(new.start, *(array.length // array.rows // found.groups for array in (new, old)))
    end = new.start + new.length // new.rows * min(old.rows, new.rows)
    inherited = Span(
        new.start, end, shift, new.element, rows=None if rows.length == rows.old_length else rows
    )
    return [inherited] if end == new.end else [inherited, Span(end, new.end, None, new.element)]


def _unclaimed(old: bytes, pairs: list[Pair]) -> list[tuple[int, int]]:
    """The ranges of the old file that no array descends from."""
    claimed = sorted((found.old.start, found.old.end) for found in pairs if found.old and found.descends)
    starts, ends = [start for start, _ in claimed], [end for _, end in claimed]
    return list(zip([0, *ends], [*starts, len(old)], strict=True))


def _moved(aligner: Aligner, array: Array, shift: int) -> list[Span]:
    """Spans for an array whose bytes are mostly in the old file after all: resized, merged or retyped."""
    if not aligner.recognises(array.start, array.end):
        return []
    spans = list(aligner.align(array.start, array.end, shift, None))
    # Pruned weights match any others on their zeros, so the commonest byte does not count.
    counts = np.bincount(np.frombuffer(array.file, np.uint8, array.length, array.start))
    if sum(map(aligner.differences, spans)) >= MOVED * (counts.sum() - counts.max()):
        return []
    return [span._replace(element=Element.INT8) for span in spans] if array.element is Element.INT8 else spans
