"""`tinyship serve`: API, coordinator and worker as children of one process, which restarts any that dies."""

import errno
import fcntl
import logging
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tinyship_service import occupancy
from tinyship_service.errors import Unavailable
from tinyship_service.processes import LISTENER_VARIABLE
from tinyship_service.server import Server
from tinyship_service.settings import Settings

log = logging.getLogger(__name__)

STOP_SECONDS = 8
LONGEST_RESTART_PAUSE = 30


class Child:
    """One role, in a process group of its own so that its descendants go with it."""

    def __init__(
        self, name: str, module: list[str], environment: dict[str, str], keep: tuple[int, ...] = ()
    ) -> None:
        self.name = name
        # The child holds its standard input only to see it close: it stops even if the supervisor is killed.
        self._command = [sys.executable, "-P", "-m", "tinyship_service.tether", *module]
        self._environment, self._keep = environment, keep
        self._pause = 0.0
        self.start()

    def start(self) -> None:
        self._started = time.monotonic()
        self.process = subprocess.Popen(
            self._command,
            env=self._environment,
            pass_fds=self._keep,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,  # all logs go to standard error, and Celery chatters here
            start_new_session=True,
        )

    def revive(self) -> None:
        lived = time.monotonic() - self._started
        if self.process.poll() is not None and lived >= self._pause:
            log.warning(
                "The %s exited with status %s, and is started again", self.name, self.process.returncode
            )
            self.reap(0)
            # One that keeps dying at once is tried less and less often.
            self._pause = (
                0 if lived > 2 * LONGEST_RESTART_PAUSE else min(2 * self._pause + 1, LONGEST_RESTART_PAUSE)
            )
            self.start()

    def reap(self, seconds: float) -> None:
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(seconds)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.communicate()


@contextmanager
def claim(settings: Settings) -> Iterator[socket.socket]:
    """Take the port and the data folder, before anything is created or started."""
    with ExitStack() as stack:
        listener = stack.enter_context(_listen(settings.host, settings.port))
        settings.data.mkdir(mode=0o700, parents=True, exist_ok=True)
        stack.enter_context(own_folder(settings.data))
        yield listener


@contextmanager
def own_folder(data: Path) -> Iterator[None]:
    with (data / "serve.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Unavailable(f"A server is running on {data}. Stop it, or choose another --data.") from None
        yield


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise Unavailable(
                f"Port {port} is in use. Stop what is on it, or choose another --port."
            ) from None
        raise Unavailable(
            f"Cannot listen on {host} port {port}: {error.strerror}. Check --host and --port."
        ) from None


@contextmanager
def children(settings: Settings, listener: socket.socket) -> Iterator[list[Child]]:
    outside = {name: value for name, value in os.environ.items() if not name.upper().startswith("TINYSHIP_")}
    shared = {"TINYSHIP_BROKER": settings.broker, "TINYSHIP_BLOBS": settings.blobs}
    service = {**os.environ, **shared, "TINYSHIP_DATA": str(settings.data)}
    api = {**service, LISTENER_VARIABLE: str(listener.fileno())}
    # The worker runs untrusted models, so it learns nothing of the database or the keys.
    worker = {**outside, **shared, **{n: v for n, v in os.environ.items() if n == "TINYSHIP_CONCURRENCY"}}
    started: list[Child] = []
    try:
        started.append(Child("API", ["tinyship_service", "api"], api, keep=(listener.fileno(),)))
        started.append(Child("coordinator", ["tinyship_service", "coordinator"], service))
        started.append(Child("worker", ["tinyship_worker"], worker))
        yield started
    finally:
        _stop(started)


def _stop(started: list[Child]) -> None:
    for child in started:
        child.process.terminate()
    deadline = time.monotonic() + STOP_SECONDS
    for child in started:
        child.reap(max(0, deadline - time.monotonic()))


def supervise(server: Server, started: list[Child], stop: threading.Event) -> None:
    while not stop.is_set():
        if occupancy.is_wanted(server):
            log.info("Pausing for a restore")
            _stop(started)
            while occupancy.is_wanted(server):
                time.sleep(0.05)
            for child in started:
                child.start()
        for child in started:
            child.revive()
        time.sleep(0.2)  # not `stop.wait`: a signal's handler sets it in this thread, and needs its lock
