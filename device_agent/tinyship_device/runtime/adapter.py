"""What a runtime adapter is given, and what it promises."""

import gc
import weakref
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Protocol

from tinyship_device.flash import HeldBank
from tinyship_device.runtime.tensors import Array, TensorInfo
from tinyship_protocol.documents import Runtime
from tinyship_protocol.failures import Failure, ProtocolError

PACKAGES = {Runtime.TFLM: "tflite_micro", Runtime.LITERT: "ai_edge_litert"}


class InferenceError(RuntimeError):
    """The model gave no answer."""


class NoModel(InferenceError):
    """Nothing runs under this name: no release has arrived yet, or the agent has stopped."""


class NoOutputYet(InferenceError):
    """A streaming model took the input, and needs more before it answers. This counts as no error."""


class Adapter(Protocol):
    """One interpreter on one bank. Only one thread at a time may call it."""

    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """Copies of the outputs, for inputs of exactly the model's types and shapes."""

    def destroy(self) -> None:
        """Return only once the interpreter is proved gone, or raise BANK_IN_USE. It may be tried again."""


# From a bank and an arena size. Whatever it raises but BANK_IN_USE, it has left no interpreter behind.
Build = Callable[[HeldBank, int], Adapter]


def installed() -> tuple[Runtime, ...]:
    """The runtimes that this Python has, found without importing any."""
    return tuple(runtime for runtime, package in PACKAGES.items() if find_spec(package))


def builder(runtime: Runtime) -> Build:
    if not find_spec(PACKAGES[runtime]):
        package = PACKAGES[runtime].replace("_", "-")
        raise ProtocolError(Failure.LOAD_FAILED, f"the model needs {runtime.name}: install {package}")
    build: Build = import_module(f"{__package__}.{runtime.name.lower()}").Interpreter
    return build


def prove_gone(native: "weakref.ref[Any]") -> None:
    """The native object's destructor has run once a weak reference to it is dead."""
    if native() is not None:
        gc.collect()  # a reference cycle may be all that keeps it
    if native() is not None:
        raise ProtocolError(Failure.BANK_IN_USE, "something in this process still holds the old interpreter")
