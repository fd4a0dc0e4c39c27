"""An upload: the static gate now, and for a model that passes it, a smoke test on a worker."""

from typing import Annotated

from pydantic import Field, StringConstraints
from sqlalchemy.orm import Session

from tinyship_gate import static
from tinyship_gate.profile import Profile
from tinyship_gate.report import Report
from tinyship_service.audit.events import Event
from tinyship_service.auth.roles import Caller, Role
from tinyship_service.database import Transaction
from tinyship_service.errors import Conflict, Forbidden, Invalid
from tinyship_service.keys import trust
from tinyship_service.releases import catalog, jobs, profiles, verdicts
from tinyship_service.releases.tables import EvaluationRow, ReleaseRow, Status
from tinyship_service.server import Server
from tinyship_service.shapes import Ask, Name, Version
from tinyship_worker.jobs import Evaluation, SmokeJob

Pair = Annotated[str, StringConstraints(pattern=r"^[^\x00-\x1f\x7f=]{1,64}=[^\x00-\x1f\x7f]{0,500}$")]


class Upload(Ask):
    model: Name
    version: Version
    profile: Name = "default"
    meta: list[Pair] = Field([], max_length=32, description="KEY=VALUE, such as the commit or the data set.")
    security_version: int | None = Field(None, ge=0, lt=2**32, description="Only an admin may raise it.")


def publish(server: Server, caller: Caller, upload: Upload, data: bytes) -> catalog.ReleaseDetail:
    with server.read() as session:
        profile = profiles.get(session, upload.profile)
        contract = catalog.contract(session, upload.model, profile.name)
    report = static.check(data, profile, upload.model, contract)
    if report.passed:
        server.blobs.put(data)  # before the row, so that an acknowledged upload is never lost
    with server.write(caller.actor) as tx:
        tx.lock("releases")
        release = tx.scalar(catalog.holding(upload.model, upload.version).filter_by(profile=profile.name))
        if release is not None:
            _require_same(release, upload, report)
            return catalog.detail(tx, release, tx.now)
        if (current := profiles.get(tx, profile.name)) != profile:
            profile, report = current, static.check(data, current, upload.model, contract)
            server.blobs.put(data)
        release = ReleaseRow(
            model=upload.model,
            version=upload.version,
            profile=profile.name,
            sha256=report.sha256,
            size=len(data),
            status=Status.CHECKING,
            security_version=_raised_security_version(tx, caller, upload),
            meta=dict(pair.split("=", 1) for pair in upload.meta),
            uploaded_by=tx.actor,
            uploaded_at=tx.now,
            report=b"",
        )
        tx.add(release)
        tx.flush()
        verdicts.record_about(tx, Event.RELEASE_UPLOADED, release, size=release.size, meta=release.meta)
        start_checking(server, tx, release, profile, report)
        return catalog.detail(tx, release, tx.now)


def start_checking(
    server: Server, tx: Transaction, release: ReleaseRow, profile: Profile, report: Report
) -> None:
    """Act on a fresh static report. Whatever was under way or approved before it no longer counts."""
    jobs.cancel(tx, release.id)
    release.unrunnable, release.approved_by = [], None
    if not report.passed:
        return verdicts.reject(tx, release, report)
    release.report = report.model_dump_json().encode()
    evaluation = tx.get(EvaluationRow, release.model)
    baseline = catalog.deployed(tx, release.model, release.profile) if evaluation else None
    job = SmokeJob(
        id=jobs.new_id(),
        sha256=release.sha256,
        model=release.model,
        profile=profile,
        evaluation=Evaluation.model_validate(evaluation, from_attributes=True) if evaluation else None,
        baseline_sha256=baseline.sha256 if baseline else None,
    )
    return jobs.add(server, tx, job, release.id)


def _require_same(release: ReleaseRow, upload: Upload, report: Report) -> None:
    if release.sha256 != report.sha256:
        raise Conflict(
            f"{release.label} is already {release.status} for profile {release.profile}, with other bytes "
            f"({release.sha256[:12]}). A release never changes: publish this file under a new version."
        )
    if (upload.security_version or 0) > release.security_version:
        raise Conflict(f"{release.label} exists with a lower security version. Publish under a new version.")


def _raised_security_version(session: Session, caller: Caller, upload: Upload) -> int:
    """0 stands for "inherit", which is settled as the release is signed."""
    if upload.security_version is None:
        return 0
    inherited = catalog.security_version(session, upload.model, trust.current(session).document.epoch)
    if upload.security_version < inherited:
        raise Invalid(f"The security version of {upload.model} is already {inherited}, and it never falls.")
    if upload.security_version > inherited and not caller.may(Role.ADMIN):
        raise Forbidden("Only an admin may raise the security version, since that ends rollback.")
    return upload.security_version
