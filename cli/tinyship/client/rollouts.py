"""Starting, watching and steering rollouts."""

import time
from collections.abc import Iterator, Sequence
from typing import Any

from tinyship.client.connection import Connection, Json, segment
from tinyship.naming import versions

ENDS = ("complete", "halted", "rolled_back", "superseded")


class RolloutsClient(Connection):
    def start_rollout(self, releases: str | Sequence[str], **terms: Any) -> Json:
        """Move devices to NAME@VERSION, or to one for each model of a `together` group.

        Terms: stages, soak (seconds), where, guards, default_guards, approvals, windows, time_zone,
        max_downloads, roll_back, skip_uncovered.
        """
        return dict(self.request("POST", "/rollouts", json={"releases": versions(releases), **terms}))

    def preview_rollout(self, releases: str | Sequence[str], **terms: Any) -> Json:
        """The dry run of `start_rollout`."""
        return dict(self.request("POST", "/rollouts/preview", json={"releases": versions(releases), **terms}))

    def rollouts(self, limit: int | None = None, state: str | None = None) -> Iterator[Json]:
        return self.pages("/rollouts", {"state": state}, limit)

    def rollout(self, rollout_id: int) -> Json:
        return dict(self.request("GET", f"/rollouts/{segment(rollout_id)}"))

    def rollout_history(self, rollout_id: int) -> list[Json]:
        return list(self.request("GET", f"/rollouts/{segment(rollout_id)}/history"))

    def watch_rollout(self, rollout_id: int, timeout: float | None = None) -> Iterator[Json]:
        """The rollout, again and again, until it has ended or the time is up."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while True:
            asked = time.monotonic()
            yield (rollout := self.rollout(rollout_id))
            if rollout["state"] in ENDS or asked >= deadline:
                return
            # A large fleet is asked less often, so that watching it stays a small load.
            pause = max(0.3, rollout["counts"]["devices"] / 25_000)
            time.sleep(max(min(pause, deadline - time.monotonic()), 0))

    def pause_rollout(self, rollout_id: int, reason: str = "") -> Json:
        return self._steer(rollout_id, "pause", json={"reason": reason})

    def resume_rollout(self, rollout_id: int) -> Json:
        return self._steer(rollout_id, "resume")

    def approve_rollout(self, rollout_id: int) -> Json:
        return self._steer(rollout_id, "approve")

    def roll_back(self, rollout_id: int, reason: str = "") -> Json:
        return self._steer(rollout_id, "rollback", json={"reason": reason})

    def _steer(self, rollout_id: int, action: str, **body: Any) -> Json:
        return dict(self.request("POST", f"/rollouts/{segment(rollout_id)}/{action}", **body))
