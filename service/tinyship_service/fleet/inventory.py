"""Which devices there are, and what they run."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from enum import StrEnum
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, TypeAdapter, model_validator
from sqlalchemy import ColumnElement, Select, SQLColumnExpression, exists, func, select
from sqlalchemy.orm import Session, aliased

from tinyship_service.fleet.device import labels_of
from tinyship_service.fleet.shapes import MAX_LABELS, Labels
from tinyship_service.fleet.tables import DeviceRow, LabelRow, Presence, SlotRow, UpdateState
from tinyship_service.releases.tables import ReleaseRow, Status
from tinyship_service.shapes import Ask, DeviceId, Line, Name, Page, PageSize, Version, View

_LABELS: TypeAdapter[dict[str, str]] = TypeAdapter(Labels)
Moment = Annotated[datetime, AfterValidator(lambda time: time.replace(tzinfo=time.tzinfo or UTC))]


class Condition(StrEnum):
    """What devices can be listed by."""

    ONLINE = "online"
    SILENT = "silent"
    RETIRED = "retired"
    HELD = "held"
    PINNED = "pinned"
    UPDATING = "updating"
    FAILED = "failed"  # its last order did
    REVOKED = "revoked"  # it runs a revoked release


class DeviceQuery(Ask):
    label: list[Line] = Field([], max_length=MAX_LABELS, description="KEY=VALUE; all must hold.")
    profile: Name | None = None
    model: Name | None = Field(None, description="Devices that run it.")
    version: Version | None = None
    state: Condition | None = Field(None, description="Without it, all but the retired.")
    search: Line | None = Field(None, description="Part of the id.")
    seen_before: Moment | None = None
    seen_since: Moment | None = None
    after: DeviceId | None = None
    limit: PageSize = 100

    @property
    def labels(self) -> dict[str, str]:
        return _LABELS.validate_python(dict(each.partition("=")[::2] for each in self.label))

    @model_validator(mode="after")
    def _labels_are_pairs(self) -> Self:
        try:
            sound = len(self.labels) == len(set(self.label))
        except ValueError:
            sound = False
        if not sound:
            raise ValueError("give each label once, as KEY=VALUE")
        return self


class Running(View):
    version: str | None
    revoked: bool
    pin: str | None
    update: UpdateState | None = Field(description="Of its last order, unless that was confirmed.")


class Device(View):
    id: str
    profile: str
    state: Presence
    held: str | None = Field(description="Why it gets no orders until an operator releases it.")
    labels: dict[str, str]
    models: dict[str, Running]
    enrolled_at: datetime
    seen_at: datetime


class Share(View):
    model: str
    version: str
    profile: str
    release: int
    revoked: bool
    devices: int


class Summary(View):
    devices: int = Field(description="All but the retired.")
    online: int
    silent: int
    retired: int
    held: int
    updating: int
    failed: int
    revoked: int = Field(description="Models that run a revoked release.")
    versions: list[Share]


def has_labels(labels: Mapping[str, str], device: SQLColumnExpression[str]) -> list[ColumnElement[bool]]:
    """Conditions that join a row for each label, so that the planner may start from a rare one."""
    conditions = []
    for key, value in labels.items():
        label = aliased(LabelRow)
        conditions += [label.device == device, label.key == key, label.value == value]
    return conditions


def census(session: Session, *only: ColumnElement[bool]) -> list[Share]:
    """How many devices run each release, by model and newest first."""
    devices = select(func.count()).where(SlotRow.running == ReleaseRow.id).scalar_subquery().label("devices")
    names = ReleaseRow.model, ReleaseRow.version, ReleaseRow.profile, ReleaseRow.id.label("release")
    found = select(*names, (ReleaseRow.status == Status.REVOKED).label("revoked"), devices).where(*only)
    rows = session.execute(found.order_by(ReleaseRow.model, ReleaseRow.id.desc()))
    return [Share.model_validate(row) for row in rows if row.devices]


def running(session: Session, model: str, profile: str) -> dict[int, int]:
    shares = census(session, ReleaseRow.model == model, ReleaseRow.profile == profile)
    return {share.release: share.devices for share in shares}


def summary(session: Session) -> Summary:
    presences = dict(
        session.execute(select(DeviceRow.presence, func.count()).group_by(DeviceRow.presence)).all()
    )
    by_presence = {presence.value: presences.get(presence, 0) for presence in Presence}
    ordered = select(func.count(SlotRow.device.distinct()))
    versions = census(session)
    return Summary(
        devices=by_presence[Presence.ONLINE] + by_presence[Presence.SILENT],
        **by_presence,
        **{
            state.value: session.scalars(ordered.filter_by(update_state=state)).one() for state in UpdateState
        },
        held=session.scalars(select(func.count()).where(DeviceRow.held.is_not(None))).one(),
        revoked=sum(share.devices for share in versions if share.revoked),
        versions=versions,
    )


def listing(session: Session, query: DeviceQuery) -> Page[Device]:
    """By id."""
    pages = [page.limit(query.limit + 1).subquery() for page in _selections(session, query)]
    found = select(DeviceRow).order_by(DeviceRow.id).limit(query.limit + 1)
    ids = {device_id for page in pages for device_id in session.scalars(select(page))}
    rows = session.scalars(found.where(DeviceRow.id.in_(ids))).all()
    items = described(session, rows[: query.limit])
    return Page(items=items, next=items[-1].id if len(rows) > query.limit else None)


def described(session: Session, rows: Sequence[DeviceRow]) -> list[Device]:
    ids = [row.id for row in rows]
    labels = labels_of(session, ids)
    models: dict[str, dict[str, Running]] = defaultdict(dict)
    slots = select(
        SlotRow.device,
        SlotRow.model,
        SlotRow.pin,
        SlotRow.update_state,
        ReleaseRow.version,
        ReleaseRow.status,
    )
    slots = slots.outerjoin(ReleaseRow, ReleaseRow.id == SlotRow.running).where(SlotRow.device.in_(ids))
    for device, model, pin, update, version, status in session.execute(slots):
        models[device][model] = Running(
            version=version, revoked=status == Status.REVOKED, pin=pin, update=update
        )
    return [
        Device(
            **{name: getattr(row, name) for name in ("id", "profile", "held", "enrolled_at", "seen_at")},
            state=Presence(row.presence),
            labels=labels[row.id],
            models=models[row.id],
        )
        for row in rows
    ]


def _selections(session: Session, query: DeviceQuery) -> Iterator[Select[str]]:
    """Each walks one index in the order of ids, so a page costs the same in a fleet of any size."""
    of_releases = [
        getattr(ReleaseRow, name) == value for name in ("model", "version") if (value := getattr(query, name))
    ]
    if query.state is Condition.REVOKED:
        of_releases.append(ReleaseRow.status == Status.REVOKED)
    of_slots: list[ColumnElement[bool]] = []
    if query.state in (Condition.UPDATING, Condition.FAILED):
        of_slots.append(SlotRow.update_state == query.state)
    elif query.state is Condition.PINNED:
        of_slots.append(SlotRow.pin.is_not(None))

    labels = dict(query.labels)
    walks: list[tuple[Any, list[ColumnElement[bool]]]] = [(DeviceRow.id, [])]
    if of_releases:
        in_use = select(ReleaseRow.id).where(*of_releases, exists().where(SlotRow.running == ReleaseRow.id))
        walks = [(SlotRow.device, [SlotRow.running == each, *of_slots]) for each in session.scalars(in_use)]
    elif of_slots:
        walks = [(SlotRow.device, of_slots)]
    elif labels:
        key, value = labels.popitem()
        walks = [(LabelRow.device, [LabelRow.key == key, LabelRow.value == value])]
    for device, walked in walks:
        found = select(device).where(*walked, *_of_devices(query), *has_labels(labels, device))
        found = found if device is DeviceRow.id else found.where(DeviceRow.id == device).distinct()
        yield found.where(device > (query.after or "")).order_by(device)


def _of_devices(query: DeviceQuery) -> Iterator[ColumnElement[bool]]:
    if query.state in (Condition.ONLINE, Condition.SILENT, Condition.RETIRED):
        yield DeviceRow.presence == query.state
    else:
        yield DeviceRow.presence != Presence.RETIRED
    if query.state is Condition.HELD:
        yield DeviceRow.held.is_not(None)
    if query.profile:
        yield DeviceRow.profile == query.profile
    if query.search:
        yield DeviceRow.id.icontains(query.search.strip(), autoescape=True)
    if query.seen_before:
        yield DeviceRow.seen_at < query.seen_before.timestamp()
    if query.seen_since:
        yield DeviceRow.seen_at >= query.seen_since.timestamp()
