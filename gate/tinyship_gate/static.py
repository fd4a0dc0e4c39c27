"""The static gate: a pure function from a model's bytes and a profile to a report.

Each check may rely on those before it. What an earlier one found unsound is left out of the later ones,
so that independent faults are all reported, and the consequences of one fault are not.
"""

import hashlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice

from tinyship_gate.checks.calls import check_calls, check_work
from tinyship_gate.checks.memory import check_memory
from tinyship_gate.checks.support import check_kernels, check_slot
from tinyship_gate.checks.tensors import check_activations, check_tensors
from tinyship_gate.checks.topology import check_topology
from tinyship_gate.checks.weights import check_weights
from tinyship_gate.contract import Contract, compare, in_force
from tinyship_gate.findings import Finding, Malformed, error, note
from tinyship_gate.limits import MAX_FINDINGS_PER_CHECK, MAX_FINDINGS_PER_CODE, MAX_INTERFACE_TENSORS
from tinyship_gate.model import Model, Operator, Tensor
from tinyship_gate.operators import check_operators, multiply_accumulates
from tinyship_gate.profile import DEFAULT, Profile, Slot
from tinyship_gate.reader import salvage
from tinyship_gate.report import Report
from tinyship_gate.summary import Summary


def check(
    data: bytes, profile: Profile = DEFAULT, model: str | None = None, contract: Contract | None = None
) -> Report:
    """Never raises. `model` is the name to publish under; `contract` holds where the profile is silent."""
    slot, contract = profile.slot(model), in_force(profile, model, contract)
    findings: list[Finding] = []
    summary = None
    try:
        summary = _inspect(data, profile, slot or Slot(), findings)
    except Malformed as malformed:
        findings += malformed.findings
    except Exception as cause:  # a fault of the gate's own must not let a model through
        message = f"The gate failed on this model: {cause!r:.200}."
        findings.append(error("gate-failed", "model", message, "Report this as a bug, with the model."))
    findings += check_slot(len(data), profile, model)
    if slot and summary and contract:
        findings += compare(contract, summary, quantization=not slot.quantization_from_model)
    return Report(
        sha256=hashlib.sha256(data).hexdigest(),
        size=len(data),
        model=model,
        profile=profile.name,
        profile_sha256=profile.sha256,
        findings=_abridged(findings),
        summary=summary,
        contract=contract or (summary and Contract.of(summary)),
    )


def _inspect(data: bytes, profile: Profile, slot: Slot, findings: list[Finding]) -> Summary | None:
    def passes(found: Iterable[Finding]) -> bool:
        kept = list(islice(found, MAX_FINDINGS_PER_CHECK))
        findings.extend(kept)
        return _passed(kept)

    reading = salvage(data)
    model, unsound, whole = reading.model, reading.unsound, reading.whole
    findings += reading.findings
    findings += check_kernels(model, profile)
    if not passes(check_work(model)):
        return None
    findings += check_tensors(model, profile.runtime, unsound)
    if profile.runtime == "tflm":
        findings += check_activations(model, unsound)
    flows = passes(check_topology(model, profile.runtime, whole))
    followable = passes(check_calls(model)) and whole and not unsound

    sound = model if followable else _without(model, unsound)
    findings += check_weights(sound)
    findings += check_operators(sound, profile)
    if followable and flows:
        findings += check_memory(model, profile.runtime, slot.arena_size)

    interface = model.subgraphs[0].inputs + model.subgraphs[0].outputs
    if not whole or unsound.intersection(interface) or len(interface) > MAX_INTERFACE_TENSORS:
        return None
    return Summary.of(model, multiply_accumulates(model) if _passed(findings) else None)


def _passed(findings: list[Finding]) -> bool:
    return all(finding.severity != "error" for finding in findings)


def _without(model: Model, unsound: set[Tensor]) -> Model:
    """Only the operators that can be judged by themselves, on operands that rules can trust."""

    def stands_alone(operator: Operator) -> bool:
        operands = [
            tensor for tensor in operator.inputs + operator.outputs + operator.intermediates if tensor
        ]
        return not operator.callees and not any(t in unsound or t.type == "resource" for t in operands)

    subgraphs = [
        replace(graph, operators=list(filter(stands_alone, graph.operators))) for graph in model.subgraphs
    ]
    return replace(model, subgraphs=subgraphs)


def _abridged(findings: list[Finding]) -> list[Finding]:
    """Errors first, and no more of one kind than anyone would read."""
    kept: list[Finding] = []
    counts: Counter[str] = Counter()
    for finding in sorted(findings, key=lambda finding: finding.severity != "error"):
        counts[finding.code] += 1
        if counts[finding.code] <= MAX_FINDINGS_PER_CODE:
            kept.append(finding)
    for code, count in counts.items():
        if count > MAX_FINDINGS_PER_CODE:
            message = f"{count - MAX_FINDINGS_PER_CODE:,} more {code} findings are not listed."
            kept.append(note("findings-omitted", "model", message, "Fix those above, and check again."))
    return kept
