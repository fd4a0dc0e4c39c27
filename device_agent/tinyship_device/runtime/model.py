"""The handle that an application keeps. It stands for a name, so it follows every swap."""

import threading
from collections.abc import Sequence
from time import perf_counter_ns
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tinyship_device.runtime.adapter import Adapter, NoModel, NoOutputYet
from tinyship_device.runtime.metrics import Metrics
from tinyship_device.runtime.pause import Pause
from tinyship_device.runtime.tenancy import Tenancy
from tinyship_device.runtime.tensors import TensorInfo
from tinyship_protocol.documents import Release


class Seat:
    """The inside of a handle, which only the host changes. Used as a context, it waits out any swap."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.pause: Pause | None = None
        self.tenancy: Tenancy | None = None  # outlasts `serving` until its interpreter is proved gone
        self.serving: Tenancy | None = None
        self.occupied = threading.Event()
        self.metrics = Metrics()

    def barrier(self) -> Pause | None:
        """The pause that this thread must wait for."""
        pause = self.pause
        return None if pause is None or pause.admits() else pause

    def __enter__(self) -> Tenancy | None:
        while True:
            with self.lock:
                if (pause := self.barrier()) is None:
                    self.lock.acquire()
                    return self.serving
            pause.over.wait()

    def __exit__(self, *_: object) -> None:
        self.lock.release()


class Model:
    """Safe to share between threads. During a swap, every call waits for the outcome."""

    def __init__(self, name: str, seat: Seat) -> None:
        self.name = name
        self._seat = seat

    def infer(self, *inputs: ArrayLike, dequantize: bool | None = None) -> Any:
        """Run the model on one value for each input, and return a copy of its output, or a tuple of several.

        Floats for a quantized input are converted with the running model's own scale and zero point, and
        the outputs then come back as floats too. `dequantize` decides that either way.
        """
        seat = self._seat
        while True:
            with seat.lock:  # `with seat`, spelt out: two more Python calls would double the overhead
                if seat.pause is None or (pause := seat.barrier()) is None:
                    outputs = self._run(self._adapter(seat.serving), inputs, dequantize)
                    return outputs[0] if len(outputs) == 1 else tuple(outputs)
            pause.over.wait()

    def record(self, metric: str, value: float = 1.0) -> None:
        """Add one sample. A rollout's guards judge the mean, so record a rate as zeros and ones."""
        with self._seat:
            self._seat.metrics.record(metric, value)

    def reset(self) -> None:
        """Forget a streaming model's state, as between two recordings."""
        with self._seat as tenancy:
            if tenancy:
                tenancy.reset()

    def wait(self, timeout: float | None = None) -> bool:
        """Wait until a release runs under this name, as a new device must. False if none came in time."""
        return self._seat.occupied.wait(timeout)

    @property
    def release(self) -> Release | None:
        with self._seat as tenancy:
            return tenancy.release if tenancy else None

    @property
    def version(self) -> str | None:
        release = self.release
        return release.version if release else None

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        with self._seat as tenancy:
            return self._adapter(tenancy).inputs

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        with self._seat as tenancy:
            return self._adapter(tenancy).outputs

    def _adapter(self, tenancy: Tenancy | None) -> Adapter:
        if tenancy is None or tenancy.adapter is None:
            raise NoModel(f"no release of {self.name!r} is running here: `wait()` returns once one is")
        if tenancy.program:
            raise NoModel(f"an external program runs {self.name!r}, so it is not loaded in this process")
        return tenancy.adapter

    def _run(self, adapter: Adapter, values: Sequence[Any], dequantize: bool | None) -> list[Any]:
        metrics = self._seat.metrics
        try:
            tensors = adapter.inputs
            if len(values) != len(tensors):
                raise ValueError(f"{self.name!r} takes {len(tensors)} inputs, not {len(values)}")
            inputs = list(values)
            for position, tensor in enumerate(tensors):
                value = inputs[position]
                if (
                    type(value) is not np.ndarray
                    or value.dtype != tensor.dtype
                    or value.shape != tensor.shape
                ):
                    value = np.asarray(value)
                    inputs[position] = tensor.accept(value)
                    if dequantize is None and tensor.scale and value.dtype != tensor.dtype:
                        dequantize = True
            start = perf_counter_ns()
            outputs = adapter.run(inputs)
            metrics.nanoseconds += perf_counter_ns() - start
        except NoOutputYet:
            raise
        except Exception:
            metrics.errors += 1
            raise
        metrics.answers += 1
        return list(map(TensorInfo.real, adapter.outputs, outputs)) if dequantize else outputs
