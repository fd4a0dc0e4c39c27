"""Matching bytes that are not paired arrays: a model's structure, or the whole of a file that is no model.

An alignment is kept through scattered differences, such as offsets that moved, and given up only for one
that is clearly better.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from tinyship_worker.delta.span import Span

KEY_BYTES = 8
MAX_KEYS = 1 << 22
CANDIDATES = 3  # On each side of the current alignment.
LOOKAHEAD = 32
SEEK_COST = 4  # How many more bytes an alignment must match to pay for moving to it.
MAX_STRIDE = 509
SPOTS = 64
_CHUNK = 1 << 16
_MIXER = 0x9E3779B97F4A7C15


class Aligner:
    def __init__(self, old: bytes, new: bytes, searchable: list[tuple[int, int]]) -> None:
        """Only the `searchable` ranges of the old file are indexed."""
        self._old, self._new = old, new
        self._position_mask = (1 << len(old).bit_length()) - 1
        self._hash_mask = (1 << 64) - 1 - self._position_mask
        # In a large file only some positions are keys. A match is then found a few probes later.
        self._step = sum(max(end - start, 0) for start, end in searchable) // MAX_KEYS + 1
        self._index = self._build_index(searchable)

    def align(self, start: int, end: int, shift: int, next_shift: int | None) -> Iterator[Span]:
        """Cover new[start:end], from the shift in force before it to the one that follows it."""
        position, misses = start, 0
        while (position := self._next_difference(position, end, shift)) < end:
            better = self._better_shift(position, end, shift)
            if better is None:
                # Probing ever more thinly keeps hopeless data quick. `_handover` wins back what is skipped.
                misses += 1
                position += min(1 + misses // 32, MAX_STRIDE)
                continue
            handover = self._handover(start, position, shift, better)
            yield from self._within_old(start, handover, shift)
            start, shift = handover, better
            position, misses = position + KEY_BYTES, misses // 2
        if next_shift is not None and next_shift != shift:
            handover = self._handover(start, end, shift, next_shift)
            yield from self._within_old(start, handover, shift)
            start, shift = handover, next_shift
        yield from self._within_old(start, end, shift)

    def recognises(self, start: int, end: int) -> bool:
        """Whether a spot check finds any of new[start:end] in the old file. Mostly zeros prove nothing."""
        return any(
            self._new.count(0, position, position + KEY_BYTES) <= 1 and self._shifts(position, 0)
            for position in range(start, end - KEY_BYTES + 1, (end - start) // (SPOTS * self._step) | 1)
        )

    def differences(self, span: Span) -> int:
        """How many bytes of a span are not as in its counterpart."""
        same = 0 if span.shift is None else int(self._equal(span.start, span.end, span.shift).sum())
        return span.end - span.start - same

    def _build_index(self, ranges: list[tuple[int, int]]) -> NDArray[np.uint64]:
        """Sorted words: the hash of a key in the high bits, and the key's position in the low ones."""
        ranges = [(start, min(end, len(self._old) - KEY_BYTES + 1)) for start, end in ranges]
        ranges = [(start, end) for start, end in ranges if start < end]
        step = self._step
        parts = [np.empty(0, np.uint64)]
        for start, end in ranges:
            positions = np.arange(start, end, step, dtype=np.uint64)
            keys = np.ndarray(len(positions), f"<u{KEY_BYTES}", self._old, start, (step,))
            parts.append(keys * _MIXER & self._hash_mask | positions)
        return np.sort(np.concatenate(parts))

    def _shifts(self, position: int, shift: int) -> list[int]:
        """Those near `shift` at which the old file probably has the key at `position`."""
        key = int.from_bytes(self._new[position : position + KEY_BYTES], "little")
        hashed = key * _MIXER & self._hash_mask
        expected = min(max(position + shift, 0), self._position_mask)
        place = int(self._index.searchsorted(np.uint64(hashed | expected)))
        return [
            (entry & self._position_mask) - position
            for entry in self._index[max(place - CANDIDATES, 0) : place + CANDIDATES].tolist()
            if entry & self._hash_mask == hashed
        ]

    def _better_shift(self, position: int, end: int, shift: int) -> int | None:
        shifts = self._shifts(position, shift)
        if not shifts:
            return None
        end = min(end, position + LOOKAHEAD)
        best = max(shifts, key=lambda other: (self._matches(position, end, other), -abs(other - shift)))
        gain = self._matches(position, end, best) - self._matches(position, end, shift)
        return best if gain > SEEK_COST else None

    def _matches(self, start: int, end: int, shift: int) -> int:
        start, end = self._clip(start, end, shift)
        new, old = self._new[start:end], self._old[start + shift : end + shift]
        return (int.from_bytes(new) ^ int.from_bytes(old)).to_bytes(end - start).count(0)

    def _next_difference(self, position: int, end: int, shift: int) -> int:
        stride = 64
        while position < end:
            stop = min(position + stride, end)
            if position + shift < 0 or self._new[position:stop] != self._old[position + shift : stop + shift]:
                return position + int(self._equal(position, stop, shift).argmin())
            position, stride = stop, min(2 * stride, _CHUNK)
        return end

    def _handover(self, start: int, end: int, before: int, after: int) -> int:
        """Where in start..end to change shift, so that the most bytes match."""
        start = max(start, end - _CHUNK)
        lead = np.zeros(end - start + 1, np.int32)
        np.cumsum(
            self._equal(start, end, before).view(np.int8) - self._equal(start, end, after), out=lead[1:]
        )
        return start + int(lead.argmax())

    def _equal(self, start: int, end: int, shift: int) -> NDArray[np.bool_]:
        equal = np.zeros(end - start, bool)
        first, last = self._clip(start, end, shift)
        new, old = self._new[first:last], self._old[first + shift : last + shift]
        equal[first - start : last - start] = np.frombuffer(new, np.uint8) == np.frombuffer(old, np.uint8)
        return equal

    def _clip(self, start: int, end: int, shift: int) -> tuple[int, int]:
        """The part of start..end whose counterpart lies inside the old file."""
        first = min(max(start, -shift), end)
        return first, max(min(end, len(self._old) - shift), first)

    def _within_old(self, start: int, end: int, shift: int) -> list[Span]:
        first, last = self._clip(start, end, shift)
        spans = Span(start, first, None), Span(first, last, shift), Span(last, end, None)
        return [span for span in spans if span.start < span.end]
