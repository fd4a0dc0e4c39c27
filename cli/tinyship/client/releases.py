"""Publishing models, and the releases, profiles and evaluation sets of a server."""

import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from tinyship.client.connection import Connection, Json, segment
from tinyship.errors import TinyshipError

File = bytes | str | os.PathLike[str]


class ReleasesClient(Connection):
    def publish(
        self,
        model: File,
        name: str,
        version: str,
        profile: str = "default",
        meta: Mapping[str, str] | None = None,
        security_version: int | None = None,
        timeout: float = 300,
    ) -> Json:
        """Upload a model and wait for its verdict. Its status is still `checking` if none came."""
        params = {
            "model": name,
            "version": version,
            "profile": profile,
            "meta": [f"{key}={value}" for key, value in (meta or {}).items()],
            "security_version": security_version,
        }
        return self.verdict(self._upload("POST", "/releases", params, model), timeout)

    def verdict(self, release: Json, timeout: float = 300) -> Json:
        deadline = time.monotonic() + timeout
        while release["status"] == "checking" and not release["blocked"] and time.monotonic() < deadline:
            release = self.request("GET", f"/releases/{release['id']}", {"wait": 1})
        return release

    def releases(self, limit: int | None = None, **filters: str | None) -> Iterator[Json]:
        """Newest first. Filters: model, version, profile, status, sha256."""
        return self.pages("/releases", filters, limit)

    def release(self, release_id: int) -> Json:
        found: Json = self.request("GET", f"/releases/{segment(release_id)}")
        return found

    def find_releases(self, name: str, version: str, profile: str | None = None) -> list[Json]:
        """For each profile, the release that holds the version, or else its last rejected upload."""
        by_profile: dict[str, Json] = {}
        for release in self.releases(model=name, version=version, profile=profile):
            if release["status"] != "rejected" or release["profile"] not in by_profile:
                by_profile[release["profile"]] = release
        if not by_profile:
            where = f" for profile {profile}" if profile else ""
            raise TinyshipError(f"There is no release {name}@{version}{where}. See `tinyship release list`.")
        return [by_profile[key] for key in sorted(by_profile)]

    def approve_release(self, release_id: int) -> Json:
        return self.verdict(self.request("POST", f"/releases/{segment(release_id)}/approve"))

    def revoke_release(self, release_id: int, reason: str = "") -> Json:
        revoked: Json = self.request(
            "POST", f"/releases/{segment(release_id)}/revoke", json={"reason": reason}
        )
        return revoked

    def add_profile(self, toml: File) -> Json:
        return self._upload("POST", "/profiles", {}, toml)

    def profiles(self) -> list[Json]:
        return list(self.request("GET", "/profiles"))

    def profile(self, name: str) -> Json:
        return dict(self.request("GET", f"/profiles/{segment(name)}"))

    def set_evaluation(self, name: str, npz: File, **thresholds: float | None) -> Json:
        """Thresholds: min_accuracy or max_error, and max_drop."""
        return self._upload("PUT", f"/evaluations/{segment(name)}", thresholds, npz)

    def remove_evaluation(self, name: str) -> Json:
        return dict(self.request("DELETE", f"/evaluations/{segment(name)}"))

    def evaluations(self) -> list[Json]:
        return list(self.request("GET", "/evaluations"))

    def _upload(self, method: str, path: str, params: Json, file: File) -> Json:
        if isinstance(file, bytes):
            return dict(self.request(method, path, params, content=file))
        with Path(file).open("rb") as content:
            return dict(self.request(method, path, params, content=content))
