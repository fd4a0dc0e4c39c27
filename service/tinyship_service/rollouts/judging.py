"""May this stage pass, and must this rollout halt? Values in, values out. Each profile is judged apart."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from tinyship_service.rollouts.guards import TOLERATED_SHARE, Guard, Reading, Verdict
from tinyship_service.rollouts.tables import FAILURES, UNDER_WAY, Step

CANARIES = 2
ENDED_SHARE = 0.9


@dataclass
class StageTally:
    steps: Counter[Step] = field(default_factory=Counter)
    expected: int = 0  # online, and not heard from since the rollout admitted them
    away: int = 0  # silent since before that
    first_success: float | None = None

    def count(self, *steps: Step) -> int:
        return sum(self.steps[step] for step in steps)

    @property
    def ended(self) -> int:
        return self.count(Step.CONFIRMED, *FAILURES)

    @property
    def unfinished(self) -> int:
        return self.expected + self.count(Step.WAITING, *UNDER_WAY)


class Gauge(NamedTuple):
    model: str
    guard: Guard
    reading: Reading


@dataclass
class Tally:
    """One profile's part of a rollout."""

    profile: str
    stages: list[StageTally]
    gauges: list[Gauge] = field(default_factory=list)

    def count(self, *steps: Step) -> int:
        return sum(stage.count(*steps) for stage in self.stages)

    def admitted(self, stage: int) -> int:
        return sum(
            each.ended + each.unfinished + each.steps[Step.STALLED] for each in self.stages[: stage + 1]
        )

    @property
    def candidates(self) -> int:
        """Devices that could still be the canary."""
        return sum(stage.unfinished for stage in self.stages) + self.count(Step.STALLED)


class Move(Enum):
    WAIT = auto()
    ASK = auto()
    PASS = auto()


class Terms(NamedTuple):
    stages: Sequence[float]
    stage: int
    soak: float
    approvals: Sequence[float]
    approved: bool


def halt_reason(tallies: Sequence[Tally], stage: int) -> str | None:
    for tally in tallies:
        if why := _halt_reason(tally, stage):
            return why + _of(tally, tallies)
    return None


def _halt_reason(tally: Tally, stage: int) -> str | None:
    failed, admitted = tally.count(*FAILURES), tally.admitted(stage)
    if not tally.count(Step.CONFIRMED):
        if failed >= CANARIES:
            return f"{failed} canaries failed before any success"
        return "the only reachable device failed" if failed and not tally.candidates else None
    if failed >= 2 and failed > TOLERATED_SHARE * admitted:
        return f"{failed} of {admitted} admitted devices failed"
    for model, guard, reading in tally.gauges:
        if reading.verdict is Verdict.BROKEN:
            old = "" if reading.old is None else f", against {reading.old:.4g} on the old version"
            return f"guard {guard.text} is broken: {model} measures {reading.new:.4g}{old}"
    return None


def next_move(tallies: Sequence[Tally], terms: Terms, reachable: bool, now: float) -> tuple[Move, str]:
    """`reachable` is whether any matching device is online: a fleet that has gone dark proves nothing."""
    if not any(tally.count(Step.CONFIRMED) for tally in tallies):
        busy = any(tally.candidates for tally in tallies)
        return Move.WAIT, "the canary" if busy else "a device that can take the release"
    if not reachable:
        return Move.WAIT, "any matching device to check in"
    for tally in tallies:
        if why := _unfinished(tally, terms, now):
            return Move.WAIT, why + _of(tally, tallies)
    asks = [
        f"guard {gauge.guard.text} lacks samples{_of(tally, tallies)}"
        for tally in tallies
        for gauge in tally.gauges
        if gauge.guard.asked
        and gauge.reading.verdict is Verdict.LACKS_SAMPLES
        and tally.count(Step.CONFIRMED)
    ]
    if following := [share for share in terms.stages[terms.stage + 1 :][:1] if share in terms.approvals]:
        asks.append(f"the {following[0]:g}% stage needs approval")
    if asks and not terms.approved:
        return Move.ASK, "; ".join(dict.fromkeys(asks))
    return Move.PASS, "the coordinator's next step"


def _unfinished(tally: Tally, terms: Terms, now: float) -> str | None:
    stage, confirmed = tally.stages[terms.stage], tally.count(Step.CONFIRMED)
    if not confirmed:
        return "the canary" if tally.candidates else None
    devices = stage.ended + stage.unfinished
    if stage.ended < ENDED_SHARE * devices:
        return f"{stage.unfinished} of the stage's {devices} reachable devices to end their attempt"
    # A few that cannot fetch block nothing. When most cannot, the fault is not theirs.
    if (stalled := tally.count(Step.STALLED)) > confirmed:
        return f"{stalled} devices whose download keeps failing"
    last = terms.stage == len(terms.stages) - 1
    if not last and stage.first_success is not None and now < stage.first_success + terms.soak:
        return f"the soak time, which ends in {_span(stage.first_success + terms.soak - now)}"
    return None


def _of(tally: Tally, tallies: Sequence[Tally]) -> str:
    return f" (profile {tally.profile})" if len(tallies) > 1 else ""


def _span(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
