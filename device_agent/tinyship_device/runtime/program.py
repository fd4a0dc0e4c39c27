"""An external program that runs the model itself, for applications not written in Python."""

import os
import select
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from signal import SIGKILL

from tinyship_device.flash import HeldBank
from tinyship_device.runtime.adapter import InferenceError
from tinyship_device.runtime.tensors import Array, TensorInfo
from tinyship_protocol.documents import Release
from tinyship_protocol.failures import Failure, ProtocolError

_KEEPER = Path(__file__).with_name("keeper.py")
_STDERR = 2  # the agent's standard output may be JSON
_RETRY_SECONDS = 0.1
_EXIT_SECONDS = 10.0  # after SIGKILL, only a process stuck in the kernel takes this long


@dataclass(frozen=True, slots=True)
class Program:
    """How to start a program, and how to tell that it is well.

    In both commands `{path}` stands for the bank file and `{size}` for the model's length, as the file may
    be longer. Both also find TINYSHIP_MODEL_PATH, _SIZE, _NAME and _VERSION in their environment.
    """

    command: Sequence[str]
    health_command: Sequence[str] | None = None  # tried until it exits 0
    health_seconds: float = 30.0  # how long it is tried for
    settle_seconds: float = 2.0  # how long it must stay up, unless a trial has a health command to ask
    stop_seconds: float = 5.0  # from SIGTERM to SIGKILL


class RunningProgram:
    inputs: tuple[TensorInfo, ...] = ()
    outputs: tuple[TensorInfo, ...] = ()

    def __init__(self, program: Program, bank: HeldBank, release: Release) -> None:
        if bank.path is None:
            raise ProtocolError(Failure.LOAD_FAILED, "an external program needs banks that are files")
        self._program = program
        self._facts = {"path": str(bank.path.absolute()), "size": str(bank.size)}
        facts = {**self._facts, "name": release.model, "version": release.version}
        self._environment = os.environ | {
            f"TINYSHIP_MODEL_{key.upper()}": fact for key, fact in facts.items()
        }
        hold = bank.fileno()
        heard, news = os.pipe()
        self._news = os.fdopen(heard, "rb", buffering=0)
        self._trouble: str | None = None  # until the first start has ended one way or the other
        terms = map(str, (hold, news, program.settle_seconds, program.stop_seconds))
        try:
            self._keeper = subprocess.Popen(
                [sys.executable, "-IS", _KEEPER, *terms, *self._fill(program.command)],
                stdin=subprocess.PIPE,
                stdout=_STDERR,
                bufsize=0,
                env=self._environment,
                pass_fds=[hold, news],
                start_new_session=True,
            )
        except BaseException:
            self._news.close()
            raise
        finally:
            os.close(news)

    def check_health(self) -> None:
        program = self._program
        deadline = time.monotonic() + program.health_seconds
        if program.health_command is None:
            self._stay_up(program.settle_seconds)
            return
        while not self._healthy(program.health_command, deadline - time.monotonic()):
            self._stay_up(_RETRY_SECONDS)
            if time.monotonic() >= deadline:
                why = f"the health command did not succeed in {program.health_seconds:g} s"
                raise ProtocolError(Failure.HEALTH_CHECK_FAILED, why)
        self._stay_up(0)
        self._trouble = ""

    def trouble(self) -> str:
        """Why the last start failed, or nothing while the program is up. It waits for the first to settle."""
        patience = self._program.settle_seconds + _EXIT_SECONDS
        while select.select([self._news], [], [], patience if self._trouble is None else 0)[0]:
            if not (line := self._news.readline()):
                return self._trouble or f"the program exited with status {self._keeper.wait()}"
            self._trouble = line.decode(errors="replace").strip()
        return self._trouble or ""

    def keep_running(self) -> None:
        """From now on, start the program again whenever it exits."""
        self._tell(b"k")

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        raise InferenceError("an external program runs this model")

    def destroy(self) -> None:
        self._tell(b"s")  # closing is not enough: a fork of the application holds the pipe too
        if self._keeper.stdin:
            self._keeper.stdin.close()
        self._news.close()
        try:
            status = self._keeper.wait(self._program.stop_seconds + _EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            raise ProtocolError(Failure.BANK_IN_USE, "the program has not exited") from None
        if status < 0:  # the keeper was killed before it could see to its process group
            with suppress(ProcessLookupError):
                os.killpg(self._keeper.pid, SIGKILL)

    def _tell(self, order: bytes) -> None:
        if self._keeper.stdin and not self._keeper.stdin.closed:
            with suppress(BrokenPipeError):
                self._keeper.stdin.write(order)

    def _fill(self, command: Sequence[str]) -> list[str]:
        return [
            part.replace("{size}", self._facts["size"]).replace("{path}", self._facts["path"])
            for part in command
        ]

    def _stay_up(self, seconds: float) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._keeper.wait(seconds)
            raise ProtocolError(Failure.HEALTH_CHECK_FAILED, self.trouble())

    def _healthy(self, command: Sequence[str], seconds: float) -> bool:
        try:
            probe = subprocess.Popen(
                self._fill(command),
                stdin=subprocess.DEVNULL,
                stdout=_STDERR,
                env=self._environment,
                start_new_session=True,
            )
        except OSError as error:
            raise ProtocolError(
                Failure.HEALTH_CHECK_FAILED, f"the health command did not start: {error}"
            ) from None
        with probe:
            try:
                return probe.wait(seconds) == 0
            except subprocess.TimeoutExpired:
                os.killpg(probe.pid, SIGKILL)
                return False
