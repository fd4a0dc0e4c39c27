"""The trusting side of the sandbox. It tells a child that the model ended from one that was merely lost."""

import atexit
import json
import os
import pickle
import signal
import socket
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Literal

from tinyship_worker.sandbox.server import ANSWER, EXIT_CODE, OUT_OF_MEMORY

_START_SECONDS = 120
_PATIENCE = 20  # seconds of waiting for each second of CPU, since a busy machine is no fault of the model
_LONGEST_LINE, _MOST_ANSWERS = 2**20, 256
_CRASHES = {signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGFPE, signal.SIGILL, signal.SIGTRAP}
_KEPT_VARIABLES = ("LD_LIBRARY_PATH", "PYTHONHOME", "PYTHONPYCACHEPREFIX")


class SandboxError(Exception):
    """The sandbox failed or was killed from outside. This says nothing about the model."""


@dataclass(frozen=True, slots=True)
class Outcome:
    ending: Literal["returned", "crashed", "out of time", "out of memory"]
    signal: str  # its name, after a crash
    layers: tuple[str, ...]
    answers: list[Any]  # all that the task yielded before it ended
    printed: tuple[str, ...]  # the last lines


class Sandbox:
    """A fork server that has called `warm_up(*arguments)` of `module`. It runs one task at a time."""

    def __init__(self, module: str, *arguments: str) -> None:
        environment = {name: os.environ[name] for name in _KEPT_VARIABLES if name in os.environ}
        environment |= {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "OPENBLAS_NUM_THREADS": "1"}
        self._control, theirs = socket.socketpair()
        self._control.settimeout(_START_SECONDS)
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.server", module, *arguments],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                env=environment,
            )

    def run(self, task: Callable[..., Iterator[Any]], *arguments: Any, cpu_seconds: int) -> Outcome:
        """Run a generator function in a fresh child. It can import nothing, and must yield JSON values."""
        try:
            _, channels, _, _ = socket.recv_fds(self._control, 1, 1)
            if not channels:
                raise SandboxError("the fork server has exited")
            with socket.socket(fileno=channels[0]) as channel:
                channel.settimeout(_PATIENCE * cpu_seconds)
                channel.sendall(pickle.dumps((task, arguments, cpu_seconds)))
                answers, printed = _listen(channel)
            status = self._control.recv(EXIT_CODE.size)
        except OSError as error:
            raise SandboxError(f"the sandbox stopped answering: {error}") from None
        if len(status) != EXIT_CODE.size:
            raise SandboxError("the fork server has exited")
        return _outcome(EXIT_CODE.unpack(status)[0], answers, printed)

    def close(self) -> None:
        self._control.close()
        self.process.kill()
        self.process.wait()


def _listen(channel: socket.socket) -> tuple[list[Any], tuple[str, ...]]:
    answers: list[Any] = []
    printed: deque[str] = deque(maxlen=4)
    with channel.makefile("rb") as lines:
        while line := lines.readline(_LONGEST_LINE):
            if line.startswith(ANSWER) and len(answers) < _MOST_ANSWERS:
                with suppress(ValueError, RecursionError):
                    answers.append(json.loads(line[1:]))
            elif text := line[:300].decode(errors="replace").strip():
                printed.append(text)
    return answers, tuple(printed)


def _outcome(code: int, answers: list[Any], printed: tuple[str, ...]) -> Outcome:
    endings: dict[int, Any] = {0: "returned", OUT_OF_MEMORY: "out of memory", -signal.SIGXCPU: "out of time"}
    crash = signal.Signals(-code).name if -code in _CRASHES else ""
    if not answers or not (crash or code in endings):
        raise SandboxError(f"the sandboxed process ended with status {code}. {' '.join(printed)}".strip())
    return Outcome(endings.get(code, "crashed"), crash, tuple(answers[0]), answers[1:], printed)


# By process as well, since a fork of this one must not talk to its servers.
_idle: dict[tuple[int, tuple[str, ...]], list[Sandbox]] = {}


@contextmanager
def borrowed(*warm_up: str) -> Iterator[Sandbox]:
    """A sandbox for this thread alone, which stays warm for the next unless something went wrong."""
    idle = _idle.setdefault((os.getpid(), warm_up), [])
    try:
        sandbox = idle.pop()
    except IndexError:
        sandbox = Sandbox(*warm_up)
    if sandbox.process.poll() is not None:
        sandbox.close()
        sandbox = Sandbox(*warm_up)
    try:
        yield sandbox
    except BaseException:
        sandbox.close()
        raise
    idle.append(sandbox)


@atexit.register
def _close_idle() -> None:
    for (process, _), idle in _idle.items():
        while process == os.getpid() and idle:
            idle.pop().close()
