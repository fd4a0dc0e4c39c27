"""Looking releases up, and what callers see of them."""

from datetime import datetime

from pydantic import Field
from sqlalchemy import Select, func, select
from sqlalchemy.orm import Session

from tinyship_gate.contract import Contract
from tinyship_gate.report import Finding, Report
from tinyship_service.errors import NotFound
from tinyship_service.fleet import inventory
from tinyship_service.releases import jobs, transfers
from tinyship_service.releases.tables import JobRow, ReleaseRow, Status
from tinyship_service.shapes import Ask, Name, Page, PageSize, RowId, Sha256, Version, View


class ReleaseQuery(Ask):
    model: Name | None = None
    version: Version | None = None
    profile: Name | None = None
    status: Status | None = None
    sha256: Sha256 | None = None
    after: RowId | None = None
    limit: PageSize = 100


class Release(View):
    id: int
    model: str
    version: str
    profile: str
    status: Status
    sha256: str
    size: int
    epoch: int
    security_version: int
    meta: dict[str, str]
    uploaded_by: str
    uploaded_at: datetime
    decided_at: datetime | None
    unrunnable: list[str] = Field(description="Custom operators that no worker can run.")
    approved_by: str | None
    unfit: str | None = Field(description="Why it is no longer offered, after a change to its profile.")
    revoked_because: str | None
    key_id: str | None
    log_index: int | None


class ReleaseDetail(Release):
    document_id: str | None = Field(description="The id of the signed document, by which devices know it.")
    waiting: str | None = Field(description="What a release that is still checking waits for.")
    blocked: bool = Field(description="Whether that wait lasts until someone acts.")
    findings: list[Finding]
    report: Report
    transfers: list[transfers.Transfer]


def row(session: Session, release_id: int) -> ReleaseRow:
    found = session.get(ReleaseRow, release_id)
    if found is None:
        raise NotFound(f"There is no release {release_id}. See `tinyship release list`.")
    return found


def report_of(release: ReleaseRow) -> Report:
    return Report.model_validate_json(release.report)


def holding(model: str, version: str) -> Select[ReleaseRow]:
    """The releases that hold a version: at most one for each profile."""
    return (
        select(ReleaseRow).filter_by(model=model, version=version).where(ReleaseRow.status != Status.REJECTED)
    )


def find(session: Session, model: str, version: str) -> list[ReleaseRow]:
    if rows := list(session.scalars(holding(model, version).order_by(ReleaseRow.profile))):
        return rows
    if session.scalar(select(ReleaseRow.id).filter_by(model=model, version=version).limit(1)):
        raise NotFound(f"{model}@{version} was rejected. `tinyship release show {model}@{version}` says why.")
    raise NotFound(f"There is no release {model}@{version}. See `tinyship release list`.")


def listing(session: Session, query: ReleaseQuery) -> Page[Release]:
    """Newest first."""
    found = select(ReleaseRow).filter_by(**query.model_dump(exclude={"after", "limit"}, exclude_none=True))
    if query.after is not None:
        found = found.where(ReleaseRow.id < query.after)
    rows = session.scalars(found.order_by(ReleaseRow.id.desc()).limit(query.limit + 1)).all()
    items = [Release.model_validate(release) for release in rows[: query.limit]]
    return Page(items=items, next=str(items[-1].id) if len(rows) > query.limit else None)


def detail(session: Session, release: ReleaseRow, now: float) -> ReleaseDetail:
    report = report_of(release)
    waiting, blocked = _waiting(session, release, now) if release.status == Status.CHECKING else (None, False)
    return ReleaseDetail(
        **dict(Release.model_validate(release)),
        document_id=release.document_id.hex() if release.document_id else None,
        waiting=waiting,
        blocked=blocked,
        findings=report.findings,
        report=report,
        transfers=transfers.of(session, release),
    )


def _waiting(session: Session, release: ReleaseRow, now: float) -> tuple[str, bool]:
    if job := session.scalar(select(JobRow).filter_by(release_id=release.id)):
        return jobs.waiting(session, job, now)
    if release.approved_by:
        return "The coordinator is about to sign it.", False
    return (
        f"No worker can run {', '.join(release.unrunnable)}, so the model is untested. "
        f"An admin can sign it as it is with `tinyship release approve {release.label}`."
    ), True


def contract(session: Session, model: str, profile: str) -> Contract | None:
    """The contract where the profile is silent. Each signed report hands on the one that it was held to."""
    newest = session.scalar(
        select(ReleaseRow)
        .filter_by(model=model, profile=profile)
        .where(ReleaseRow.log_index.is_not(None))
        .order_by(ReleaseRow.log_index.desc())
        .limit(1)
    )
    return report_of(newest).contract if newest else None


def security_version(session: Session, model: str, epoch: int) -> int:
    """The number that a new release inherits. A revoked one counts: devices may have confirmed it."""
    signed = ReleaseRow.model == model, ReleaseRow.epoch == epoch, ReleaseRow.document_id.is_not(None)
    return session.scalar(select(func.max(ReleaseRow.security_version)).where(*signed)) or 0


def deployed(session: Session, model: str, profile: str) -> ReleaseRow | None:
    """The release that most devices run."""
    running = inventory.running(session, model, profile)
    most = max(running, key=lambda release_id: (running[release_id], release_id), default=None)
    return None if most is None else row(session, most)
