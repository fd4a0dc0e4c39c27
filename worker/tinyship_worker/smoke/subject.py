"""One model in the sandbox: each call is a fresh child, and each way that it can fail is a finding."""

from collections.abc import Callable, Iterator
from typing import Any

from tinyship_gate.findings import Finding, error
from tinyship_gate.model import Model
from tinyship_gate.record import Record
from tinyship_protocol.documents import Runtime
from tinyship_protocol.self_test import SelfTest
from tinyship_worker.sandbox.client import Outcome, Sandbox
from tinyship_worker.sandbox.confinement import MEMORY_BYTES
from tinyship_worker.smoke import inside, undefined
from tinyship_worker.smoke.expectations import Sample

CPU_SECONDS = 30  # to load a model and make all the runs of its self-test

_SMALLER = "Make the model smaller, and check that each WHILE loop ends on every input."
_REBUILD = "Rebuild the layer that the runtime names, or convert the model again with full int8 quantization."


class Failed(Exception):
    """The model is rejected, and cannot be tested further."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding.message)
        self.finding = finding


class Observation(Record):
    digests: list[str]  # of each output, through all the runs
    not_finite: list[int]
    varied: bool
    rewritten: bool
    samples: list[Sample]


class Subject:
    def __init__(self, sandbox: Sandbox, model: Model, runtime: str) -> None:
        self.model = model
        self.layers: tuple[str, ...] = ()
        self._sandbox, self._runtime = sandbox, runtime
        self._specimen = inside.Specimen(model.data, Runtime[runtime.upper()])
        self.announced = list(undefined.announcements(model.subgraphs[0]))
        # Room for every activation at once, scratch buffers beside them, and the interpreter's own records.
        tensors = [tensor for subgraph in model.subgraphs for tensor in subgraph.tensors]
        room = sum(512 + 8 * tensor.size for tensor in tensors) + 2**20
        self.roomy_arena = min(1 << room.bit_length(), 2**31 - 2**20)

    def beside(self, other: Model) -> "Subject":
        return Subject(self._sandbox, other, self._runtime)

    def run(
        self, task: Callable[..., Iterator[Any]], *arguments: Any, cpu_seconds: int | None = None
    ) -> Outcome:
        outcome = self._sandbox.run(task, self._specimen, *arguments, cpu_seconds=cpu_seconds or CPU_SECONDS)
        self.layers = outcome.layers
        return outcome

    def observe(self, test: SelfTest, arena: int | None = None, fill: int | None = None) -> Observation:
        outcome = self.run(inside.observe, test, arena or self.roomy_arena, fill, self.announced)
        return Observation.model_validate(result(outcome, CPU_SECONDS))


def result(outcome: Outcome, cpu_seconds: int) -> Any:
    """The last answer of a task that tells each stage after loading, and then an error or its result."""
    stages = [answer["stage"] for answer in outcome.answers if "stage" in answer]
    stage = stages[-1] if stages else "loaded it"
    printed = " ".join(line for line in outcome.printed if not line.startswith("INFO"))
    said = f" It said: {printed}" if printed else ""
    if outcome.ending == "crashed":
        message = f"The runtime crashed with {outcome.signal} as it {stage}.{said}"
        raise Failed(error("smoke-crash", "model", message, _REBUILD))
    if outcome.ending == "out of time":
        message = f"The runtime was stopped after {cpu_seconds} s of CPU time as it {stage}."
        raise Failed(error("smoke-timeout", "model", message, _SMALLER))
    if outcome.ending == "out of memory":
        message = f"The runtime wanted more than {MEMORY_BYTES // 2**30} GiB as it {stage}."
        raise Failed(error("smoke-memory", "model", message, _SMALLER))
    if cause := outcome.answers[-1].get("error"):
        message = f"The runtime failed as it {stage}: {cause.strip().rstrip('.')}.{said}"
        raise Failed(error("smoke-invoke" if stages else "smoke-load", "model", message, _REBUILD))
    return outcome.answers[-1]
