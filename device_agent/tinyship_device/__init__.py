"""The device agent. Its names are imported on first use, so that `tinyship-device status` starts at once."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tinyship_device.errors import DeviceError

if TYPE_CHECKING:
    from tinyship_device.agent import Agent
    from tinyship_device.runtime import InferenceError, Model, NoModel, NoOutputYet, Program

__all__ = ["Agent", "DeviceError", "InferenceError", "Model", "NoModel", "NoOutputYet", "Program"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{'agent' if name == 'Agent' else 'runtime'}"), name)
