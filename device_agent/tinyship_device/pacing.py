"""How long to wait before the next check-in. `chance` is a random number in [0, 1)."""

import time

from tinyship_device.errors import NetworkError

MAX_WAIT = 24 * 3600.0  # whatever a server or a proxy asks for
FIRST_RETRY = 2.0
MAX_RETRY = 600.0


def after_success(next_poll: int, chance: float) -> float:
    """Jitter keeps a fleet that booted together from polling together."""
    return min(next_poll, MAX_WAIT) * (0.9 + 0.2 * chance)


def after_failures(count: int, last: Exception, chance: float) -> float:
    retry_after = last.retry_after if isinstance(last, NetworkError) else 0
    back_off = min(MAX_RETRY, FIRST_RETRY * 2.0 ** min(count - 1, 16))
    return max(back_off * (0.5 + 0.5 * chance), min(retry_after, MAX_WAIT) * (1 + 0.2 * chance))


def uptime() -> float:
    """Seconds that no one can set, and that go on through a suspend where the system counts those."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))
