"""When each device was last heard from, and which have fallen silent."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

from sqlalchemy import JSON, Text, case, cast, exists, func, literal, select, update
from sqlalchemy.sql.selectable import TableValuedAlias

from tinyship_protocol.log.entries import timestamp
from tinyship_service.audit.events import Event
from tinyship_service.audit.log import record
from tinyship_service.database import Transaction
from tinyship_service.fleet.device import BATCH, Device, batches, touch
from tinyship_service.fleet.tables import DeviceRow, Presence, ServingRow, SlotRow
from tinyship_service.rollouts.tables import AttemptRow, CoverageRow, Step
from tinyship_service.server import COORDINATOR, Server

LOCK = "devices"  # taken by whatever locks more than one device, so that no two wait for each other
OUTAGE_SECONDS = 8
LONGEST_BACK_OFF = 600  # of an agent that cannot reach the server

Metrics = Mapping[str, Mapping[str, tuple[int, int]]]  # by model, then name


class Sighting(NamedTuple):
    """An idle check-in, until it is written."""

    time: float
    device: Device
    changes: int
    metrics: Metrics


def deadline(poll_seconds: int) -> int:
    """How long a device may go unheard."""
    return 5 * poll_seconds + 10


def heard(tx: Transaction, device: DeviceRow, time: float | None = None) -> None:
    if device.presence == Presence.SILENT:
        record(tx, Event.DEVICE_RETURNED, device=device.id, last_seen=timestamp(device.seen_at))
    device.presence, device.seen_at = Presence.ONLINE, time or tx.now


def write(tx: Transaction, sightings: Mapping[str, Sighting]) -> list[str]:
    """Returns the devices that have changed since they were cached. It costs a few statements in all."""
    by_second: dict[int, dict[str, int]] = defaultdict(dict)
    by_release: dict[tuple[str, int | None], dict[str, Any]] = defaultdict(dict)
    for name, (time, device, changes, metrics) in sightings.items():
        by_second[int(time)][name] = changes
        for model, measured in metrics.items():
            by_release[model, device.slot(model).running][name] = measured
    stale: list[str] = []
    connection = tx.connection()
    for second, cached in by_second.items():
        each = _table(cached)
        # Every row is updated, so that each device is locked before its slots are, as in a check-in.
        kept = (DeviceRow.seen_at > second) | (DeviceRow.presence == Presence.SILENT)
        latest = case((kept, DeviceRow.seen_at), else_=second)
        connection.execute(
            update(DeviceRow).where(DeviceRow.id.in_(select(each.c.key))).values(seen_at=latest)
        )
        stored = select(cast(DeviceRow.changes, Text)).where(DeviceRow.id == each.c.key).scalar_subquery()
        stale += connection.scalars(
            select(each.c.key).where(stored.is_distinct_from(cast(each.c.value, Text)))
        )
    for batch in batches(stale):  # a sweep may have passed between a sighting and now
        silent = select(DeviceRow).where(DeviceRow.id.in_(batch)).filter_by(presence=Presence.SILENT)
        for row in tx.scalars(silent).all():
            heard(tx, row, sightings[row.id].time)
    for (model, release), by_device in by_release.items():
        each = _table(by_device)
        # Adding 0 keeps the planner from walking every device that runs the release.
        same = SlotRow.device == each.c.key, SlotRow.model == model, SlotRow.running + 0 == (release or 0)
        connection.execute(update(SlotRow).where(*same).values(metrics=each.c.value))
    return stale


def _table(by_device: Mapping[str, Any]) -> TableValuedAlias:
    return func.json_each(literal(by_device, JSON)).table_valued("key", "value")


def beat(tx: Transaction, unbroken: bool) -> None:
    """Note that the API is serving. `unbroken` says that this process has been since its last beat."""
    serving = tx.get(ServingRow, 1)
    if serving is None:
        tx.add(ServingRow(id=1, since=tx.now, until=tx.now, swept_at=0))
        return
    if not unbroken and (outage := tx.now - serving.until) > OUTAGE_SECONDS:
        serving.since = tx.now + min(outage, LONGEST_BACK_OFF)
    serving.until = max(serving.until, tx.now)


def sweep(server: Server) -> None:
    """Mark the devices that went unheard for the deadline, which runs only while the API is serving."""
    patience = deadline(server.settings.poll_seconds)
    with server.read() as session:
        serving = session.get(ServingRow, 1)
        if serving is None or serving.until < serving.swept_at + patience / 20:
            return
        cutoff = serving.until - patience
        if cutoff < serving.since:
            return
        unheard = DeviceRow.presence == Presence.ONLINE, DeviceRow.seen_at < cutoff
        ids = session.scalars(select(DeviceRow.id).where(*unheard).limit(BATCH)).all()
    with server.write(COORDINATOR) as tx:
        tx.lock(LOCK)
        if len(ids) < BATCH:
            tx.execute(update(ServingRow).values(swept_at=serving.until))
        fallen = update(DeviceRow).where(DeviceRow.id.in_(ids), *unheard).values(presence=Presence.SILENT)
        if last_seen := dict(
            tx.connection().execute(fallen.returning(DeviceRow.id, DeviceRow.seen_at)).all()
        ):
            _fall_silent(tx, last_seen)


def _fall_silent(tx: Transaction, last_seen: Mapping[str, float]) -> None:
    for device, time in last_seen.items():
        record(tx, Event.DEVICE_SILENT, device=device, last_seen=timestamp(time))
    theirs = update(AttemptRow).where(AttemptRow.device.in_(last_seen))
    # A device that defers is told to activate at each poll, and may have been switched off or have tried.
    # Only a canary counts as having tried, or a release that kills devices would take them one by one.
    unproven = exists().where(
        CoverageRow.rollout == AttemptRow.rollout,
        CoverageRow.profile == AttemptRow.profile,
        ~CoverageRow.proven,
    )
    activated = theirs.where(
        (AttemptRow.step == Step.ACTIVATING) | (AttemptRow.step == Step.DEFERRED) & unproven
    )
    tx.connection().execute(
        activated.values(step=Step.SILENT, reason="silent after activation", lease_until=None)
    )
    # A slow download is silent too, so its slot lasts until the lease runs out.
    others = (Step.WAITING, Step.DOWNLOADING, Step.STAGED, Step.DEFERRED, Step.STALLED)
    tx.connection().execute(theirs.where(AttemptRow.step.in_(others)).values(step=Step.OFFLINE))
    touch(tx, list(last_seen))
