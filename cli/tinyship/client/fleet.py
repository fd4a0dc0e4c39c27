"""A server's devices, and the tokens that they enrol with."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from tinyship.client.connection import Connection, Json, segment
from tinyship.client.releases import File
from tinyship.naming import versions


class FleetClient(Connection):
    def create_enroll_token(
        self,
        profile: str | None = None,
        labels: Mapping[str, str] | None = None,
        uses: int | None = None,
        expires_in: int | None = 86400,
        device: str | None = None,
    ) -> Json:
        new = {"profile": profile, "labels": dict(labels or {}), "uses": uses, "expires_in": expires_in}
        return dict(self.request("POST", "/enrolment-tokens", json=new | {"device": device}))

    def enroll_tokens(self, limit: int | None = None) -> Iterator[Json]:
        return self.pages("/enrolment-tokens", {}, limit)

    def revoke_enroll_token(self, token_id: int) -> Json:
        return dict(self.request("POST", f"/enrolment-tokens/{segment(token_id)}/revoke"))

    def fleet(self) -> Json:
        """How many devices there are in each state, and on each version."""
        return dict(self.request("GET", "/fleet"))

    def devices(
        self, limit: int | None = None, labels: Mapping[str, str] | None = None, **filters: str | None
    ) -> Iterator[Json]:
        """By id. Filters: profile, model, version, state, search, seen_before, seen_since."""
        pairs = [f"{key}={value}" for key, value in (labels or {}).items()]
        return self.pages("/devices", {"label": pairs, **filters}, limit)

    def device(self, device_id: str) -> Json:
        return dict(self.request("GET", f"/devices/{segment(device_id)}"))

    def label_device(self, device_id: str, labels: Mapping[str, str | None]) -> Json:
        """None removes a label."""
        return dict(
            self.request("POST", f"/devices/{segment(device_id)}/labels", json={"labels": dict(labels)})
        )

    def import_labels(self, csv: File) -> Json:
        content = csv if isinstance(csv, bytes) else Path(csv).read_bytes()
        return dict(self.request("POST", "/fleet/labels", content=content))

    def pin_device(self, device_id: str, releases: str | Sequence[str]) -> Json:
        return dict(
            self.request("POST", f"/devices/{segment(device_id)}/pin", json={"releases": versions(releases)})
        )

    def unpin_device(self, device_id: str, model: str | None = None) -> Json:
        return dict(self.request("POST", f"/devices/{segment(device_id)}/unpin", {"model": model}))

    def retire_device(self, device_id: str) -> Json:
        return dict(self.request("POST", f"/devices/{segment(device_id)}/retire"))

    def release_devices(self, ids: Sequence[str] | None) -> Json:
        """Let held devices take orders again: these, or with None all."""
        return dict(self.request("POST", "/fleet/release", json={"devices": ids}))
