"""How a release leaves `checking`, and how a signed one is revoked. Nothing unproven is signed."""

import hashlib
from contextlib import suppress
from typing import Any

from sqlalchemy import select, update

from tinyship_gate.contract import contract_findings, in_force
from tinyship_gate.findings import Finding, error, note
from tinyship_gate.report import Report
from tinyship_protocol import cbor, documents
from tinyship_protocol.self_test import SelfTest
from tinyship_service.audit.events import Event
from tinyship_service.audit.log import record
from tinyship_service.database import Transaction
from tinyship_service.errors import Conflict, ServiceError
from tinyship_service.keys import sealing, trust
from tinyship_service.releases import catalog, jobs, profiles, transfers
from tinyship_service.releases.tables import JobRow, ReleaseRow, Status
from tinyship_service.server import COORDINATOR, Server
from tinyship_worker.blobs import BlobDamaged, BlobError
from tinyship_worker.jobs import JobFailed, SmokeJob, SmokeResult


def record_about(tx: Transaction, event: Event, release: ReleaseRow, **fields: Any) -> None:
    names = {"model": release.model, "version": release.version, "profile": release.profile}
    record(tx, event, release=release.id, sha256=release.sha256, **names, **fields)


def take(server: Server, result: SmokeResult) -> None:
    """If a key or the log is out of order, the job stays owed, and says why to whoever waits for it."""
    try:
        _take(server, result)
    except ServiceError as refusal:
        with server.write(COORDINATOR) as tx:
            trouble = f"The coordinator cannot sign it, and will try again: {refusal}"
            tx.execute(update(JobRow).filter_by(id=result.id).values(trouble=trouble))
        raise


def _take(server: Server, result: SmokeResult) -> None:
    with server.write(COORDINATOR) as tx:
        tx.lock("keys")
        tx.lock("releases")
        owed = tx.get(JobRow, result.id)
        if owed is None or not isinstance(job := jobs.load(owed), SmokeJob) or job.sha256 != result.sha256:
            return
        release = tx.get_one(ReleaseRow, owed.release_id)
        report = _with(catalog.report_of(release), *result.findings).model_copy(
            update={"smoke": result.smoke, "evaluation_sha256": job.evaluation and job.evaluation.sha256}
        )
        if not report.passed:
            reject(tx, release, report)
        elif result.unrunnable:
            release.report, release.unrunnable = report.model_dump_json().encode(), list(result.unrunnable)
        elif result.self_test is not None:
            _sign(
                server,
                tx,
                release,
                report,
                cbor.decode(SelfTest, bytes.fromhex(result.self_test)),
                result.arena,
            )
        else:
            return  # neither a fault nor a proof: the job stays owed
        jobs.cancel(tx, release.id)


def take_failure(server: Server, failure: JobFailed) -> None:
    """A worker's trouble is no verdict on the model, unless the stored bytes are gone."""
    with server.write(COORDINATOR) as tx:
        tx.lock("releases")
        if owed := tx.get(JobRow, failure.id):
            owed.trouble = f"A worker could not run the smoke test, and will try again: {failure.reason}"
            if owed.release_id is not None:
                with suppress(BlobError):  # the store is out of reach, which passes
                    stored_bytes(server, tx, tx.get_one(ReleaseRow, owed.release_id))


def stored_bytes(server: Server, tx: Transaction, release: ReleaseRow) -> bytes | None:
    """The bytes of a release that is checking, hashed afresh. If they are damaged, it is rejected."""
    try:
        return server.blobs.get(release.sha256)
    except BlobDamaged:
        finding = error(
            "stored-bytes-damaged",
            "blob store",
            "The stored bytes are missing, or no longer hash to the upload.",
            "Check the server's storage, then publish the file again under the same version.",
        )
        reject(tx, release, _with(catalog.report_of(release), finding))
        return None


def approve(tx: Transaction, release_id: int) -> catalog.ReleaseDetail:
    """Only the coordinator holds the release key, so an approval is recorded here and signed there."""
    tx.lock("releases")
    release = catalog.row(tx, release_id)
    if release.approved_by is None:
        if release.status != Status.CHECKING or not release.unrunnable:
            raise Conflict(
                f"{release.label} does not wait for approval, as a model that no worker can run does."
            )
        release.approved_by = tx.actor
        record_about(tx, Event.RELEASE_APPROVED, release, unrunnable=release.unrunnable)
    return catalog.detail(tx, release, tx.now)


def sign_approved(server: Server) -> None:
    approved = select(ReleaseRow).filter_by(status=Status.CHECKING).where(ReleaseRow.approved_by.is_not(None))
    with server.read() as session:
        if session.scalar(approved.limit(1)) is None:
            return
    with server.write(COORDINATOR) as tx:
        tx.lock("keys")
        tx.lock("releases")
        for release in tx.scalars(approved).all():
            finding = note(
                "approved-unrun",
                ", ".join(release.unrunnable),
                f"The model was not run, since no worker has this operator. "
                f"{release.approved_by} approved it.",
                "Roll it out in stages, and give the application a health check.",
            )
            _sign(server, tx, release, _with(catalog.report_of(release), finding), self_test=None, arena=0)


def revoke(tx: Transaction, release_id: int, reason: str) -> catalog.ReleaseDetail:
    tx.lock("releases")
    release = catalog.row(tx, release_id)
    if release.status == Status.REJECTED:
        raise Conflict(f"{release.label} was rejected and never offered, so there is nothing to revoke.")
    if release.status == Status.CHECKING:
        finding = error(
            "withdrawn", "release", f"{tx.actor} withdrew it. {reason}".strip(), "Publish it again."
        )
        reject(tx, release, _with(catalog.report_of(release), finding))
    elif release.status == Status.SIGNED:
        release.status, release.revoked_because = Status.REVOKED, reason
        record_about(tx, Event.RELEASE_REVOKED, release, reason=reason)
        tx.announce()
    return catalog.detail(tx, release, tx.now)


def reject(tx: Transaction, release: ReleaseRow, report: Report) -> None:
    jobs.cancel(tx, release.id)
    _decide(tx, release, report, Status.REJECTED)


def _sign(
    server: Server,
    tx: Transaction,
    release: ReleaseRow,
    report: Report,
    self_test: SelfTest | None,
    arena: int,
) -> None:
    # Two first uploads may both have passed before either set the contract.
    profile = profiles.get(tx, release.profile)
    earlier = catalog.contract(tx, release.model, release.profile)
    contract = in_force(profile, release.model, earlier) or report.contract
    report = _with(report, *contract_findings(report, profile, earlier)).model_copy(
        update={"contract": contract}
    )
    if contract is None or not report.passed:
        reject(tx, release, report)
        return
    if stored_bytes(server, tx, release) is None:
        return
    current = trust.current(tx).document
    inherited = catalog.security_version(tx, release.model, current.epoch)
    release.epoch, release.security_version = current.epoch, max(release.security_version, inherited)
    _decide(tx, release, report, Status.SIGNED)
    document = documents.Release(
        format=documents.FORMAT,
        fleet=current.fleet,
        model=release.model,
        version=release.version,
        profile=release.profile,
        runtime=documents.Runtime[profile.runtime.upper()],
        epoch=release.epoch,
        security_version=release.security_version,
        size=release.size,
        sha256=bytes.fromhex(release.sha256),
        contract_sha256=contract.digest(),
        report_sha256=hashlib.sha256(release.report).digest(),
        arena=arena,
        self_test=self_test,
    )
    sealing.seal(server, tx, release, document)
    transfers.request(server, tx, release)
    tx.announce()


def _decide(tx: Transaction, release: ReleaseRow, report: Report, status: Status) -> None:
    text = report.model_dump_json()
    release.status, release.report, release.decided_at = status, text.encode(), tx.now
    record_about(
        tx, Event.RELEASE_VERDICT, release, verdict="pass" if report.passed else "reject", report=text
    )


def _with(report: Report, *findings: Finding) -> Report:
    return report.model_copy(update={"findings": [*report.findings, *findings]})
