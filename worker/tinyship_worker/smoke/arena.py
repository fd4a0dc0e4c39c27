"""The smallest arena in which TFLM loads a model and gives its usual answers."""

from collections.abc import Callable

from tinyship_worker.smoke import inside
from tinyship_worker.smoke.subject import Subject


def smallest_that_loads(subject: Subject) -> int:
    """One child makes probe after probe. A crash means only "too small", and the next child goes on."""
    too_small, enough = 0, subject.roomy_arena
    while inside.between(too_small, enough):
        outcome = subject.run(inside.probe_arenas, too_small, enough)
        if outcome.answers:
            too_small, enough = outcome.answers[-1]
        if outcome.ending != "returned":
            too_small = inside.between(too_small, enough) or too_small
    return enough


def smallest_that_works(works: Callable[[int], bool], too_small: int, enough: int) -> int:
    """For a kernel that takes more of the arena as it runs. That is little, so the steps start small."""
    step = inside.ARENA_STEP
    while (middle := inside.between(too_small, enough)) is not None:
        size = min(too_small + step, middle)
        too_small, enough = (too_small, size) if works(size) else (size, enough)
        step *= 4
    return enough
