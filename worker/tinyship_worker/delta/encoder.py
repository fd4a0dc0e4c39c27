"""From two files to a checked patch: plan the spans, cut them into blocks, and pack each."""

import itertools
import lzma
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tinyship_protocol.delta import RESTART_INTERVAL, PatchError, apply
from tinyship_protocol.delta.layout import HEADER, LZMA_FILTER, MAGIC
from tinyship_worker.delta.alignment import Aligner
from tinyship_worker.delta.arrays import pair
from tinyship_worker.delta.runs import Runs
from tinyship_worker.delta.span import Span
from tinyship_worker.delta.varints import varint


@dataclass(frozen=True)
class Patch:
    data: bytes
    related: bool  # False when most of the new weights do not descend from the old ones.


def make(old: bytes | None, new: bytes, *, restart_interval: int = RESTART_INTERVAL) -> Patch:
    """A patch that has been applied and gave `new`. Any bytes will do; without `old` it only compresses.

    A restart point falls on every multiple of `restart_interval` in the output.
    """
    if restart_interval < 1 or RESTART_INTERVAL % restart_interval:
        raise ValueError(f"the restart interval must divide {RESTART_INTERVAL}")
    old = old or b""
    arrays, related = pair(old, new)
    parts = [HEADER.pack(MAGIC, len(old), zlib.crc32(old), len(new), zlib.crc32(new))]
    spans = _cut(_plan(old, new, arrays), restart_interval)
    for _, block in itertools.groupby(spans, lambda span: span.start // restart_interval):
        runs = Runs(old, new)
        for span in block:
            runs.add(span)
        parts.append(_pack(runs.finish()))
    data = b"".join(parts)
    if apply(old, data, max_size=len(new)) != new:
        raise PatchError("the patch does not reproduce the new file")
    return Patch(data, related and bool(old))


def _plan(old: bytes, new: bytes, arrays: list[Span]) -> Iterator[Span]:
    """Spans that cover the new file: its arrays, and between them whatever aligns with the old one."""
    paired = sorted((a.start + a.shift, a.end + a.shift) for a in arrays if a.shift is not None)
    unpaired = zip([0, *(end for _, end in paired)], [*(start for start, _ in paired), len(old)], strict=True)
    aligner = Aligner(old, new, list(unpaired))
    position = shift = 0
    for array in arrays:
        yield from aligner.align(position, array.start, shift, array.shift)
        yield array
        position = array.end
        shift = shift if array.shift is None else array.shift
    yield from aligner.align(position, len(new), shift, None)


def _cut(spans: Iterable[Span], interval: int) -> Iterator[Span]:
    for span in spans:
        cuts = range((span.start // interval + 1) * interval, span.end, interval)
        for start, end in itertools.pairwise([span.start, *cuts, span.end]):
            yield span._replace(start=start, end=end)


def _pack(runs: bytes) -> bytes:
    packed = lzma.compress(runs, lzma.FORMAT_RAW, filters=[LZMA_FILTER])
    if len(packed) < len(runs):
        return varint(len(packed) << 1 | 1) + packed
    return varint(len(runs) << 1) + runs
