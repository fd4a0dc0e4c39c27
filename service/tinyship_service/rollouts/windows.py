"""Maintenance windows: local times of day, on some days of the week, in which devices may activate."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
DAY = 24 * 60
_WINDOW = re.compile(r"([a-z, -]*?) *(\d\d?):([0-5]\d) *- *(\d\d?):([0-5]\d)", re.ASCII)


@dataclass(frozen=True, slots=True)
class Window:
    days: frozenset[int]  # on which it opens; it may close on the next
    start: int  # minutes
    length: int

    def contains(self, local: datetime) -> bool:
        days_ago, since = divmod(local.hour * 60 + local.minute - self.start, DAY)
        return since < self.length and (local.weekday() + days_ago) % 7 in self.days


def parse(text: str) -> Window:
    found = _WINDOW.fullmatch(text.strip().lower().replace("\N{EN DASH}", "-"))
    if not found:
        raise ValueError(f"{text!r} is no window. Write it like 02:00-05:00 or 'Mon-Fri 22:00-04:00'.")
    start, end = (int(found[n]) * 60 + int(found[n + 1]) for n in (2, 4))
    if start >= DAY or end > DAY or start == end:
        raise ValueError(f"{text!r} needs two different times from 00:00 to 24:00.")
    return Window(_days(found[1]), start, (end - start) % DAY or DAY)


def _days(text: str) -> frozenset[int]:
    days: set[int] = set()
    for span in text.split(",") if text else ["mon-sun"]:
        first, _, last = span.partition("-")
        start = _day(first)
        days.update((start + n) % 7 for n in range((_day(last or first) - start) % 7 + 1))
    return frozenset(days)


def _day(text: str) -> int:
    name = text.strip()
    for number, day in enumerate(DAYS):
        if len(name) >= 3 and day.startswith(name):
            return number
    raise ValueError(f"{name!r} is no day of the week. Write days like Mon-Fri or Sat,Sun.")


@cache
def _zones() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones() - {"localtime"}}


def zone_name(text: str) -> str:
    name = "UTC" if text.upper() == "UTC" else _zones().get(text.strip().lower())
    if name is None:
        raise ValueError(f"{text!r} is no time zone. Use a name such as Europe/Berlin or UTC.")
    return name


def is_open(windows: Iterable[Window], zone: str, now: float) -> bool:
    local = datetime.fromtimestamp(now, ZoneInfo(zone))
    return any(window.contains(local) for window in windows)
