"""The coordinator: takes workers' answers, signs, and does the periodic duties. Two may run at once."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from tinyship_service.audit import sequencer
from tinyship_service.keys import upkeep
from tinyship_service.releases import jobs, transfers, verdicts
from tinyship_service.rollouts import coordinator as rollouts
from tinyship_service.server import Server
from tinyship_service.webhooks import outbox
from tinyship_worker.jobs import DeltaResult, JobFailed, Message, SmokeResult, WorkerAlive

log = logging.getLogger(__name__)

Duty = Callable[[Server], object]
STALLED_SECONDS = 60

# Each duty, and the seconds between its runs.
DUTIES: dict[Duty, float] = {
    rollouts.step: 0.5,
    sequencer.step: 0.25,
    upkeep.step: 1,
    verdicts.sign_approved: 1,
    jobs.send_again: 1,
    transfers.request_wanted: 5,
    outbox.step: 1,
}


def take(server: Server, message: Message) -> None:
    match message:
        case SmokeResult():
            verdicts.take(server, message)
        case DeltaResult():
            transfers.take(server, message)
        case JobFailed():
            verdicts.take_failure(server, message)
        case WorkerAlive():
            jobs.heard_from(server, message)


def listen(server: Server) -> None:
    """An answer that is lost here is only late: its job is still owed, and is sent again."""
    for message in server.broker.receive(timeout=0.5):
        try:
            take(server, message)
        except Exception:  # the answers behind it, heartbeats among them, still count
            log.exception("A %s could not be taken", type(message).__name__)


def run(server: Server, stop: threading.Event) -> None:
    """A thread for each duty, so that a slow one or a broker that is down holds up no other."""
    duties = {listen: 0, **DUTIES}
    succeeded = dict.fromkeys(duties, float("-inf"))
    threads = [
        threading.Thread(target=_repeat, args=(server, duty, pause, stop, succeeded))
        for duty, pause in duties.items()
    ]
    for thread in threads:
        thread.start()
    while not stop.is_set():
        time.sleep(0.2)  # a signal's handler runs only when this thread wakes, and needs the event's lock
        alive = server.settings.alive_file
        if alive and time.monotonic() - min(succeeded.values()) < STALLED_SECONDS:
            with suppress(OSError):
                alive.touch()
    for thread in threads:
        thread.join()


def _repeat(
    server: Server, duty: Duty, pause: float, stop: threading.Event, succeeded: dict[Duty, float]
) -> None:
    failing = False
    while not stop.is_set():
        try:
            duty(server)
            failing, succeeded[duty] = False, time.monotonic()
        except Exception:
            if not failing:  # an outage is one line in the log, not one a second
                log.exception("%s.%s failed, and is tried again", duty.__module__, duty.__name__)
            failing = True
        stop.wait(max(pause, 1) if failing else pause)
