"""The gate's verdict on exact bytes for one profile. A signed release names the hash of its report."""

from tinyship_gate.contract import Contract
from tinyship_gate.findings import Finding
from tinyship_gate.record import Record
from tinyship_gate.smoke import Smoke
from tinyship_gate.summary import Summary, TensorSpec

__all__ = ["Finding", "Report", "Summary", "TensorSpec"]


class Report(Record):
    sha256: str
    size: int
    model: str | None
    profile: str
    profile_sha256: str
    evaluation_sha256: str | None = None
    findings: list[Finding]
    summary: Summary | None = None  # None when the file could not be read
    contract: Contract | None = None  # the one in force, or else the one that this model would set
    smoke: Smoke | None = None

    @property
    def passed(self) -> bool:
        return all(finding.severity != "error" for finding in self.findings)
