"""One bank and the interpreter that lives on it. The bank is released only once that is proved gone."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from tinyship_device.flash import HeldBank
from tinyship_device.runtime import self_test
from tinyship_device.runtime.adapter import Adapter, Build, builder, installed
from tinyship_device.runtime.program import Program, RunningProgram
from tinyship_protocol.documents import Release
from tinyship_protocol.failures import Failure, ProtocolError

A = TypeVar("A", bound=Adapter)

# For a release that no worker could run. Pages that the interpreter never touches cost nothing.
UNMEASURED_ARENA = 64 * 2**20


@dataclass(frozen=True, slots=True)
class Load:
    """What to run. `hold` is called once the previous interpreter is gone."""

    hold: Callable[[], HeldBank]
    release: Release
    arena: int = 0  # the profile's figure; 0 takes the release's


class Tenancy:
    def __init__(self, load: Load, build: Build | None, program: Program | None) -> None:
        self.release = load.release
        self.adapter: Adapter | None = None
        self._arena = load.arena or load.release.arena or UNMEASURED_ARENA
        self._build, self.program = build, program
        self._bank = load.hold()

    def start(self, trial: bool) -> None:
        test = self.release.self_test if trial else None
        if self.program is None:
            adapter = self._replace(self._interpreter)
            if test:
                self_test.verify(test, adapter)
                self.reset()
            return
        # A program has its own interpreter. Where this Python has one too, it tries the model first.
        if test and self.release.runtime in installed():
            self_test.verify(test, self._replace(self._interpreter))
        program = self.program
        running = self._replace(lambda: RunningProgram(program, self._bank, self.release))
        if trial:
            running.check_health()
        running.keep_running()

    def reset(self) -> None:
        """Forget a streaming model's state by building it again: neither runtime's reset clears it all."""
        test = self.release.self_test
        if self.program is None and (test is None or test.stateful):
            self._replace(self._interpreter)

    def end(self) -> None:
        self._destroy()
        self._bank.release()

    def _interpreter(self) -> Adapter:
        return (self._build or builder(self.release.runtime))(self._bank, self._arena)

    def _replace(self, make: Callable[[], A]) -> A:
        self._destroy()
        try:
            self.adapter = adapter = make()
        except ProtocolError:
            raise
        except Exception as error:  # whatever a runtime makes of a model, the old one must come back
            raise ProtocolError(Failure.LOAD_FAILED, f"the model did not load: {error}") from None
        return adapter

    def _destroy(self) -> None:
        if self.adapter:
            self.adapter.destroy()
            self.adapter = None
