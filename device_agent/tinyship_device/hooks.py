"""The application's say in an update. A hook that raises never stops the agent."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from tinyship_device.runtime import Model
from tinyship_protocol.documents import Release

log = logging.getLogger("tinyship_device")

ReleaseHook = Callable[[Mapping[str, Release]], object]
ModelHook = Callable[[Mapping[str, Model]], object]


@dataclass(frozen=True, slots=True)
class Hooks:
    may_activate: ReleaseHook | None = None
    health_check: ModelHook | None = None
    on_swap: ReleaseHook | None = None

    def allow(self, releases: Mapping[str, Release]) -> bool:
        try:
            return self.may_activate is None or bool(self.may_activate(releases))
        except Exception:
            log.exception("may_activate raised, so the update waits")
            return False

    def announce(self, releases: Mapping[str, Release]) -> None:
        try:
            if self.on_swap:
                self.on_swap(releases)
        except Exception:
            log.exception("on_swap raised")
