"""Work owed to workers. A job stays in SQL until it is answered, and is sent again when its lease ends.

Celery's own redelivery is not used: it either loses the task of a killed worker or repeats it for ever.
"""

import logging
import secrets
from functools import partial

from sqlalchemy import ColumnElement, delete, select, update
from sqlalchemy.orm import Session

from tinyship_service.database import Transaction
from tinyship_service.releases.tables import JobRow, WorkerRow
from tinyship_service.server import COORDINATOR, Server
from tinyship_worker.broker import BrokerError
from tinyship_worker.jobs import DeltaJob, SmokeJob, WorkerAlive

log = logging.getLogger(__name__)

LEASE_SECONDS = 15  # three heartbeats
LONGEST_RETRY_SECONDS = 120
LONGEST_QUEUE_SECONDS = 300


def new_id() -> str:
    """Random, so that only a worker that was sent a job can answer it."""
    return secrets.token_hex(16)


def add(server: Server, tx: Transaction, job: SmokeJob | DeltaJob, release_id: int | None = None) -> None:
    tx.add(
        JobRow(
            id=job.id,
            release_id=release_id,
            runtime=job.profile.runtime if isinstance(job, SmokeJob) else None,
            content=job.model_dump(mode="json"),
            attempts=1,
            sent_at=tx.now,
            due_at=tx.now + LEASE_SECONDS,
        )
    )
    tx.afterwards.append(partial(_send, server, job))


def cancel(tx: Transaction, release_id: int) -> None:
    """An answer that still arrives finds no job, and is dropped."""
    tx.execute(delete(JobRow).filter_by(release_id=release_id))


def load(row: JobRow) -> SmokeJob | DeltaJob:
    return (SmokeJob if row.runtime else DeltaJob).model_validate(row.content)


def heard_from(server: Server, alive: WorkerAlive) -> None:
    with server.write(COORDINATOR) as tx:
        tx.lock("releases")
        tx.merge(WorkerRow(name=alive.worker, runtimes=list(alive.runtimes), seen_at=tx.now))
        tx.execute(delete(WorkerRow).where(WorkerRow.seen_at < tx.now - LEASE_SECONDS))
        if alive.jobs:
            waiting: ColumnElement[bool] = JobRow.id.in_(alive.jobs)
            if alive.full:  # only then is a job that it does not hold more likely queued than lost
                waiting |= JobRow.sent_at > tx.now - LONGEST_QUEUE_SECONDS
            renewed = tx.now + LEASE_SECONDS
            tx.execute(update(JobRow).where(waiting, JobRow.due_at < renewed).values(due_at=renewed))


def live_workers(session: Session, now: float) -> list[WorkerRow]:
    return list(session.scalars(select(WorkerRow).where(WorkerRow.seen_at >= now - LEASE_SECONDS)))


def waiting(session: Session, job: JobRow, now: float) -> tuple[str, bool]:
    """Why a smoke test has no answer yet, and whether that lasts until someone acts."""
    workers = live_workers(session, now)
    if not workers:
        return "No worker has been heard from. The smoke test runs as soon as one is.", False
    if not any(job.runtime in worker.runtimes for worker in workers):
        return (
            f"No worker has the {job.runtime} runtime, so nothing can be signed. Start a worker on Linux "
            "x86-64, publish for a `litert` profile, or only check the file with `tinyship check --static`."
        ), True
    return job.trouble or "The smoke test is queued or running.", False


def send_again(server: Server) -> None:
    with server.read() as session:
        if not session.scalar(select(JobRow.id).where(JobRow.due_at <= server.clock()).limit(1)):
            return
    with server.write(COORDINATOR) as tx:
        tx.lock("releases")
        workers = live_workers(tx, tx.now)
        for row in tx.scalars(select(JobRow).where(JobRow.due_at <= tx.now).order_by(JobRow.sent_at)).all():
            # Copies would only pile up in a queue that no one reads.
            if any(row.runtime is None or row.runtime in worker.runtimes for worker in workers):
                row.attempts += 1
                row.sent_at = tx.now
                row.due_at = tx.now + min(LEASE_SECONDS * (row.attempts - 1), LONGEST_RETRY_SECONDS)
                tx.afterwards.append(partial(_send, server, load(row)))


def _send(server: Server, job: SmokeJob | DeltaJob) -> None:
    try:
        server.broker.send(job)
    except BrokerError as error:
        log.warning("A job waits for the broker: %s", error)
