"""The application on each demo device: it classifies motion, and records how often it sees a shake."""

import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from tinyship.simulator import SimulatedDevice
from tinyship_device.runtime import InferenceError, Model, NoModel

MODEL = "gesture"
MODELS = Path(__file__).with_name("models")
IDLE, SHAKE = 0, 3

with np.load(MODELS / "gesture-eval.npz") as _recorded:
    # A wrist is mostly at rest.
    WINDOWS = np.concatenate([_recorded["x"][_recorded["y"] == IDLE][:32], _recorded["x"][:8]])[:, None]


def wear(device: SimulatedDevice, model: Model) -> None:
    for window in WINDOWS:
        model.record("shake_rate", float(model.infer(window).argmax() == SHAKE))


@contextmanager
def inferring(devices: Sequence[SimulatedDevice]) -> Iterator[Counter[str]]:
    """Keep every device inferring from another thread, and count its answers and errors."""
    counts: Counter[str] = Counter()
    stop = threading.Event()

    def infer() -> None:
        while not stop.wait(0.002):
            for device in devices:
                try:
                    device.model(MODEL).infer(WINDOWS[0])
                    counts["answers"] += 1
                except (InferenceError, NoModel):
                    counts["errors"] += 1

    thread = threading.Thread(target=infer)
    thread.start()
    try:
        yield counts
    finally:
        stop.set()
        thread.join()
