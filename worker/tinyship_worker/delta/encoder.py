"""From two files to a checked patch: plan the spans, cut them into blocks, and pack each."""

import itertools
import lzma
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tinyship_protocol.delta import RESTART_INTERVAL, PatchError, apply
from tinyship_protocol.delta.layout import HEADER, LZMA_FILTER, MAGIC
from tinyship_worker.delta.plan import plan
from tinyship_worker.delta.runs import Runs
from tinyship_worker.delta.span import Span
from tinyship_worker.delta.varints import varint

CLEAR_WIN = 1 / 16  # A block that shrinks to this is not also tried as plain bytes.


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
    spans, related = plan(old, new)
    parts = [HEADER.pack(MAGIC, len(old), zlib.crc32(old), len(new), zlib.crc32(new))]
    blocks = itertools.groupby(_cut(spans, restart_interval), lambda span: span.start // restart_interval)
    parts += (_block(old, new, list(block)) for _, block in blocks)
    data = b"".join(parts)
    if apply(old, data, max_size=len(new)) != new:
        raise PatchError("the patch does not reproduce the new file")
    return Patch(data, related and bool(old))


def _cut(spans: Iterable[Span], interval: int) -> Iterator[Span]:
    for span in spans:
        cuts = range((span.start // interval + 1) * interval, span.end, interval)
        for start, end in itertools.pairwise([span.start, *cuts, span.end]):
            yield span._replace(start=start, end=end)


def _block(old: bytes, new: bytes, spans: list[Span]) -> bytes:
    whole = Span(spans[0].start, spans[-1].end, None)
    planned = _pack(old, new, spans)
    if spans == [whole] or len(planned) < CLEAR_WIN * (whole.end - whole.start):
        return planned
    # The plan goes by estimates, which cannot see that the new bytes repeat themselves.
    return min(planned, _pack(old, new, [whole]), key=len)


def _pack(old: bytes, new: bytes, spans: list[Span]) -> bytes:
    writer = Runs(old, new)
    for span in spans:
        writer.add(span)
    runs = writer.finish()
    packed = lzma.compress(runs, lzma.FORMAT_RAW, filters=[LZMA_FILTER])
    if len(packed) < len(runs):
        return varint(len(packed) << 1 | 1) + packed
    return varint(len(runs) << 1) + runs
