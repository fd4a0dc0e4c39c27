"""The models that one agent runs, and the swap that replaces them.

- No interpreter is built until its predecessor is proved destroyed. Only then is the old bank released.
- While a group is swapped its callers wait. A model on trial answers only the health check.
- A trial that is not committed never serves, however the swap ends.
"""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager

from tinyship_device.runtime.adapter import Build
from tinyship_device.runtime.metrics import Metrics
from tinyship_device.runtime.model import Model, Seat
from tinyship_device.runtime.pause import Pause, caller
from tinyship_device.runtime.program import Program, RunningProgram
from tinyship_device.runtime.tenancy import Load, Tenancy
from tinyship_protocol.failures import Failure, ProtocolError
from tinyship_protocol.messages import Metric

HEALTH_CHECK_SECONDS = 30.0


class Host:
    def __init__(self, build: Build | None = None, programs: Mapping[str, Program] | None = None) -> None:
        """`build` stands in for the runtime that a release names. `programs` run their own models."""
        self._build, self._programs = build, programs or {}
        self._models: dict[str, Model] = {}
        self._swapping = threading.Lock()

    def model(self, name: str) -> Model:
        return self._models.get(name) or self._models.setdefault(name, Model(name, Seat()))

    def metrics(self, name: str) -> tuple[Metric, ...]:
        return self._seat(name).metrics.snapshot()

    def trouble(self, name: str) -> str:
        """Why the external program of a loaded model is down, if it is. Not for use beside a swap."""
        tenancy = self._seat(name).serving
        program = tenancy and tenancy.adapter
        return program.trouble() if isinstance(program, RunningProgram) else ""

    @contextmanager
    def together(self, *names: str) -> Iterator[tuple[Model, ...]]:
        """Handles that no swap and no other thread comes between, until the block ends."""
        seats = [self._seat(name) for name in sorted(names)]
        while True:
            with ExitStack() as held:
                for seat in seats:
                    held.enter_context(seat.lock)
                pause = next(filter(None, map(Seat.barrier, seats)), None)
                if pause is None:
                    caller.matched_sets += 1
                    try:
                        yield tuple(map(self.model, names))
                    finally:
                        caller.matched_sets -= 1
                    return
            pause.over.wait()

    @contextmanager
    def swap(self, names: Iterable[str]) -> Iterator["Swap"]:
        """Let running inferences finish, and keep callers waiting until the block ends."""
        seats = {name: self._seat(name) for name in names}
        with self._swapping:
            pause = Pause()
            swap = Swap(seats, pause, self._tenancy)
            try:
                for seat in seats.values():
                    seat.pause = pause
                for seat in seats.values():
                    with seat.lock:
                        pass
                pause.drained = True
                yield swap
            finally:
                try:
                    if swap.on_trial:
                        swap.unload()
                finally:
                    for seat in seats.values():
                        seat.pause = None
                        (seat.occupied.set if seat.serving else seat.occupied.clear)()
                    pause.over.set()

    def close(self) -> None:
        """Destroy every interpreter and release every bank."""
        with self.swap(list(self._models)) as swap:
            swap.unload()

    def _seat(self, name: str) -> Seat:
        return self.model(name)._seat

    def _tenancy(self, name: str, load: Load) -> Tenancy:
        return Tenancy(load, self._build, self._programs.get(name))


class Swap:
    """A paused group. Each step raises a ProtocolError whose code says what failed."""

    def __init__(self, seats: Mapping[str, Seat], pause: Pause, rent: Callable[[str, Load], Tenancy]) -> None:
        self.on_trial = False
        self._seats, self._pause, self._rent = seats, pause, rent

    def load(self, loads: Mapping[str, Load]) -> None:
        """Run confirmed releases in place of whatever these models run. One that fails stops no other."""
        self._evict(self._seats if self.on_trial else loads)
        self.on_trial = False
        with ExitStack() as each:
            for name, load in reversed(list(loads.items())):
                each.callback(self._start, name, load, trial=False)

    def trial(
        self,
        loads: Mapping[str, Load],
        health_check: Callable[[], object] | None = None,
        timeout: float = HEALTH_CHECK_SECONDS,
    ) -> None:
        """Destroy, build, self-test, reset, then ask the application. Follow it with `commit` or `load`."""
        self.on_trial = True
        self._evict(loads)
        for name, load in loads.items():
            self._start(name, load, trial=True)
        if health_check is None:
            return
        self._ask(health_check, timeout)
        for name in loads:
            seat = self._seats[name]
            with seat as tenancy:
                if tenancy:
                    tenancy.reset()
                seat.metrics = Metrics()

    def commit(self) -> None:
        """The trial is confirmed on flash, so its models may serve."""
        self.on_trial = False

    def unload(self) -> None:
        """Leave the whole group without a model."""
        self._evict(self._seats)
        self.on_trial = False

    def _evict(self, names: Iterable[str]) -> None:
        with ExitStack() as each:  # one interpreter that will not go must not keep the others serving
            for name in names:
                each.callback(_vacate, self._seats[name])

    def _start(self, name: str, load: Load, trial: bool) -> None:
        seat = self._seats[name]
        with seat.lock:
            seat.tenancy = self._rent(name, load)
            try:
                seat.tenancy.start(trial)
            except BaseException:
                _vacate(seat)
                raise
            seat.serving, seat.metrics = seat.tenancy, Metrics()

    def _ask(self, health_check: Callable[[], object], timeout: float) -> None:
        """On a thread of its own, so that a check that hangs costs the trial and not the device."""
        verdict: Future[bool] = Future()

        def check() -> None:
            try:
                outcome = health_check()
                verdict.set_result(outcome is None or bool(outcome))
            except BaseException as error:
                verdict.set_exception(error)

        thread = threading.Thread(target=check, name="tinyship-health-check", daemon=True)
        self._pause.insiders.add(thread)
        thread.start()
        thread.join(timeout)
        self._pause.insiders.remove(thread)
        if not verdict.done():
            why = f"gave no answer in {timeout:g} s"
        elif error := verdict.exception():
            why = f"raised {error!r}"
        elif verdict.result():
            return
        else:
            why = "said no"
        raise ProtocolError(Failure.HEALTH_CHECK_FAILED, f"the health check {why}")


def _vacate(seat: Seat) -> None:
    with seat.lock:
        seat.serving = None
        if seat.tenancy:
            seat.tenancy.end()
            seat.tenancy = None
