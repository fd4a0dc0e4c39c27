"""Patches beside detools, HDiffPatch and xz: `python -m benchmarks.deltas [PAIRS]`. Times are CPU time.

PAIRS is a folder laid out like the corpus's `pairs`, which is the default.
"""

import csv
import io
import lzma
import statistics
import sys
import time
from pathlib import Path
from typing import NamedTuple

import detools
import hdiffpatch

from benchmarks.corpus import SHARED
from benchmarks.measure import medians, table, target
from tests.delta.models import convert, trained, tuned
from tinyship_protocol.delta import apply
from tinyship_worker.delta import make

ROUNDS = 3
MEGABYTES = (2, 10, 40)


class Pair(NamedTuple):
    name: str
    related: bool
    best_general: int
    old: bytes
    new: bytes


def load(folder: Path) -> list[Pair]:
    return [
        Pair(
            row["pair"],
            row["related"] == "yes",
            int(row["best_general_bytes"]),
            *((folder / row["pair"] / f"{age}.tflite").read_bytes() for age in ("old", "new")),
        )
        for row in csv.DictReader((folder / "baselines.tsv").read_text().splitlines(), delimiter="\t")
    ]


def detools_make(old: bytes, new: bytes) -> bytes:
    patch = io.BytesIO()
    detools.create_patch(io.BytesIO(old), io.BytesIO(new), patch, compression="lzma")
    return patch.getvalue()


def sizes(pairs: list[Pair]) -> None:
    rows, gains = [], []
    for name, related, best_general, old, new in pairs:
        ours = len(make(old, new).data)
        peers = [
            len(detools_make(old, new)),
            len(hdiffpatch.diff(old, new, compression="lzma")),
            len(lzma.compress(new, preset=9 | lzma.PRESET_EXTREME)),
        ]
        best = min(best_general, *peers)
        gains.append(best / ours)
        figures = (f"{size:,}" for size in (len(new), *peers, best, ours))
        rows.append([name, "yes" if related else "no", *figures, f"{gains[-1]:.2f}"])
    tools = ["detools + LZMA", "HDiffPatch + LZMA", "xz -9e", "Best general, recorded or here", "tinyship"]
    table("Bytes on air", ["Pair", "Related", "Model", *tools, "Times smaller"], rows)
    mean = statistics.geometric_mean(gain for gain, pair in zip(gains, pairs, strict=True) if pair.related)
    target("Times smaller than the best general tool, geometric mean of the related pairs", mean, at_least=2)
    target("Size over the best general tool's, worst pair", 1 / min(gains), at_most=1.05)


def race(old: bytes, new: bytes) -> list[float]:
    """Seconds to encode, ours and theirs, and then to decode."""
    ours, theirs = make(old, new).data, detools_make(old, new)
    contenders = [
        lambda: make(old, new),
        lambda: detools_make(old, new),
        lambda: apply(old, ours, max_size=len(new)),
        lambda: detools.apply_patch(io.BytesIO(old), io.BytesIO(theirs), io.BytesIO()),
    ]
    return medians(contenders, ROUNDS, time.process_time)


def speed(pairs: list[Pair]) -> None:
    totals = [sum(column) for column in zip(*(race(pair.old, pair.new) for pair in pairs), strict=True)]
    steps = {"Encoding": totals[:2], "Decoding": totals[2:]}
    rows = [[step, *(f"{1000 * seconds:,.0f}" for seconds in both)] for step, both in steps.items()]
    table("Milliseconds over all pairs", ["Step", "tinyship", "detools + LZMA"], rows)
    for step, (ours, theirs) in steps.items():
        target(f"{step} time over detools'", ours / theirs, at_most=3)


def seconds_per_megabyte(megabytes: int) -> tuple[float, float]:
    """To encode and to decode a fine-tuned int8 model of dense layers of 1 MB each."""
    layers = trained(megabytes, *[1000] * (megabytes + 1))
    old, new = convert(layers), convert(tuned(layers, 1e-3))
    start = time.process_time()
    patch = make(old, new).data
    encoding = time.process_time() - start
    (decoding,) = medians([lambda: apply(old, patch, max_size=len(new))], 1, time.process_time)
    return encoding * 1e6 / len(new), decoding * 1e6 / len(new)


def growth() -> None:
    rates = [seconds_per_megabyte(megabytes) for megabytes in MEGABYTES]
    rows = [
        [f"{size} MB", *(f"{1000 * s:.0f}" for s in both)]
        for size, both in zip(MEGABYTES, rates, strict=True)
    ]
    table("Milliseconds for each MB of a fine-tuned model", ["Model", "Encoding", "Decoding"], rows)
    for step, smallest, largest in zip(("Encoding", "Decoding"), rates[0], rates[-1], strict=True):
        target(f"{step} time for each MB, largest model over smallest", largest / smallest, at_most=1.5)


def main() -> None:
    pairs = load(Path(sys.argv[1]) if sys.argv[1:] else SHARED / "pairs")
    sizes(pairs)
    speed(pairs)
    growth()


if __name__ == "__main__":
    main()
