"""One simulated device."""

import random
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress

import numpy as np

from tinyship.simulator.network import LossyTransport
from tinyship_device import enrolment, pacing
from tinyship_device.errors import SETBACKS
from tinyship_device.flash.chip import ChipFlash
from tinyship_device.flash.simulated import PowerCut, SimulatedChip
from tinyship_device.hooks import Hooks
from tinyship_device.runtime import Host, InferenceError, Model, installed
from tinyship_device.status import Status, status
from tinyship_device.storage import Storage
from tinyship_device.transport import Transport
from tinyship_device.updater import Updater
from tinyship_protocol.documents import Release
from tinyship_protocol.messages import LATENCY, Metric

Behaviour = Callable[["SimulatedDevice", Model], object]

FLAKY_LOSS = 0.1
FLAKY_POWER = 0.2  # the chance that a flaky device's power is about to fail as it checks in
OFFLINE_WAIT = 1.0


def infer_once(device: "SimulatedDevice", model: Model) -> None:
    with suppress(InferenceError):  # the agent has counted it
        model.infer(*(np.zeros(tensor.shape, tensor.dtype) for tensor in model.inputs))


class SharedHost(Host):
    def metrics(self, name: str) -> tuple[Metric, ...]:
        # A thousand devices on one CPU would report each other's load as latency, and trip its guard.
        return tuple(metric for metric in super().metrics(name) if metric.name != LATENCY)


class SimulatedDevice:
    """Set its public attributes at any time. `profile` takes effect at the next boot."""

    def __init__(self, device_id: str, transport: Transport, seed: int = 0) -> None:
        self.id = device_id
        self.online = True
        self.flaky = False  # loses packets and power
        self.failing = False  # fails every trial
        self.deferring = False
        self.profile: str | None = None
        self.health_check: Behaviour | None = None  # False fails the trial
        self.workload: Behaviour | None = infer_once  # for each running model, before each check-in
        self.power_cuts = 0
        self.error: Exception | None = None  # what ended the last sync early
        self.versions: dict[str, str] = {}  # by model: what ran when the last sync or boot ended
        self.chip = SimulatedChip(seed=seed)
        self._chance = random.Random(seed)
        self._transport = LossyTransport(transport, self._chance)
        self._host = SharedHost()
        self._lock = threading.RLock()
        self._failures = 0
        self.reboot()

    def enroll(self, token: str, wipe: bool = False) -> None:
        with self._lock:
            self._host.close()
            self._transport.loss = 0
            try:
                enrolment.enroll(self._storage, self._transport, token, self.id, installed(), wipe)
            finally:
                self.reboot()

    def model(self, name: str) -> Model:
        return self._host.model(name)

    def status(self) -> Status:
        with self._lock:
            return status(self._storage)

    def cut_power(self, after: int = 0) -> None:
        """Tear the flash operation that follows `after` more. The device then boots again by itself."""
        with self._lock:
            self.chip.cut_power(after)

    def reboot(self) -> None:
        with self._lock:
            self._host.close()
            self.chip.restore_power()
            self._storage = Storage(ChipFlash(self.chip))
            self._storage.declare(self.profile)
            self._updater = Updater(
                self._storage, self._transport, self._host, Hooks(self._allow, self._healthy)
            )
            self._updater.boot()
            self._look()

    def sync(self) -> float:
        """Work, check in and carry out orders. Returns the seconds until it would do so again."""
        with self._lock:
            if not self.online:
                return OFFLINE_WAIT
            if self.workload:
                for name in self.versions:
                    self.workload(self, self.model(name))
            self._transport.loss = FLAKY_LOSS * self.flaky
            if self.flaky and self._chance.random() < FLAKY_POWER:
                self.cut_power(self._chance.randrange(40))
            try:
                next_poll = self._updater.sync().next_poll
            except PowerCut:
                self.power_cuts += 1
                self.reboot()
                return 0
            except SETBACKS as error:
                self.error, self._failures = error.with_traceback(None), self._failures + 1
                return pacing.after_failures(self._failures, error, self._chance.random())
            finally:
                self._look()
            self.error, self._failures = None, 0
            return pacing.after_success(next_poll, self._chance.random())

    def close(self) -> None:
        with self._lock:
            self._host.close()

    def _look(self) -> None:
        names = (slot.model for slot in self._storage.record.slots)
        self.versions = {name: version for name in names if (version := self.model(name).version)}

    def _allow(self, releases: Mapping[str, Release]) -> bool:
        return not self.deferring

    def _healthy(self, models: Mapping[str, Model]) -> bool:
        check = self.health_check
        return not self.failing and not (check and any(check(self, m) is False for m in models.values()))
