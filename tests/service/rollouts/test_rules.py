"""The rules that take only values: cohorts, windows, guards and stages."""

from collections import Counter
from datetime import datetime

import pytest

from tinyship_protocol.messages import METRIC_SCALE
from tinyship_service.rollouts import guards, judging, windows
from tinyship_service.rollouts.cohorts import Cohorts, draw
from tinyship_service.rollouts.guards import Verdict
from tinyship_service.rollouts.judging import Move, StageTally, Tally, Terms
from tinyship_service.rollouts.tables import Step


def test_cohorts_are_spread_and_differ_between_rollouts():
    lots = [draw(f"device-{n}") for n in range(20_000)]
    first, second = ([Cohorts.of(number, [5, 25, 100]).stage(lot) for lot in lots] for number in (1, 2))

    assert [Counter(first)[stage] / len(lots) for stage in range(3)] == pytest.approx(
        [0.05, 0.2, 0.75], abs=0.01
    )
    assert sum(a == b == 0 for a, b in zip(first, second, strict=True)) == pytest.approx(50, abs=25)


@pytest.mark.parametrize(
    ("window", "time", "expected"),
    [
        ("02:00-05:00", "2027-01-04T01:00Z", True),
        ("02:00-05:00", "2027-01-04T04:00Z", False),
        ("02:00-05:00", "2027-07-05T00:00Z", True),  # summer time
        ("Mon-Fri 22:00-04:00", "2027-01-09T02:00Z", True),  # Friday's, on Saturday
        ("Mon-Fri 22:00-04:00", "2027-01-04T02:00Z", False),
        ("saturday, SUN 0:00 - 24:00", "2027-01-10T22:59Z", True),
        ("Fri-Mon 09:00-10:00", "2027-01-05T08:30Z", False),
    ],
)
def test_window_follows_local_time(window, time, expected):
    zone = windows.zone_name("europe/berlin")
    assert (
        windows.is_open([windows.parse(window)], zone, datetime.fromisoformat(time).timestamp()) is expected
    )


@pytest.mark.parametrize(
    "text", ["", "2-5", "25:00-26:00", "02:00-02:00", "Mo 02:00-03:00", "Mon,,Tue 1:00-2:00"]
)
def test_bad_window_is_refused(text):
    with pytest.raises(ValueError, match=r"window|times|day of the week"):
        windows.parse(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("latency_ms<=40", (True, None, 40, 100)),
        ("Errors < 1%", (True, None, 0.01, 100)),
        ("triggers>=0.5x,samples=20", (False, 0.5, 0, 20)),
        ("score>=1x-0.02", (False, 1, -0.02, 100)),
        ("level>=-3", (False, None, -3, 100)),
    ],
)
def test_guard_is_read(text, expected):
    guard = guards.parse(text)
    assert (guard.upper, guard.factor, guard.offset, guard.samples) == expected


@pytest.mark.parametrize(
    "text", ["", "errors", "errors<=", "errors=1", "errors<=2x5", "errors<=nan", "a<=2x%"]
)
def test_bad_guard_is_refused(text):
    with pytest.raises(ValueError, match="is no guard"):
        guards.parse(text)


@pytest.mark.parametrize(
    ("text", "advice"), [("errors<=5", "errors<=5%"), ("errors<=150%", "1.5x"), ("latency_ms<=150%", "1.5x")]
)
def test_guard_in_the_wrong_unit_is_refused(text, advice):
    with pytest.raises(ValueError, match=advice):
        guards.parse(text)


@pytest.mark.parametrize(
    ("guard", "new", "old", "expected"),
    [
        (0, 0.06, [], Verdict.BROKEN),
        (0, 0.04, [], Verdict.LACKS_SAMPLES),
        (0, 0.06, [(20, 0)], Verdict.BROKEN),
        (0, 0.04, [(20, 0)], Verdict.LACKS_SAMPLES),  # twenty samples can hide that much
        (0, 0.3, [(20, 0.25)], Verdict.LACKS_SAMPLES),
        (1, 30, [(20, 10)], Verdict.BROKEN),
        (1, 30, [(2, 10)], Verdict.LACKS_SAMPLES),
        (1, 30, [], Verdict.LACKS_SAMPLES),
    ],
)
def test_default_guard_catches_the_gross_with_few_old_samples_or_none(guard, new, old, expected):
    new, old = ([(n, n * mean * METRIC_SCALE) for n, mean in side] for side in ([(100, new)] * 3, old))
    assert guards.read(guards.in_force([], defaults=True)[guard], new, old, 3).verdict is expected


def test_operators_upper_bound_replaces_the_default_one():
    in_force = guards.in_force(["latency_ms<=5x", "errors>=0"], defaults=True)
    assert [guard.text for guard in in_force] == ["latency_ms<=5x", "errors>=0", guards.DEFAULTS[0]]


@pytest.mark.parametrize(
    ("text", "new", "old", "admitted", "expected"),
    [
        ("m<=2x", [21] * 5, [10] * 5, 50, Verdict.BROKEN),
        ("m<=2x", [19] * 5, [10] * 5, 50, Verdict.HOLDS),
        ("m<=2x", [21], [10], 1, Verdict.BROKEN),
        ("m<=2x", [9000], [10], 50, Verdict.HOLDS),  # the first to report happens to be broken
        ("m<=2x", [10] * 97 + [9000] * 3, [10], 100, Verdict.HOLDS),
        ("m<=2x", [10] * 70 + [90] * 30, [10], 100, Verdict.BROKEN),
        ("m<=2x", [30] * 5, [10] * 99 + [9000], 50, Verdict.BROKEN),  # a broken old device hides nothing
        ("m<=2x", [30] * 20, [10], 1000, Verdict.BROKEN),  # only some devices have this metric
        ("m>=0.5x", [4] * 5, [10], 5, Verdict.BROKEN),
        ("m<=20", [21] * 5, [], 5, Verdict.BROKEN),
        ("m<=2x", [21] * 5, [], 5, Verdict.LACKS_SAMPLES),
        ("m<=20,samples=501", [21] * 5, [], 5, Verdict.LACKS_SAMPLES),
    ],
)
def test_guard_judges_the_fleet_and_not_a_few_devices(text, new, old, admitted, expected):
    new, old = ([(100, 100 * mean * METRIC_SCALE) for mean in side] for side in (new, old))
    assert guards.read(guards.parse(text), new, old, admitted).verdict is expected


def stage(expected=0, **steps):
    counted = Counter({Step(name): devices for name, devices in steps.items()})
    return StageTally(counted, expected, first_success=0 if counted[Step.CONFIRMED] else None)


@pytest.mark.parametrize(
    ("first", "halts"),
    [
        (stage(failed=1), True),
        (stage(failed=1, expected=1), False),
        (stage(failed=1, silent=1, expected=900), True),
        (stage(confirmed=1, failed=1), False),
        (stage(confirmed=1, failed=2), True),
        (stage(confirmed=1, failed=2, expected=37), False),
        (stage(confirmed=94, failed=6), True),
        (stage(confirmed=1, deferred=50, offline=50), False),
    ],
)
def test_halt_rule(first, halts):
    assert bool(judging.halt_reason([Tally("p", [first, stage()])], 0)) is halts


def test_each_profile_is_judged_apart():
    tallies = [Tally("big", [stage(confirmed=1000)]), Tally("small", [stage(failed=2, expected=8)])]
    assert judging.halt_reason(tallies, 0) == "2 canaries failed before any success (profile small)"


@pytest.mark.parametrize(
    ("stages", "number", "now", "expected"),
    [
        ([stage(confirmed=9, expected=1), stage()], 0, 60, Move.PASS),
        ([stage(confirmed=9, expected=1), stage()], 0, 59, Move.WAIT),
        ([stage(confirmed=8, expected=1, deferred=1), stage()], 0, 60, Move.WAIT),
        ([stage(confirmed=2, offline=50, skipped=50, stalled=2), stage()], 0, 60, Move.PASS),
        ([stage(confirmed=1, stalled=9), stage()], 0, 60, Move.WAIT),
        ([stage(), stage(expected=5)], 0, 60, Move.WAIT),
        ([stage(confirmed=1), stage(confirmed=1)], 1, 0, Move.PASS),  # the last has no soak
        ([stage(confirmed=1), stage(offline=3), stage(expected=9)], 1, 0, Move.PASS),
    ],
)
def test_stage_rule(stages, number, now, expected):
    terms = Terms([5, 25, 100][-len(stages) :], number, soak=60, approvals=[], approved=False)
    assert judging.next_move([Tally("p", stages)], terms, True, now)[0] is expected
    assert judging.next_move([Tally("p", stages)], terms, False, now)[0] is Move.WAIT
