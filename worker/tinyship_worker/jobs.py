"""What the coordinator asks of workers, and what they answer. All of it travels as JSON."""

from typing import Annotated, Literal

from pydantic import Field

from tinyship_gate.findings import Finding
from tinyship_gate.profile import Profile
from tinyship_gate.record import Record
from tinyship_gate.smoke import Smoke, Thresholds

ALIVE_SECONDS = 5.0

Sha256 = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class Evaluation(Thresholds):
    sha256: Sha256  # of the .npz


class SmokeJob(Record):
    id: str
    sha256: Sha256
    model: str
    profile: Profile
    evaluation: Evaluation | None = None
    baseline_sha256: Sha256 | None = None  # the release now deployed, for the maximum drop


class DeltaJob(Record):
    id: str
    sha256: Sha256
    base_sha256: Sha256 | None = None  # None asks for the compressed encoding


class SmokeResult(Record):
    kind: Literal["smoke"] = "smoke"
    id: str
    sha256: Sha256
    findings: list[Finding]  # the smoke test's alone; any error rejects the model
    smoke: Smoke | None = None
    self_test: str | None = None  # the CBOR SelfTest in hex
    arena: Annotated[int, Field(ge=0, lt=2**32)] = 0  # for the release
    unrunnable: list[str] = Field(default_factory=list)  # custom operators that need an admin's approval


class DeltaResult(Record):
    kind: Literal["delta"] = "delta"
    id: str
    sha256: Sha256
    base_sha256: Sha256 | None
    patch_sha256: Sha256
    size: int
    related: bool


class JobFailed(Record):
    """The worker's trouble, and never a verdict on the model."""

    kind: Literal["failed"] = "failed"
    id: str
    reason: str


class WorkerAlive(Record):
    kind: Literal["alive"] = "alive"
    worker: str  # new at each start
    runtimes: list[str]
    jobs: list[str] = Field(default_factory=list)  # the ids of those that it has taken and not finished
    full: bool = False  # whether it can start no other now


Job = SmokeJob | DeltaJob
Message = SmokeResult | DeltaResult | JobFailed | WorkerAlive
