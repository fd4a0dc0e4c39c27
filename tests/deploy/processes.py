"""A program that is run as a container would be: killed with all its descendants, and started again."""

import secrets
import signal
import subprocess
import threading
from contextlib import contextmanager, suppress

import psutil


def loopback_network():
    """The first three parts of addresses that no other test uses, so that programs keep their usual ports."""
    return f"127.{1 + secrets.randbelow(254)}.{secrets.randbelow(256)}"


def listening_addresses(processes):
    return {
        connection.laddr.ip
        for process in processes
        for connection in process.net_connections()
        if connection.status == psutil.CONN_LISTEN or not connection.raddr
    }


class Process:
    def __init__(self, command, log, stop_signal=signal.SIGTERM, **options):
        self.command, self.log, self._stop_signal, self._options = command, log, stop_signal, options
        self._process, self._held = None, threading.RLock()

    @property
    def running(self):
        return self._process is not None and self._process.poll() is None

    def start(self):
        with self.log.open("ab") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self._process = subprocess.Popen(self.command, start_new_session=True, **streams, **self._options)

    def wait(self):
        return self._process.wait(120)

    def family(self):
        with suppress(psutil.NoSuchProcess):
            if self.running:
                return [first := psutil.Process(self._process.pid), *first.children(recursive=True)]
        return []

    def revive(self):
        """What `restart: unless-stopped` does."""
        if self._held.acquire(blocking=False):
            if not self.running:
                self.start()
            self._held.release()

    @contextmanager
    def killed(self):
        """It is gone at once, and stays so until the block ends."""
        with self._held:
            send(self.family(), signal.SIGKILL)
            self.wait()
            yield

    def stop(self):
        """Gently at first, since PostgreSQL would leave shared memory behind."""
        if family := self.family():
            self._process.send_signal(self._stop_signal)
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(10)
            send(family, signal.SIGKILL)
            self.wait()


def send(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
