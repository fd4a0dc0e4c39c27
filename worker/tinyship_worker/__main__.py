"""`python -m tinyship_worker`: a Celery worker for every runtime that this machine has, and for patches."""

import logging
import os
import secrets
import socket
import sys
import threading
import time
import warnings
from contextlib import suppress
from functools import cache
from pathlib import Path

from celery import signals
from celery.exceptions import SecurityWarning
from celery.worker import state
from pydantic import Field, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from tinyship_worker.blobs import BlobError, Blobs
from tinyship_worker.broker import DELTA_QUEUE, DELTA_TASK, SMOKE_TASK, Broker, BrokerError, smoke_queue
from tinyship_worker.jobs import ALIVE_SECONDS, DeltaJob, Message, SmokeJob, WorkerAlive
from tinyship_worker.smoke.procedure import available, warm
from tinyship_worker.work import perform

log = logging.getLogger("tinyship_worker")


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="TINYSHIP_", env_ignore_empty=True)

    broker: str
    blobs: str
    # Two at least, so that a smoke test need not wait for one long patch.
    concurrency: int = Field(max(2, min(os.cpu_count() or 1, 4)), ge=1, le=256)
    # For a health check: it is touched with each message that reaches the broker.
    alive_file: Path | None = None


class Worker:
    def __init__(self, settings: Settings) -> None:
        self._name = f"{socket.gethostname()[:40]}-{secrets.token_hex(4)}"
        self._settings = settings
        self._broker = Broker(settings.broker)
        self._runtimes = available()
        # Opened in each pool process: the store's threads would not survive a fork.
        self._blobs = cache(lambda: Blobs(settings.blobs))
        Blobs(settings.blobs)

    def run(self) -> int:
        app = self._broker.app

        def smoke(job_id: str, job: str) -> None:
            self._post(perform(SmokeJob.model_validate_json(job), self._blobs()))

        def delta(job_id: str, job: str) -> None:
            self._post(perform(DeltaJob.model_validate_json(job), self._blobs()))

        app.task(smoke, name=SMOKE_TASK)
        app.task(delta, name=DELTA_TASK)
        signals.setup_logging.connect(_keep_logging)
        signals.worker_process_init.connect(self._warm)
        signals.worker_ready.connect(self._start_heartbeat)
        self._celery = worker = app.Worker(
            hostname=f"tinyship@{self._name}",
            queues=[*map(smoke_queue, self._runtimes), DELTA_QUEUE],
            concurrency=self._settings.concurrency,
            quiet=True,
            redirect_stdouts=False,
            without_gossip=True,
            without_heartbeat=True,
            without_mingle=True,
        )
        worker.start()
        return int(worker.exitcode or 0)

    def _warm(self, **_: object) -> None:
        for runtime in self._runtimes[:1]:  # another starts with its first job
            warm(runtime)

    def _start_heartbeat(self, **_: object) -> None:
        threading.Thread(target=self._beat, name="heartbeat", daemon=True).start()

    def _beat(self) -> None:
        pool = self._celery.pool.info["processes"]
        while True:
            # Without an event loop, as on a folder, the pool shares one lock, which a killed process keeps.
            if not self._celery.use_eventloop and set(self._celery.pool.info["processes"]) - set(pool):
                log.error("A pool process was killed, so the worker must be started again")
                os._exit(1)
            held = [request.args[0] for request in list(state.requests.values())]
            full = len(held) >= self._settings.concurrency
            self._post(WorkerAlive(worker=self._name, runtimes=self._runtimes, jobs=held, full=full))
            time.sleep(ALIVE_SECONDS)

    def _post(self, message: Message) -> None:
        try:
            self._broker.post(message)
        except BrokerError as error:  # the job is still owed, and comes again
            log.warning("A message was not sent: %s", error)
            return
        if self._settings.alive_file:
            with suppress(OSError):
                self._settings.alive_file.touch()


def _keep_logging(**_: object) -> None:
    """Celery leaves logging alone once this signal has a receiver."""


def main() -> int:
    logging.basicConfig(format="%(asctime)s %(levelname)s worker: %(message)s")
    warnings.simplefilter("ignore", SecurityWarning)  # about root and pickled tasks; ours are JSON
    try:
        return Worker(Settings()).run()
    except ValidationError as error:
        for mistake in error.errors():
            log.error("Check TINYSHIP_%s: %s", str(mistake["loc"][0]).upper(), mistake["msg"])
    except (BlobError, BrokerError, OSError) as error:
        log.error("%s", error)
    return 2


if __name__ == "__main__":
    sys.exit(main())
