"""How every benchmark times its contenders and prints its figures."""

import statistics
import time
from collections.abc import Callable, Iterable, Sequence


def samples(
    contenders: Sequence[Callable[[], object]], rounds: int, clock: Callable[[], float] = time.perf_counter
) -> list[list[float]]:
    """Each contender's seconds in each round. They take turns, so that all see the same machine."""
    seconds: list[list[float]] = [[] for _ in contenders]
    for _ in range(rounds):
        for times, contender in zip(seconds, contenders, strict=True):
            start = clock()
            contender()
            times.append(clock() - start)
    return seconds


def medians(
    contenders: Sequence[Callable[[], object]], rounds: int, clock: Callable[[], float] = time.perf_counter
) -> list[float]:
    return [statistics.median(times) for times in samples(contenders, rounds, clock)]


def table(title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Markdown, a row as soon as it is measured."""
    print(f"\n### {title}\n\n| {' | '.join(columns)} |\n|---|{'--:|' * (len(columns) - 1)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def target(what: str, value: float, *, at_most: float | None = None, at_least: float | None = None) -> None:
    met = (at_most is None or value <= at_most) and (at_least is None or value >= at_least)
    bound = f"at least {at_least:g}" if at_most is None else f"at most {at_most:g}"
    print(f"\n{what}: **{value:.3g}** (target: {bound}; {'met' if met else 'MISSED'})", flush=True)
