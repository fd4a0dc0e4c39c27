"""Patches and compressed copies of signed releases. Workers build them, and no rollout waits for one."""

from collections import Counter

from pydantic import Field
from sqlalchemy import select
from sqlalchemy.orm import Session

from tinyship_service.database import Transaction
from tinyship_service.fleet import inventory
from tinyship_service.releases import jobs
from tinyship_service.releases.tables import JobRow, ReleaseRow, TransferRow
from tinyship_service.rollouts import wanted
from tinyship_service.server import COORDINATOR, Server
from tinyship_service.shapes import View
from tinyship_worker.jobs import DeltaJob, DeltaResult

NO_BASE = ""
MAX_BASES = 32  # devices on a rarer release than these fetch the compressed model


class Transfer(View):
    base_version: str | None = Field(
        description="The version that it patches; null for the compressed model."
    )
    size: int | None = Field(description="Bytes on air; null while a worker is building it.")
    related: bool | None = Field(description="Whether the new weights descend from the base's.")


def of(session: Session, release: ReleaseRow) -> list[Transfer]:
    rows = session.scalars(
        select(TransferRow).filter_by(model_sha256=release.sha256).order_by(TransferRow.base_sha256)
    ).all()
    bases = select(ReleaseRow.sha256, ReleaseRow.version).filter_by(
        model=release.model, profile=release.profile
    )
    bases = bases.where(
        ReleaseRow.sha256.in_([t.base_sha256 for t in rows]), ReleaseRow.document_id.is_not(None)
    )
    versions = {NO_BASE: None, **dict(session.execute(bases).all())}
    return [
        Transfer(base_version=versions[t.base_sha256], size=t.size, related=t.related)
        for t in rows
        if t.base_sha256 in versions
    ]


def lacking(session: Session, release: ReleaseRow) -> set[str]:
    """The bases that devices run and from which no patch to this release has been asked for."""
    running = Counter(inventory.running(session, release.model, release.profile))
    commonest = [release_id for release_id, _ in running.most_common(MAX_BASES)]
    bases = {NO_BASE, *session.scalars(select(ReleaseRow.sha256).where(ReleaseRow.id.in_(commonest)))}
    asked = session.scalars(select(TransferRow.base_sha256).filter_by(model_sha256=release.sha256))
    return bases - {release.sha256, *asked}


def request(server: Server, tx: Transaction, release: ReleaseRow) -> None:
    for base in sorted(lacking(tx, release), reverse=True):
        tx.add(TransferRow(model_sha256=release.sha256, base_sha256=base))
        jobs.add(server, tx, DeltaJob(id=jobs.new_id(), sha256=release.sha256, base_sha256=base or None))


def request_wanted(server: Server) -> None:
    """Devices that return or roll back run releases that no one ran when the wanted one was signed."""
    with server.read() as session:
        releases = session.scalars(select(ReleaseRow).where(ReleaseRow.id.in_(wanted.releases(session))))
        behind = [release for release in releases.all() if release.offered and lacking(session, release)]
    for release in behind:
        with server.write(COORDINATOR) as tx:
            tx.lock("releases")
            request(server, tx, release)


def take(server: Server, result: DeltaResult) -> None:
    with server.write(COORDINATOR) as tx:
        tx.lock("releases")
        owed = tx.get(JobRow, result.id)
        if owed is None or not isinstance(job := jobs.load(owed), DeltaJob):
            return
        tx.delete(owed)
        transfer = tx.get_one(TransferRow, (job.sha256, job.base_sha256 or NO_BASE))
        transfer.sha256, transfer.size, transfer.related = result.patch_sha256, result.size, result.related
        tx.announce()
