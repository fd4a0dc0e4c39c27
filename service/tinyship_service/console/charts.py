"""The geometry of bars and charts, in percent of their box, so that one drawing fits any screen."""

import math
from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import accumulate, groupby
from typing import NamedTuple

from tinyship_service.console.wording import moment, number

THINNEST = 0.012  # of a bar: one failure among 100,000 devices must still show
MAX_READOUTS = 60


class Segment(NamedTuple):
    style: str
    start: float
    width: float


class Series(NamedTuple):
    name: str
    style: str
    values: Sequence[float | None]  # None leaves a gap


class Line(NamedTuple):
    name: str
    style: str
    path: str
    area: str
    end: tuple[float, float]


class Mark(NamedTuple):
    at: float
    text: str


class Chart(NamedTuple):
    lines: list[Line]
    levels: list[Mark]
    times: list[Mark]
    readouts: list[Mark]  # what the pointer shows, from each position to the next


def segments(parts: Iterable[tuple[str, float]]) -> list[Segment]:
    """The parts of a stacked bar, from each one's style and amount."""
    present = [(style, amount) for style, amount in parts if amount > 0]
    total = sum(amount for _, amount in present)
    shares = [max(amount / total, THINNEST) for _, amount in present]
    widths = [100 * share / sum(shares) for share in shares]
    return [
        Segment(style, round(end - width, 2), round(width, 2))
        for (style, _), width, end in zip(present, widths, accumulate(widths), strict=True)
    ]


def over_time(times: Sequence[datetime], series: Sequence[Series], reach: float = 0) -> Chart | None:
    """None until there is a line to draw. The scale holds zero, every value and `reach`."""
    values = [value for each in series for value in each.values if value is not None]
    if not values or times[-1] <= times[0]:
        return None
    levels = _levels(min(0, *values), max(0, reach, *values), whole=all(type(v) is int for v in values))
    length = times[-1] - times[0]
    across = [round(100 * ((time - times[0]) / length), 2) for time in times]

    def down(value: float) -> float:
        return round(100 * (levels[-1] - value) / (levels[-1] - levels[0]), 2)

    lines = []
    for name, style, heights in series:
        points = [None if y is None else (x, down(y)) for x, y in zip(across, heights, strict=True)]
        if runs := [list(filter(None, run)) for drawn, run in groupby(points, bool) if drawn]:
            paths = ["M" + "L".join(f"{x} {y}" for x, y in run) for run in runs]
            areas = (f"{path}V{down(0)}H{run[0][0]}Z" for path, run in zip(paths, runs, strict=True))
            lines.append(Line(name, style, "".join(paths), "".join(areas), runs[-1][-1]))
    seconds = length.total_seconds()
    layout = "%H:%M:%S" if seconds < 600 else "%H:%M" if seconds < 86400 else "%b %d %H:%M"
    return Chart(
        lines,
        levels=[Mark(down(level), number(level)) for level in levels],
        times=[Mark(at, f"{times[0] + length * at / 100:{layout}}") for at in (0, 50, 100)],
        readouts=[
            Mark(
                across[n],
                "\n".join([moment(times[n]), *(f"{s.name}: {number(s.values[n])}" for s in series)]),
            )
            for n in range(0, len(times), math.ceil(len(times) / MAX_READOUTS))
        ],
    )


def _levels(low: float, high: float, whole: bool) -> list[float]:
    """A few round numbers that span the range. Counts get whole ones."""
    rough = max((high - low) / 4 or 1, whole)
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 3, 4, 5, 10, 20) if power * factor >= rough)
    first = math.floor(low / step)
    return [n * step for n in range(first, max(math.ceil(high / step), first + 1) + 1)]
