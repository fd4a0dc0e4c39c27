"""Simulated devices, stepped by hand or left to poll at their server's pace."""

import heapq
import random
import secrets
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Self

from tinyship.errors import TinyshipError
from tinyship.simulator.device import Behaviour, SimulatedDevice, infer_once
from tinyship_device.errors import SETBACKS, NetworkError
from tinyship_device.transport import HttpTransport, Transport

THREADS = 4
TICK = 0.1


class Fleet:
    """Enrols `count` devices. `offline`, `flaky` and `failing` are shares of them, and may overlap."""

    def __init__(
        self,
        server: str | Transport,
        token: str,
        count: int,
        *,
        prefix: str | None = None,
        offline: float = 0,
        flaky: float = 0,
        failing: float = 0,
        health_check: Behaviour | None = None,
        workload: Behaviour | None = infer_once,
        seed: int = 0,
    ) -> None:
        # Their flash ends with the process, so a second fleet could not take over the same ids.
        prefix = prefix or f"sim-{secrets.token_hex(3)}"
        chance = random.Random(seed)
        try:
            transport = HttpTransport(server, allow_http=True) if isinstance(server, str) else server
            self.devices = [
                SimulatedDevice(f"{prefix}-{number:0{len(str(count))}}", transport, chance.getrandbits(32))
                for number in range(1, count + 1)
            ]
            for device in self.devices:
                device.health_check, device.workload = health_check, workload
                _enroll(device, token)
        except SETBACKS as error:
            raise TinyshipError(f"A simulated device could not enrol: {error}") from None
        for device in chance.sample(self.devices, round(offline * count)):
            device.online = False
        for device in chance.sample(self.devices, round(flaky * count)):
            device.flaky = True
        for device in chance.sample(self.devices, round(failing * count)):
            device.failing = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for device in self.devices:
            device.close()

    def sync(self) -> None:
        """Every online device syncs once, in this thread."""
        for device in self.devices:
            device.sync()

    def census(self) -> Counter[tuple[str, str]]:
        """How many devices run each model and version."""
        return Counter(pair for device in self.devices for pair in device.versions.items())

    @contextmanager
    def running(self) -> Iterator[Self]:
        """The devices poll in the background until the block ends, which raises any bug that one met."""
        stop = threading.Event()
        with ThreadPoolExecutor(THREADS, "tinyship-simulator") as pool:
            loops = [pool.submit(_poll, self.devices[n::THREADS], stop) for n in range(THREADS)]
            try:
                yield self
            finally:
                stop.set()
        for loop in loops:
            loop.result()


def _enroll(device: SimulatedDevice, token: str) -> None:
    while True:
        try:
            return device.enroll(token)
        except NetworkError as error:
            if error.status != 429:
                raise
            time.sleep(max(error.retry_after, TICK))


def _poll(devices: list[SimulatedDevice], stop: threading.Event) -> None:
    due = [(0.0, index) for index in range(len(devices))]
    while due and not stop.wait(max(0.0, due[0][0] - time.monotonic())):
        index = due[0][1]
        wait = devices[index].sync()
        heapq.heapreplace(due, (time.monotonic() + wait, index))
