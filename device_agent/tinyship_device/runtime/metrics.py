"""What is recorded about one model since it was last loaded."""

import math
import re
import threading

from tinyship_protocol import names
from tinyship_protocol.messages import ERRORS, LATENCY, MAX_METRICS, METRIC_SCALE, Metric

_LARGEST_TOTAL = 2**63 - 1
_BUILT_IN = (ERRORS, LATENCY)


class Metrics:
    def __init__(self) -> None:
        # These three are written under the model's own lock.
        self.answers = self.errors = self.nanoseconds = 0
        self._recorded: dict[str, tuple[int, float]] = {}
        self._lock = threading.Lock()

    def record(self, name: str, value: float) -> None:
        value = float(value)
        if not math.isfinite(value):
            raise ValueError(f"the metric {name!r} needs a finite value, not {value}")
        with self._lock:
            if name not in self._recorded:
                self._admit(name)
            count, total = self._recorded.get(name, (0, 0.0))
            self._recorded[name] = count + 1, max(-_LARGEST_TOTAL, min(total + value, _LARGEST_TOTAL))

    def snapshot(self) -> tuple[Metric, ...]:
        with self._lock:
            samples = {
                ERRORS: (self.answers + self.errors, self.errors),
                LATENCY: (self.answers, self.nanoseconds / 1e6),
                **self._recorded,
            }
        return tuple(
            Metric(
                name=name,
                count=count,
                total=max(-_LARGEST_TOTAL, min(round(total * METRIC_SCALE), _LARGEST_TOTAL)),
            )
            for name, (count, total) in samples.items()
            if count
        )

    def _admit(self, name: str) -> None:
        if not re.fullmatch(names.METRIC, name):
            raise ValueError(
                f"{name!r} cannot name a metric: use up to 32 of a-z, 0-9 and '_', a letter first"
            )
        if name in _BUILT_IN:
            raise ValueError(f"the agent records {name!r} itself: choose another name")
        if len(self._recorded) + len(_BUILT_IN) >= MAX_METRICS:
            raise ValueError(f"a model may have {MAX_METRICS - len(_BUILT_IN)} metrics of its own at most")
