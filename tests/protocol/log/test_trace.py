import pytest

from tinyship_protocol.log import entries, trace
from tinyship_protocol.log.entries import Event, timestamp

A, B = ({"model": "m", "version": name, "sha256": name * 64} for name in "ab")


def log(*story):
    """Each step is at its own number of seconds."""
    lines = (entries.encode(at, "x", event, {"device": "d", **details}) for at, event, details in story)
    return list(enumerate(map(entries.decode, lines)))


LIFE = log(
    (10, Event.DEVICE_ENROLLED, {}),
    (20, Event.DEVICE_CONFIRMED, A),
    (30, Event.DEVICE_REVERTED, B | {"reason": "self test failed"}),
    (35, Event.DEVICE_CONFIRMED, B | {"device": "other"}),
    (50, Event.DEVICE_SILENT, {"last_seen": timestamp(40)}),
    (60, Event.DEVICE_RETURNED, {"last_seen": timestamp(40)}),
    (70, Event.DEVICE_CONFIRMED, B),
    (80, Event.DEVICE_RUNNING, {"model": "m", "sha256": None}),
    (85, Event.DEVICE_RUNNING, A),
    (90, Event.DEVICE_RETIRED, {}),
)


@pytest.mark.parametrize(
    ("at", "versions", "doubt"),
    [
        (5, [], "not enrolled"),
        (15, [], None),
        (20, ["a"], None),
        (30, ["a"], None),
        (45, ["a"], "not heard from"),
        (65, ["a"], None),
        (70, ["b"], None),
        (82, [], None),
        (87, ["a"], None),
        (95, [], "retired"),
    ],
)
def test_a_device_is_traced_to_what_it_last_reported(at, versions, doubt):
    traced = trace.of_device("d", LIFE, timestamp(at))
    assert [run.version for run in traced.running] == versions
    assert doubt in traced.doubt if doubt else traced.doubt is None
    assert traced.gaps == [trace.Gap(timestamp(40), timestamp(60))]


def test_a_time_past_the_log_is_in_doubt():
    assert "log ends" in trace.of_device("d", LIFE[:2], timestamp(21)).doubt
    assert "end of the log" in trace.of_device("d", LIFE[:5], None).doubt


def test_a_model_is_traced_to_each_time_that_it_ran():
    assert [
        (run.device, run.start, run.end, run.reverted) for run in trace.of_model("b" * 64, LIFE).runs
    ] == [
        ("d", timestamp(30), timestamp(30), "self test failed"),
        ("other", timestamp(35), None, None),
        ("d", timestamp(70), timestamp(80), None),
    ]


@pytest.mark.parametrize("odd", [None, 7, [], {"a": []}, "text"])
def test_details_of_any_type_break_no_trace(odd):
    names = ("model", "version", "release", "meta", "report", "reason", "last_seen", "key", "verdict")
    story = log(*((1, event, dict.fromkeys(names, odd) | {"sha256": "a"}) for event in Event))
    assert len(trace.of_model("a", story).uploads) == 1
    assert trace.of_device("d", story, None).enrolled_at == timestamp(1)


@pytest.mark.parametrize(
    "typed",
    [
        "2027-03-01",
        "2027-03-01 00:00",
        "2027-03-01t00:00:00z",
        " 2027-03-01 00:00:00 UTC",
        "2027-03-01T01:00+01:00",
    ],
)
def test_times_are_read_as_people_write_them(typed):
    assert entries.read_time(typed) == "2027-03-01T00:00:00.000000Z"


@pytest.mark.parametrize("typed", ["", "yesterday", "01/03/2027", "0001-01-01T00:00+01:00"])
def test_an_unclear_time_is_refused_with_an_example(typed):
    with pytest.raises(ValueError, match="2027-03-01"):
        entries.read_time(typed)
