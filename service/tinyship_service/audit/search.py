"""Finding entries. Each search walks one index, so its time hardly depends on the length of the log."""

from collections.abc import Collection, Iterable, Mapping
from functools import cache
from typing import Annotated, Any

from pydantic import AfterValidator, Field
from sqlalchemy import ColumnElement, Select, select, true
from sqlalchemy.orm import Session

from tinyship_protocol.log import LogError, entries
from tinyship_service.audit.events import Event
from tinyship_service.audit.proofs import Tampered
from tinyship_service.audit.tables import SUBJECTS, EntryRow
from tinyship_service.shapes import Ask, DeviceId, Line, Name, Page, PageSize, RowId, Sha256, Version, View

END = 2**62  # beyond every entry
_SAMPLE = 200  # how many entries of an index tell how sparse it is

Time = Annotated[
    str, AfterValidator(entries.read_time), Field(description="ISO 8601; UTC unless it names an offset.")
]


def events_named(name: str) -> list[Event]:
    """One event, or a family of them, such as `device`."""
    name = name.lower().removesuffix("*").removesuffix(".")
    if found := [event for event in Event if name in (event, event.partition(".")[0])]:
        return found
    family = [event.value for event in Event if event.startswith(name.partition(".")[0] + ".")]
    choices = family or dict.fromkeys(event.partition(".")[0] for event in Event)
    raise ValueError(f"use one of {', '.join(choices)}")


def _known_event(name: str) -> str:
    events_named(name)
    return name


class EntryQuery(Ask):
    event: Annotated[str, AfterValidator(_known_event)] | None = Field(
        None, description="An event such as `release.signed`, or a family such as `rollout`."
    )
    actor: Line | None = None
    model: Name | None = None
    version: Version | None = None
    profile: Name | None = None
    release: RowId | None = None
    sha256: Sha256 | None = None
    device: DeviceId | None = None
    rollout: Line | None = None
    since: Time | None = None
    until: Time | None = None
    oldest_first: bool = False
    after: RowId | None = None
    limit: PageSize = 100


class Entry(View):
    index: int
    time: str
    actor: str
    event: str
    details: dict[str, Any]


def listing(session: Session, query: EntryQuery) -> Page[Entry]:
    """Newest first, unless the query says otherwise."""
    start = position_at(session, query.since) if query.since else 0
    end = position_at(session, query.until) if query.until else END
    if query.after is not None:
        start, end = (
            (max(start, query.after + 1), end) if query.oldest_first else (start, min(end, query.after))
        )
    equal = query.model_dump(include={"actor", *SUBJECTS}, exclude_none=True)
    events = events_named(query.event) if query.event else None
    found = find(session, equal, events, range(start, end), query.limit + 1, query.oldest_first)
    items = [Entry(index=index, **entry) for index, entry in found[: query.limit]]
    return Page(items=items, next=str(items[-1].index) if len(found) > query.limit else None)


def after(session: Session, index: int, events: Collection[Event], limit: int = 100) -> list[Entry]:
    """These events past an index, oldest first. Indices have no gaps in time, so one serves as a cursor."""
    # Each event is read apart, so all must stop at one end, or the cursor could pass a new entry by.
    found = find(session, {}, events, range(index + 1, size(session)), limit)
    return [Entry(index=position, **entry) for position, entry in found]


def size(session: Session) -> int:
    last = session.scalar(select(EntryRow.position).order_by(EntryRow.position.desc()).limit(1))
    return 0 if last is None else last + 1


def position_at(session: Session, time: str) -> int:
    """How many entries the log had before any of them reached this time."""
    first = select(EntryRow.position).where(EntryRow.reached >= time)
    position = session.scalar(first.order_by(EntryRow.reached, EntryRow.position).limit(1))
    return size(session) if position is None else position


def find(
    session: Session,
    equal: Mapping[str, object],
    events: Collection[Event] | None,
    among: range = range(END),
    limit: int | None = None,
    oldest_first: bool = True,
) -> list[entries.Indexed]:
    """The entries whose indexed columns are `equal`, and whose event is one of `events`."""
    bounds = EntryRow.position >= among.start, EntryRow.position < min(among.stop, size(session))

    def walk(name: str, value: str | None) -> Select[int]:
        """Along one column's index, or with no value, along the table."""
        keys = [EntryRow.position] if value is None else [getattr(EntryRow, name), EntryRow.position]
        ordered = select(EntryRow.position).order_by(*(key if oldest_first else key.desc() for key in keys))
        # With `=`, PostgreSQL drops the column from the order, and then reads the table for a common value.
        return ordered.where(*bounds, true() if value is None else keys[0].in_([value, value]))

    @cache
    def sparseness(name: str, value: str) -> int:
        position = session.scalar(walk(name, value).offset(_SAMPLE).limit(1))
        return END if position is None else position if oldest_first else -position

    rows: list[tuple[int, bytes]] = []
    for event in [{}] if events is None else [{"event": event} for event in events]:
        wanted = {name: str(value) for name, value in {**equal, **event}.items()}
        # A planner cannot know that one model fills the log while one event is rare.
        lead = max(wanted, key=lambda name: len(wanted) > 1 and sparseness(name, wanted[name]), default="")
        others = (unindexed(name) == value for name, value in wanted.items() if name != lead)
        matching = walk(lead, wanted.get(lead)).add_columns(EntryRow.entry).where(*others)
        rows += session.execute(matching.limit(limit)).all()
    return decoded(sorted(rows, reverse=not oldest_first)[:limit])


def unindexed(column: str) -> ColumnElement[str]:
    """A column inside an expression, which keeps the planner off its index."""
    expression: ColumnElement[str] = getattr(EntryRow, column).concat("")
    return expression


def decoded(rows: Iterable[tuple[int, bytes]]) -> list[entries.Indexed]:
    found = []
    for position, entry in rows:
        try:
            found.append((position, entries.decode(entry)))
        except LogError:
            raise Tampered(f"Entry {position} cannot be read.") from None
    return found
