"""Turning the spans of one block into runs, while keeping the state that the decoder will have."""

import numpy as np

from tinyship_protocol.delta.arithmetic import Integers, load
from tinyship_protocol.delta.layout import (
    MAX_MASKED,
    MIN_NUMBERS_BYTES,
    RECENT_FLOATS,
    SEEK,
    Element,
    Run,
    Source,
)
from tinyship_protocol.delta.rows import read_rows
from tinyship_worker.delta.numbers import Origin, choose, write
from tinyship_worker.delta.span import Rows, Span
from tinyship_worker.delta.varints import signed, varint

MIN_COPY = 8  # Between literals, fewer matching bytes than this do not pay for their run.
NUDGED_BYTES = 2.5  # Where more of each word differs, it is new content and not an offset that moved.
MANY_CHANGES = 64
RECALLED_ARRAYS = 4


class Runs:
    def __init__(self, old: bytes, new: bytes) -> None:
        self._old, self._new = old, new
        self._data = bytearray()
        self._shift = 0
        self._recent: list[Integers] = []
        # The latest literal or copy is held back, since the next one often continues it.
        self._held = Span(0, 0, None)

    def add(self, span: Span) -> None:
        if span.shift is not None and self._new[span.start : span.end] == self._counterpart(span):
            self._hold(span)
        elif span.element is not None:
            self._add_array(span, span.element)
        elif span.shift is None:
            self._hold(span)
        else:
            self._add_structure(span, span.shift)

    def finish(self) -> bytes:
        self._release()
        return bytes(self._data)

    def _counterpart(self, span: Span) -> bytes:
        return b"" if span.shift is None else self._old[span.start + span.shift : span.end + span.shift]

    def _add_array(self, span: Span, element: Element) -> None:
        # A restart point can cut an array anywhere, even inside an element.
        count = (span.end - span.start) // element.width
        whole = span._replace(end=span.start + count * element.width)
        if whole.end - whole.start < MIN_NUMBERS_BYTES:
            self._hold(Span(span.start, span.end, None))
            return
        values = load(self._new[whole.start : whole.end], element)
        prediction = choose(values, element, self._origins(whole, element, count))
        source = prediction.origin.source
        if prediction.masked and count > MAX_MASKED:
            for start in range(span.start, span.end, MAX_MASKED * element.width):
                self.add(span._replace(start=start, end=min(start + MAX_MASKED * element.width, span.end)))
            return
        if element is Element.INT8 and source is Source.NONE and not prediction.masked:
            self._hold(Span(span.start, span.end, None))
            return
        self._release()
        shift = span.shift if source in (Source.BASE, Source.ELSEWHERE) else None
        self._write(Run.NUMBERS, count, shift, write(values, element, prediction))
        if element is Element.FLOAT32:
            self._recent = [values, *self._recent[: RECALLED_ARRAYS - 1]]
        self._hold(Span(whole.end, span.end, None))

    def _origins(self, span: Span, element: Element, count: int) -> list[Origin]:
        if span.shift is not None and span.rows:
            return [self._resized(span, span.shift, span.rows, element)]
        origins = [] if span.shift is None else [Origin(Source.BASE, load(self._counterpart(span), element))]
        # A bias's scales are its weights' scales times one factor. If those have not changed they are in
        # the base, and otherwise they were probably written just now.
        if span.shift is not None and span.kin is not None:
            values = load(self._counterpart(span._replace(shift=span.kin)), element)
            origins.append(Origin(Source.ELSEWHERE, values, signed(span.kin - span.shift) + varint(0)))
        if element is Element.FLOAT32:
            distance = 0
            for values in self._recent:
                distance += len(values)
                if len(values) == count and distance <= RECENT_FLOATS:
                    origins.append(Origin(Source.RECENT, values, varint(distance)))
        return origins

    def _resized(self, span: Span, shift: int, rows: Rows, element: Element) -> Origin:
        index, column = divmod(span.start - rows.start, rows.length)
        offset = rows.start + shift + index * rows.old_length
        layout = rows.length, rows.old_length, column
        data = read_rows(lambda at, n: self._old[at : at + n], offset, span.end - span.start, *layout)
        address = signed(offset - span.start - shift) + b"".join(map(varint, layout))
        return Origin(Source.ELSEWHERE, load(data, element), address)

    def _add_structure(self, span: Span, shift: int) -> None:
        """Copy what matches, nudge the odd word that does not, and spell out the rest."""
        new = np.frombuffer(self._new[span.start : span.end], np.int8)
        steps = new - np.frombuffer(self._counterpart(span), np.int8)
        changed = span.start + np.flatnonzero(steps)
        # Offsets move by whole words. Many smaller steps are weights in a file that could not be read.
        if len(changed) > MANY_CHANGES and 4 * np.count_nonzero(np.abs(steps) >= 4) < len(changed):
            self._add_array(span, Element.INT8)
            return
        position = span.start
        for cluster in np.split(changed, 1 + np.flatnonzero(np.diff(changed) > MIN_COPY)):
            start, end = int(cluster[0]), int(cluster[-1]) + 1
            words = dict.fromkeys((cluster & ~3).tolist())
            whole_words = start & ~3 >= span.start and (end + 3) & ~3 <= span.end
            if whole_words and len(cluster) < NUDGED_BYTES * len(words):
                for word in words:
                    self._hold(Span(position, word, shift))
                    self._nudge(word, shift)
                    position = word + 4
            else:
                self._hold(Span(position, start, shift if start - position >= MIN_COPY else None))
                self._hold(Span(start, end, None))
                position = end
        self._hold(Span(position, span.end, shift))

    def _nudge(self, position: int, shift: int) -> None:
        new, old = self._new[position : position + 4], self._old[position + shift : position + shift + 4]
        change = (int.from_bytes(new, "little") - int.from_bytes(old, "little") + 2**31) % 2**32 - 2**31
        if self._held.shift != shift:
            self._release()
        self._write(Run.NUDGE, self._held.end - self._held.start, shift, signed(change))
        self._held = Span(0, 0, None)

    def _hold(self, span: Span) -> None:
        if span.start == span.end:
            return
        if span.shift == self._held.shift and span.start == self._held.end:
            self._held = self._held._replace(end=span.end)
        else:
            self._release()
            self._held = span

    def _release(self) -> None:
        start, end, shift = self._held[:3]
        if shift is not None:
            self._write(Run.COPY, end - start, shift, b"")
        elif start < end:
            self._write(Run.LITERAL, end - start, None, self._new[start:end])
        self._held = Span(0, 0, None)

    def _write(self, kind: Run, count: int, shift: int | None, body: bytes) -> None:
        if shift is None or shift == self._shift:
            self._data += varint(count << 3 | kind)
        else:
            self._data += varint(count << 3 | SEEK | kind) + signed(shift - self._shift)
            self._shift = shift
        self._data += body
