"""Metric guards: a bound on what devices measure under the new release. Values in, values out."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from statistics import fmean
from typing import NamedTuple

from tinyship_protocol import names
from tinyship_protocol.messages import ERRORS, LATENCY, METRIC_SCALE

MIN_SAMPLES = 100
TOLERATED_SHARE = 0.05
ROUGH_SAMPLES = 10  # of the old version, from which a default guard can still tell a doubling
MOST_ERRORS = 0.05  # the share that is too high with nothing to compare it with
# The offsets keep one error, or timer noise on a model that takes microseconds, from counting as a rise.
DEFAULTS = (f"{ERRORS}<=1.5x+0.001", f"{LATENCY}<=2x+0.5")

_NUMBER = r"(?:\d{1,12}(?:\.\d{0,12})?|\.\d{1,12})(?:e[+-]?\d{1,2})?"
_GUARD = re.compile(
    rf"(?P<metric>{names.METRIC})(?P<side>[<>])=?(?:(?P<factor>{_NUMBER})x(?=[+,-]|$))?"
    rf"(?P<offset>[+-]?{_NUMBER})?(?P<percent>(?<=[\d.])%)?(?:,samples=(?P<samples>\d{{1,12}}))?",
    re.ASCII,
)

Samples = Sequence[tuple[int, int]]  # each device's count and scaled total


@dataclass(frozen=True, slots=True)
class Guard:
    """The bound is `factor` times the old version's value, plus `offset`."""

    text: str
    metric: str
    upper: bool
    factor: float | None
    offset: float
    samples: int
    asked: bool  # by an operator, and not a default

    def beyond(self, value: float, bound: float) -> bool:
        return value > bound if self.upper else value < bound


class Verdict(StrEnum):
    HOLDS = "holds"
    BROKEN = "broken"
    LACKS_SAMPLES = "lacks_samples"


class Reading(NamedTuple):
    verdict: Verdict
    new: float | None
    old: float | None
    bound: float | None
    new_samples: int
    old_samples: int
    offenders: int


def parse(text: str, asked: bool = True) -> Guard:
    plain = "".join(text.lower().split())
    found = _GUARD.fullmatch(plain)
    if not found or not (found["factor"] or found["offset"]):
        raise ValueError(
            f"{text!r} is no guard. Write it like latency_ms<=40, errors<=1% or triggers<=1.5x,samples=500."
        )
    guard = Guard(
        text=plain,
        metric=found["metric"],
        upper=found["side"] == "<",
        factor=float(found["factor"]) if found["factor"] else None,
        offset=float(found["offset"] or 0) / (100 if found["percent"] else 1),
        samples=max(int(found["samples"] or MIN_SAMPLES), 1),
        asked=asked,
    )
    # Either would replace a default guard with one that never fires, or that always does.
    if guard.metric == ERRORS and guard.offset >= 1:
        raise ValueError(
            f"{text!r} cannot break: errors is a share. Write it like errors<=5% or errors<=1.5x."
        )
    if guard.metric == LATENCY and found["percent"]:
        raise ValueError(f"{text!r} takes no percentage. Write it like {LATENCY}<=40 or {LATENCY}<=1.5x.")
    return guard


def in_force(texts: Sequence[str], defaults: bool) -> list[Guard]:
    """An operator's upper bound on a metric replaces the default one."""
    asked = [parse(text) for text in texts]
    bounded = {guard.metric for guard in asked if guard.upper}
    standard = (parse(text, asked=False) for text in DEFAULTS if defaults)
    return [*asked, *(guard for guard in standard if guard.metric not in bounded)]


def enough(guard: Guard, samples: Samples) -> bool:
    return _count(samples) >= guard.samples


def read(guard: Guard, new: Samples, old: Samples, admitted: int) -> Reading:
    """Broken only if the fleet's value is out of bounds, and that is not the work of a few devices."""
    means = _means(new)
    value, before = _typical(means), _typical(_means(old))
    bound = _bound(guard, before, old)
    verdict, offenders = Verdict.LACKS_SAMPLES, 0
    if bound is not None and value is not None and enough(guard, new):
        offenders = sum(guard.beyond(mean, bound) for mean in means)
        # Devices that have yet to report count as sound, within reason: a metric may come from only some.
        among = min(admitted, 10 * len(means))
        many = offenders >= min(2, among) and offenders > TOLERATED_SHARE * among
        if many and guard.beyond(value, bound):
            verdict = Verdict.BROKEN
        elif guard.factor is None or enough(guard, old):
            verdict = Verdict.HOLDS
    return Reading(verdict, value, before, bound, _count(new), _count(old), offenders)


def _bound(guard: Guard, before: float | None, old: Samples) -> float | None:
    """While the old version lacks samples, a rough bound still catches the gross, and proves nothing."""
    if guard.factor is None:
        return guard.offset
    relative = guard.factor * (before or 0) + guard.offset
    if enough(guard, old):
        return relative
    if guard.metric == ERRORS and guard.upper:
        return max(relative, MOST_ERRORS)
    return relative if not guard.asked and _count(old) >= ROUGH_SAMPLES else None


def _count(samples: Samples) -> int:
    return sum(count for count, _ in samples)


def _means(samples: Samples) -> list[float]:
    return sorted(total / count / METRIC_SCALE for count, total in samples)


def _typical(means: Sequence[float]) -> float | None:
    """Each device has one vote, and the extremes on both sides have none."""
    cut = int(len(means) * TOLERATED_SHARE)
    return fmean(means[cut : len(means) - cut]) if means else None
