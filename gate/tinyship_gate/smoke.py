"""The smoke test's section of a report, and the bars that an evaluation set holds a model to."""

import math
from typing import Annotated

from pydantic import Field

from tinyship_gate.findings import Finding, error
from tinyship_gate.profile import Profile
from tinyship_gate.record import Record

Fraction = Annotated[float, Field(ge=0, le=1)]
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Thresholds(Record):
    min_accuracy: Fraction | None = None
    max_error: Amount | None = None  # the mean absolute error
    # From the deployed release: the accuracy lost, or without class labels the share by which the error grew.
    max_drop: Fraction | None = None


class Score(Record):
    """Accuracy needs class labels, and an error needs targets shaped like the output."""

    samples: int
    accuracy: Fraction | None = None
    error: Amount | None = None


class Smoke(Record):
    runtime: str
    runtime_version: str = ""
    sandbox: tuple[str, ...] = ()  # the layers that applied: rlimits, landlock, seccomp
    runs: int = 0  # seeded inputs; 0 when the model was not run
    not_run: tuple[str, ...] = ()  # the custom operators that no worker has, if that is why
    stateful: bool = False
    smallest_arena: int | None = None  # on the 64-bit host; None on LiteRT, which sizes its own
    arena: int | None = None  # with the profile's margin
    thresholds: Thresholds | None = None
    score: Score | None = None
    baseline_sha256: str | None = None
    baseline: Score | None = None  # of the deployed release, on the same set


def with_margin(smallest_arena: int, profile: Profile) -> int:
    return 16 * math.ceil(smallest_arena * (1 + profile.arena_margin) / 16)


def arena_findings(smoke: Smoke, profile: Profile, model: str | None) -> list[Finding]:
    """Hold a measured arena to the profile's. It needs no new run when only the profile has changed."""
    slot = profile.slot(model)
    if slot is None or slot.arena_size is None or smoke.smallest_arena is None:
        return []
    needed = with_margin(smoke.smallest_arena, profile)
    if needed <= slot.arena_size:
        return []
    message = (
        f"It needs an arena of {needed:,} bytes ({smoke.smallest_arena:,} measured, and a margin of "
        f"{profile.arena_margin:.0%}), and the firmware has {slot.arena_size:,}."
    )
    fix = "Shrink the largest activations, or ship firmware with a larger arena and raise arena_size."
    return [error("profile-arena-size", "model", message, fix)]
