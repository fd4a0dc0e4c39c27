"""What changed from one release to another, by their gate reports."""

from itertools import zip_longest
from typing import NamedTuple

from tinyship_gate.report import Report, Summary
from tinyship_gate.smoke import Score


class Figure(NamedTuple):
    name: str
    old: int
    new: int
    in_bytes: bool


class Difference(NamedTuple):
    name: str
    old: str | None  # None where one of them lacks it
    new: str | None


class Comparison(NamedTuple):
    figures: list[Figure]
    operators: list[Difference]
    tensors: list[Difference]
    old_score: Score | None  # if both were scored on the same evaluation set


def between(old: Report, new: Report) -> Comparison | None:
    """None if either file could not be read."""
    if old.summary is None or new.summary is None:
        return None
    before, after = _operators(old.summary), _operators(new.summary)
    operators = [Difference(name, before.get(name), after.get(name)) for name in sorted(before | after)]
    tensors = [
        Difference(f"{side.title()} {position}", *pair)
        for side in ("input", "output")
        for position, pair in enumerate(
            zip_longest(*(map(str, getattr(each, f"{side}s")) for each in (old.summary, new.summary)))
        )
    ]
    figures = [
        ("Size", old.size, new.size, True),
        ("Weights", old.summary.constant_bytes, new.summary.constant_bytes, True),
        ("Arena", old.smoke.arena if old.smoke else None, new.smoke.arena if new.smoke else None, True),
        ("Multiply-accumulates", old.summary.multiply_accumulates, new.summary.multiply_accumulates, False),
    ]
    return Comparison(
        [Figure(name, a, b, in_bytes) for name, a, b, in_bytes in figures if a is not None and b is not None],
        [each for each in operators if each.old != each.new],
        [each for each in tensors if each.old != each.new],
        old.smoke.score if old.smoke and old.evaluation_sha256 == new.evaluation_sha256 else None,
    )


def _operators(summary: Summary) -> dict[str, str]:
    return {use.name: f"v{use.version} \N{MULTIPLICATION SIGN} {use.count}" for use in summary.operators}
