"""How pages write numbers, sizes, times and the service's own sentences."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from markupsafe import Markup, escape

_SPANS = (("d", 86400), ("h", 3600), ("min", 60), ("s", 1))


def number(value: float | None) -> str:
    if value is None:
        return "\N{EN DASH}"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def percent(part: float, whole: float) -> str:
    """Rounding never makes some look like none, or most like all."""
    share = 100 * part / whole if whole else 0
    return "<1%" if 0 < share < 1 else ">99%" if 99 < share < 100 else f"{share:.0f}%"


def size(count: int) -> str:
    for unit, scale in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if count >= scale:
            return f"{count / scale:,.1f} {unit}"
    return f"{count} B"


def span(seconds: int) -> str:
    """Exactly, in the largest unit that divides it."""
    unit, scale = next((unit, scale) for unit, scale in _SPANS if seconds % scale == 0)
    return f"{seconds // scale:,} {unit}" if seconds else "none"


def _time(time: datetime | str) -> datetime:
    return (datetime.fromisoformat(time) if isinstance(time, str) else time).astimezone(UTC)


def moment(time: datetime | str) -> str:
    return f"{_time(time):%Y-%m-%d %H:%M:%S}"


def ago(time: datetime | str, now: float) -> Markup:
    seconds = now - _time(time).timestamp()
    rough = (f"{seconds // scale:,.0f} {unit} ago" for unit, scale in _SPANS if seconds >= 2 * scale)
    return Markup('<time title="{} UTC">{}</time>').format(moment(time), next(rough, "just now"))


def words(name: str) -> str:
    """`rollout.rolled_back` as `Rollout rolled back`."""
    return re.sub(r"[._]", " ", name).capitalize()


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:] + "." * (not text.endswith((".", "?", "!")))


def prose(text: str) -> Markup:
    """Escaped, with the log's timestamps as pages write them, and with commands set as code."""
    text = re.sub(r"(\d{4}-\d\d-\d\d)T([\d:]{8})\.\d{6}Z", r"\1 \2 UTC", str(escape(text)))
    return Markup(re.sub(r"`(tinyship[^`]*)`", r"<code>\1</code>", text))


FILTERS: dict[str, Callable[..., Any]] = {
    each.__name__: each
    for each in (number, counted, percent, size, span, moment, ago, words, sentence, prose)
}
