"""Many devices in one process. Updater, signatures and interpreter are real; flash and mishaps are not."""

from tinyship.simulator.device import SimulatedDevice
from tinyship.simulator.fleet import Fleet

__all__ = ["Fleet", "SimulatedDevice"]
