"""The smoke test of a model that passed the static gate, as a checklist."""

import hashlib
import zlib
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from importlib.metadata import version

from tinyship_device.runtime import installed
from tinyship_device.runtime.adapter import PACKAGES
from tinyship_gate import runtimes
from tinyship_gate.findings import Finding, error, warning
from tinyship_gate.model import Model
from tinyship_gate.profile import Profile
from tinyship_gate.reader import read
from tinyship_gate.smoke import Smoke, arena_findings, with_margin
from tinyship_protocol.documents import Runtime
from tinyship_protocol.self_test import SelfTest
from tinyship_worker.sandbox.client import borrowed
from tinyship_worker.smoke import accuracy, arena, expectations, inside, stimulus
from tinyship_worker.smoke.subject import Failed, Observation, Subject

_STALE = 0x7F  # large as an int8 and as a float; the usual 0xAA is a float too near zero to show
_RANDOM = {"MULTINOMIAL", "RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL"}
_NO_CHANCE = "Export it without dropout or random layers."
_NO_ARRAY = {
    "string",
    "resource",
    "variant",
    "bfloat16",
    "float8_e4m3fn",
    "float8_e5m2",
    "int2",
    "int4",
    "uint4",
}


@dataclass(slots=True)
class Verdict:
    smoke: Smoke
    findings: list[Finding] = field(default_factory=list)
    self_test: SelfTest | None = None  # None if the model is rejected or was not run

    def add(self, **facts: object) -> None:
        self.smoke = self.smoke.model_copy(update=facts)


def available() -> list[str]:
    """The runtimes that this machine can test on, as profiles name them."""
    return [runtime.name.lower() for runtime in installed()]


def warm(runtime: str) -> None:
    """Start the fork server now, without waiting for it."""
    with borrowed(inside.__name__, runtime):
        pass


def smoke_test(data: bytes, profile: Profile, name: str | None, exam: accuracy.Exam | None = None) -> Verdict:
    """Raises SandboxError when the trouble is not the model's."""
    model = read(data)
    verdict = Verdict(Smoke(runtime=profile.runtime, runtime_version=_version(profile.runtime)))
    if missing := _unrunnable(model, profile.runtime):
        message = "The profile lists this operator, but no worker has it, so the model was not run."
        fix = "Try it on a real device. Its release is signed only after `tinyship release approve`."
        verdict.add(not_run=missing)
        verdict.findings.append(warning("smoke-not-run", ", ".join(missing), message, fix))
        return verdict
    with borrowed(inside.__name__, profile.runtime) as sandbox:
        subject = Subject(sandbox, model, profile.runtime)
        try:
            test = _examine(subject, profile, exam is not None, verdict)
            verdict.findings += arena_findings(verdict.smoke, profile, name)
            if exam:
                _evaluate(subject, exam, verdict)
            if all(finding.severity != "error" for finding in verdict.findings):
                verdict.self_test = test
        except Failed as failed:
            verdict.findings.append(failed.finding)
    verdict.add(sandbox=subject.layers)
    return verdict


def _examine(subject: Subject, profile: Profile, has_samples: bool, verdict: Verdict) -> SelfTest:
    _require_arrays(subject.model)
    _require_no_chance(subject.model)
    plan = stimulus.plan(subject.model, seed=zlib.crc32(subject.model.data))

    # 1. It loads, runs, leaves its own bytes alone, and gives finite outputs.
    test, first = _first_run(subject, plan, has_samples, verdict.findings)
    verdict.add(runs=test.runs, stateful=test.stateful)
    if not first.varied:
        message = f"It gave the same outputs for all {test.runs} seeded inputs."
        fix = "A detector may do so on noise. To be sure that it works, give it an evaluation set."
        verdict.findings.append(warning("output-constant", "outputs", message, fix))

    # 2. A fresh interpreter gives the same outputs, over other stale bytes and in the smallest arena.
    if profile.runtime == "tflm":
        smallest = _smallest_arena(subject, test, first)
        verdict.add(smallest_arena=smallest, arena=with_margin(smallest, profile))
    else:
        _require_repeat(subject, test, first)

    # 3. A sample of those outputs becomes the device's self-test.
    outputs = subject.model.subgraphs[0].outputs
    expected = [
        expectations.expect(sample, outputs[sample[0]].type, sample[0] in plan.decisions)
        for sample in ([] if plan.ranked or first.not_finite else first.samples)
    ]
    test = replace(test, expectations=tuple(expected))
    if profile.runtime == "litert":
        for differences in subject.run(inside.second_opinion, test).answers:
            test = replace(test, expectations=tuple(map(expectations.widened, expected, differences)))
    return test


def _evaluate(subject: Subject, exam: accuracy.Exam, verdict: Verdict) -> None:
    marks = accuracy.judge(exam, subject)
    verdict.add(thresholds=exam.thresholds, score=marks.score, baseline=marks.baseline)
    if exam.baseline:
        verdict.add(baseline_sha256=hashlib.sha256(exam.baseline).hexdigest())
    verdict.findings += marks.findings


def _first_run(
    subject: Subject, plan: stimulus.Plan, has_samples: bool, findings: list[Finding]
) -> tuple[SelfTest, Observation]:
    (_, usual), *narrower = plan.tests.items()
    try:
        return usual, _finite(_observed(subject, usual))
    except Failed as failed:
        fault = failed.finding
    # The inputs may be at fault: a negative number under a root, or an index that is computed with.
    if fault.code not in ("output-not-finite", "smoke-invoke", *["smoke-crash"] * plan.has_indices):
        raise Failed(fault)
    fix = "Make sure that the application never passes such values, or clamp them in the model."
    for kind, test in narrower:
        with suppress(Failed):
            observation = _finite(_observed(subject, test))
            message = f"It works on {kind.value}, but not on all others. {fault.message}"
            findings.append(warning("input-range", "inputs", message, fix))
            return test, observation
    if fault.code != "output-not-finite" or not has_samples:
        raise Failed(fault)
    message = "Its outputs are not finite on noise, so only the evaluation set vouches for them."
    findings.append(warning("input-range", "inputs", message, fix))
    return usual, _observed(subject, usual)


def _observed(subject: Subject, test: SelfTest) -> Observation:
    observation = subject.observe(test)
    if observation.rewritten:
        message = "Running it changed its own bytes, which on a device are in flash."
        fix = "Convert the model again, so that no output, variable or state tensor has constant data."
        raise Failed(error("model-rewritten", "model", message, fix))
    return observation


def _finite(observation: Observation) -> Observation:
    if observation.not_finite:
        fix = (
            "Look for a division by zero, a root or logarithm of a negative number, or diverged weights. "
            "If only real data keeps it finite, give it an evaluation set."
        )
        where = f"output {observation.not_finite[0]}"
        raise Failed(error("output-not-finite", where, "An output held NaN or infinity.", fix))
    return observation


def _smallest_arena(subject: Subject, test: SelfTest, first: Observation) -> int:
    def works(size: int) -> bool:
        try:
            return subject.observe(test, size, _STALE).digests == first.digests
        except Failed:
            return False

    loads = arena.smallest_that_loads(subject)
    if works(loads):
        return loads
    _require_repeat(subject, test, first)
    return arena.smallest_that_works(works, loads, subject.roomy_arena)


def _require_repeat(subject: Subject, test: SelfTest, first: Observation) -> None:
    stale = subject.observe(test, fill=_STALE)
    if stale.digests == first.digests:
        return
    where = f"output {[a == b for a, b in zip(first.digests, stale.digests, strict=True)].index(False)}"
    if subject.observe(test, fill=_STALE).digests != stale.digests:
        message = "Two fresh interpreters gave different outputs for the same inputs."
        raise Failed(error("output-unrepeatable", where, message, _NO_CHANCE))
    message = "It depends on what the arena held before: a kernel reads memory that nothing wrote."
    fix = "Replace the layer that does so: often padding, dilation, or state with no first value."
    raise Failed(error("output-stale-memory", where, message, fix))


def _require_arrays(model: Model) -> None:
    for tensor in model.subgraphs[0].inputs + model.subgraphs[0].outputs:
        if tensor.type in _NO_ARRAY:
            message = f"It is an input or output of type {tensor.type}, which the agent cannot pass."
            raise Failed(error("smoke-interface", tensor.where, message, "Use integers, floats or booleans."))


def _require_no_chance(model: Model) -> None:
    """Even with a seed, such a kernel opens /dev/urandom, and would fail in the sandbox with a riddle."""
    for operator in model.operators:
        if operator.name in _RANDOM:
            message = "It draws random numbers, so its outputs cannot be checked."
            raise Failed(error("output-unrepeatable", operator.where, message, _NO_CHANCE))


def _unrunnable(model: Model, runtime: str) -> tuple[str, ...]:
    known = {False: runtimes.builtin_versions(runtime), True: runtimes.custom_operators(runtime)}
    return tuple(sorted({op.name for op in model.operators if op.name not in known[op.custom]}))


@cache
def _version(runtime: str) -> str:
    return version(PACKAGES[Runtime[runtime.upper()]])
