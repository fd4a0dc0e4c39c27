from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tinyship_service.console import charts, wording

TIMES = [datetime.fromtimestamp(60 * minute, UTC) for minute in range(5)]


def test_one_failure_in_a_large_fleet_still_shows():
    good, bad = charts.segments([("confirmed", 99_999), ("offline", 0), ("failed", 1)])
    assert bad.width > 1
    assert (good.start, bad.start, bad.start + bad.width) == (0, good.width, pytest.approx(100))
    assert [wording.percent(n, 100_000) for n in (0, 1, 99_999, 100_000)] == ["0%", "<1%", ">99%", "100%"]


def test_line_breaks_where_nothing_was_measured():
    (line,) = charts.over_time(TIMES, [charts.Series("n", "new", [0, 1, None, 3, 4])]).lines
    assert line.path == "M0.0 100.0L25.0 75.0M75.0 25.0L100.0 0.0"


def test_one_moment_makes_no_chart():
    assert charts.over_time([], [charts.Series("n", "new", [])]) is None
    assert charts.over_time(TIMES[:1], [charts.Series("n", "new", [1])]) is None


@given(st.lists(st.integers(-(2**63), 2**63).map(lambda total: total / 1e9), min_size=5, max_size=5))
def test_any_metric_stays_inside_a_chart_with_a_few_levels(values):
    chart = charts.over_time(TIMES, [charts.Series("n", "new", values)])
    assert all(0 <= float(point.split()[1]) <= 100 for point in chart.lines[0].path[1:].split("L"))
    assert 2 <= len({level.text for level in chart.levels}) == len(chart.levels) <= 6
