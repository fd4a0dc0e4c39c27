"""Jobs out to Celery workers and their messages back, over a folder or Redis. Losing either loses nothing:
the coordinator alone keeps each job's state and attempts."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import Empty
from typing import Annotated, Any

from celery import Celery
from kombu import Exchange, Queue
from kombu.exceptions import KombuError
from pydantic import Field, TypeAdapter, ValidationError

from tinyship_worker.jobs import Job, Message, SmokeJob

SMOKE_TASK, DELTA_TASK = "tinyship.smoke", "tinyship.delta"
DELTA_QUEUE = "tinyship.delta"

_ANSWERS = Queue("tinyship.answers", Exchange(""), no_ack=True)
_MESSAGE: TypeAdapter[Message] = TypeAdapter(Annotated[Message, Field(discriminator="kind")])
_BATCH = 100
_REDIS_SECONDS = 5

log = logging.getLogger(__name__)


class BrokerError(Exception):
    """The broker cannot be reached. The same call may work later."""


def smoke_queue(runtime: str) -> str:
    """A worker listens only for the runtimes that it has."""
    return f"tinyship.smoke.{runtime}"


class Broker:
    def __init__(self, location: str) -> None:
        """`location` is a folder, or a redis:// or rediss:// URL."""
        self.app = Celery("tinyship", set_as_current=False, fixups=[])
        self.app.conf.update(
            **_transport(location),
            accept_content=["json"],
            task_ignore_result=True,
            task_publish_retry=False,
            broker_connection_max_retries=None,
            worker_enable_remote_control=False,
            worker_prefetch_multiplier=1,
        )
        # Connections open at first use; this one only says where the broker is and how it fails.
        unopened = self.app.connection_for_write()
        self._where = unopened.as_uri() if "://" in location else location
        self._failures = (KombuError, OSError, *unopened.connection_errors, *unopened.channel_errors)
        self._receiving = threading.Lock()
        self._reader: tuple[Any, Any] | None = None

    def send(self, job: Job) -> None:
        smoke = isinstance(job, SmokeJob)
        queue = smoke_queue(job.profile.runtime) if isinstance(job, SmokeJob) else DELTA_QUEUE
        with self._reported():
            self.app.send_task(
                SMOKE_TASK if smoke else DELTA_TASK,
                [job.id, job.model_dump_json()],
                queue=queue,
                ignore_result=True,
            )

    def post(self, message: Message) -> None:
        with self._reported(), self.app.producer_or_acquire() as producer:
            producer.publish(
                message.model_dump_json(),
                routing_key=_ANSWERS.name,
                content_type="application/json",
                content_encoding="utf-8",
            )

    def receive(self, timeout: float) -> list[Message]:
        """What has arrived, as soon as anything has; nothing after `timeout` seconds."""
        bodies = []
        with self._receiving:
            try:
                with self._reported(), suppress(Empty):
                    answers = self._answers()
                    bodies.append(answers.get(timeout=max(timeout, 0.001)).body)
                    while len(bodies) < _BATCH:
                        bodies.append(answers.get_nowait().body)
            except BrokerError:
                self._hang_up()
                if not bodies:
                    raise
        return [message for body in bodies if (message := _parse(body))]

    def close(self) -> None:
        with self._receiving:
            self._hang_up()
        self.app.close()

    def _answers(self) -> Any:
        if self._reader is None:
            connection = self.app.connection_for_read()
            self._reader = connection, connection.SimpleQueue(_ANSWERS, no_ack=True)
        return self._reader[1]

    def _hang_up(self) -> None:
        if self._reader:
            (connection, _), self._reader = self._reader, None
            with suppress(*self._failures):
                connection.release()

    @contextmanager
    def _reported(self) -> Iterator[None]:
        try:
            yield
        except self._failures as error:
            raise BrokerError(f"the broker at {self._where} cannot be reached: {error}") from None


def _transport(location: str) -> dict[str, Any]:
    if location.startswith(("redis://", "rediss://")):
        limits = {
            "max_retries": 0,
            "socket_connect_timeout": _REDIS_SECONDS,
            "socket_timeout": _REDIS_SECONDS,
            # An acknowledgement that fails in an outage keeps its slot, and the worker never reads again.
            "ack_emulation": False,
        }
        return {"broker_url": location, "broker_transport_options": limits}
    if "://" in location:
        raise BrokerError("the broker must be a folder, or a redis:// or rediss:// URL")
    folder = Path(location).absolute()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return {
        "broker_url": "filesystem://localhost",
        "broker_transport": "tinyship_worker.folder_transport:Transport",
        "broker_transport_options": {"folder": str(folder), "max_retries": 0},
    }


def _parse(body: bytes) -> Message | None:
    try:
        return _MESSAGE.validate_json(body)
    except ValidationError as error:
        log.warning("Dropped a worker's message that cannot be read: %s", error.errors()[0]["msg"])
        return None
