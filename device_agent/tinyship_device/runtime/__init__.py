"""Everything that touches an interpreter: the adapters, the handle that applications call, and the swap."""

from tinyship_device.runtime.adapter import (
    Adapter,
    Build,
    InferenceError,
    NoModel,
    NoOutputYet,
    builder,
    installed,
)
from tinyship_device.runtime.host import Host, Swap
from tinyship_device.runtime.model import Model
from tinyship_device.runtime.program import Program
from tinyship_device.runtime.tenancy import Load
from tinyship_device.runtime.tensors import TensorInfo

__all__ = [
    "Adapter",
    "Build",
    "Host",
    "InferenceError",
    "Load",
    "Model",
    "NoModel",
    "NoOutputYet",
    "Program",
    "Swap",
    "TensorInfo",
    "builder",
    "installed",
]
