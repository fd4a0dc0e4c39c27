"""The audit log of a server: its entries, traces, proofs and exports."""

import logging
import os
from collections.abc import Iterator
from pathlib import Path

from tinyship.client.connection import Connection, Json, segment
from tinyship.saving import saving


class AuditClient(Connection):
    def checkpoint(self, size: int | None = None, wait: float = 2) -> Json:
        """The newest checkpoint, once it covers every change so far or after `wait` seconds.

        The calls below begin with this, so that they see what the caller has just done.
        """
        head: Json = self.request("GET", "/audit/checkpoint", {"size": size, "wait": wait})
        if head["overdue"]:
            logging.getLogger(__name__).warning(
                "The newest %d entries are missing: they wait for the coordinator. Is it running?",
                head["pending"],
            )
        return head

    def audit_entries(self, limit: int | None = None, **filters: str | int | bool | None) -> Iterator[Json]:
        """Newest first, unless `oldest_first`.

        Filters: event, actor, model, version, profile, release, sha256, device, rollout, since, until, after.
        """
        self.checkpoint()
        return self.pages("/audit/entries", filters, limit)

    def uploads(self) -> Iterator[Json]:
        """The details of every upload, oldest first."""
        return (entry["details"] for entry in self.audit_entries(event="release.uploaded", oldest_first=True))

    def trace_model(self, sha256: str) -> Json:
        """Who uploaded these bytes, what the gate found, which key signed them, and where they ran."""
        self.checkpoint()
        path = f"/audit/trace/models/{segment(sha256)}"
        trace: Json = self.request("GET", path, {"limit": 1000})
        while trace["next"] is not None:
            page = self.request("GET", path, {"limit": 1000, "after": trace["next"]})
            trace["runs"] += page["runs"]
            trace["next"] = page["next"]
        return trace

    def trace_device(self, device: str, at: str | None = None) -> Json:
        """What a device reported running at a time, by default now, and when it was not heard from."""
        self.checkpoint()
        return dict(self.request("GET", f"/audit/trace/devices/{segment(device)}", {"at": at}))

    def inclusion_proof(self, index: int, size: int | None = None) -> Json:
        return dict(self.request("GET", f"/audit/entries/{segment(index)}/proof", {"size": size}))

    def consistency_proof(self, old_size: int, size: int | None = None) -> Json:
        return dict(self.request("GET", "/audit/consistency", {"old_size": old_size, "size": size}))

    def export_audit(self, file: str | os.PathLike[str]) -> Json:
        """Write the whole log, and return the checkpoint that ends it.

        An earlier export in its place that the log does not begin with is evidence: it moves to `kept`.
        """
        from tinyship.exported import ExportedLog

        head, path, kept = self.checkpoint(), Path(file), None
        with saving(path) as out, self.stream("GET", "/audit/export", {"size": head["size"]}) as export:
            out.writelines(export.iter_bytes())
            out.flush()
            if path.is_file():
                kept = ExportedLog(path).keep_unless_in(Path(out.name))
        return head | {"kept": kept and str(kept)}

    def release_bundle(self, release_id: int) -> bytes:
        with self.stream("GET", f"/audit/bundles/{segment(release_id)}") as response:
            return response.read()
