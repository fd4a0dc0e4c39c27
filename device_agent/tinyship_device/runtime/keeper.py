"""Stands between the agent and an external program, so that the program cannot outlive its hold on the bank.

    python keeper.py HOLD_FD NEWS_FD SETTLE_SECONDS STOP_SECONDS COMMAND...

The keeper shares the bank's lock and exits only after every process that the program started. It stops
them when it reads `s` from standard input, or the end of it, which is how it sees the agent die. After a
`k` it starts the program again whenever that exits. It writes a line to NEWS_FD whenever a start ends
otherwise than the last: why it failed, or nothing once the program has stayed up for SETTLE_SECONDS.

It runs as a script, on the standard library alone.
"""

import ctypes
import os
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36
RESTART_SECONDS = 1.0
NOT_STARTED = 127  # as a shell reports it


def prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


def children() -> list[int]:
    """Orphans that left the process group, as a daemon does, are adopted by a subreaper and show here."""
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError, IndexError):
            if int(stat.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(stat.parent.name))
    return found


class Keeper:
    def __init__(
        self, hold: int, news: int, settle_seconds: float, stop_seconds: float, command: list[str]
    ) -> None:
        self.hold, self.news, self.command = hold, news, command
        self.settle_seconds, self.stop_seconds = settle_seconds, stop_seconds
        self.told: str | None = None
        os.set_blocking(news, False)
        self.restarts = self.stopping = False
        self.status = 0
        self.program: subprocess.Popen[bytes] | None = None
        self.wakeup, alarm = os.pipe()
        os.set_blocking(alarm, False)
        signal.set_wakeup_fd(alarm)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "stopping", True))
        prctl(PR_SET_CHILD_SUBREAPER, 1)

    def run(self) -> int:
        while not self.stopping:
            self.tell(self.start() or self.settle())
            while self.reap() and not self.stopping:
                self.listen(None)
            self.listen(0)
            if not self.restarts:
                break
            again = time.monotonic() + RESTART_SECONDS
            while not self.stopping and (left := again - time.monotonic()) > 0:
                self.listen(left)
        self.stop()
        return self.status

    def start(self) -> str:
        """Why the program did not start, if it did not."""
        try:
            self.program = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                pass_fds=[self.hold],
                preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, signal.SIGKILL),
            )
        except OSError as error:
            self.status = NOT_STARTED
            return f"cannot start {self.command[0]!r}: {error.strerror}"
        return ""

    def settle(self) -> str:
        """Why the program did not stay up, if it did not."""
        settled = time.monotonic() + self.settle_seconds
        while self.reap():
            if self.stopping or (left := settled - time.monotonic()) <= 0:
                return ""
            self.listen(left)
        return f"the program exited with status {self.status}"

    def tell(self, trouble: str) -> None:
        if trouble != self.told:
            with suppress(OSError):  # the agent has died, or has not been reading
                os.write(self.news, f"{trouble}\n".encode())
                self.told = trouble

    def listen(self, seconds: float | None) -> None:
        for source in select.select([0, self.wakeup], [], [], seconds)[0]:
            heard = os.read(source, 64)
            if source == 0:
                self.restarts |= b"k" in heard
                self.stopping |= not heard or b"s" in heard

    def reap(self) -> bool:
        """Collect whatever has exited. True while anything is left."""
        try:
            while (exited := os.waitpid(-1, os.WNOHANG))[0]:
                if self.program and exited[0] == self.program.pid:
                    code = self.program.returncode = os.waitstatus_to_exitcode(exited[1])
                    self.status, self.program = code if code >= 0 else 128 - code, None
        except ChildProcessError:
            return False
        return True

    def stop(self) -> None:
        deadline = time.monotonic() + self.stop_seconds
        os.killpg(0, signal.SIGTERM)
        asked = {self.program.pid} if self.program else set()
        while self.reap():
            late = time.monotonic() > deadline
            for pid in {*children(), *([self.program.pid] if self.program else [])}:
                if late or (pid not in asked and os.getpgid(pid) != os.getpid()):
                    os.kill(pid, signal.SIGKILL if late else signal.SIGTERM)
                    asked.add(pid)
            if select.select([self.wakeup], [], [], 0.05)[0]:
                os.read(self.wakeup, 64)


if __name__ == "__main__":
    _, hold, news, settle, stop, *command = sys.argv
    sys.exit(Keeper(int(hold), int(news), float(settle), float(stop), command).run())
