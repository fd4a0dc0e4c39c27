"""Traces from the database: the indexes find the few entries that a trace of the whole log would use."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from tinyship_protocol.log import entries, trace
from tinyship_protocol.log.trace import DeviceTrace, ModelTrace
from tinyship_service.audit import search
from tinyship_service.audit.tables import EntryRow


def of_model(session: Session, sha256: str, after: int | None = None, limit: int = 100) -> ModelTrace:
    """Every upload of these bytes, and one page of the times they ran, oldest first."""
    these = {"sha256": sha256}
    later = range(0 if after is None else after + 1, search.size(session))
    starts = search.find(session, these, trace.RUN_STARTS, later, limit + 1)
    page = dict(starts[:limit])
    ends = select(EntryRow.position, EntryRow.entry).where(
        EntryRow.device.in_({str(entry["details"].get("device")) for entry in page.values()}),
        EntryRow.position > min(page, default=0),
        search.unindexed("event").in_(trace.RUN_ENDS),
    )
    story = search.find(session, these, trace.RELEASE_EVENTS) + search.decoded(session.execute(ends))
    traced = trace.of_model(sha256, sorted((dict(story) | page).items()))
    traced.runs = [run for run in traced.runs if run.index in page]
    traced.next = str(max(page)) if len(starts) > limit else None
    return traced


def of_device(session: Session, device: str, now: float, at: str | None = None) -> DeviceTrace:
    return trace.of_device(device, search.find(session, {"device": device}, None), at, entries.timestamp(now))
