"""The inputs and outputs that the application was built against, which an update must keep."""

from __future__ import annotations

import hashlib
import struct
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from pydantic import AfterValidator

from tinyship_gate.findings import Finding, error
from tinyship_gate.model import INTEGER_RANGES, quoted
from tinyship_gate.record import Record
from tinyship_gate.schema import TENSOR_TYPES
from tinyship_gate.spelling import known
from tinyship_gate.summary import Summary, TensorSpec

if TYPE_CHECKING:
    from tinyship_gate.profile import Profile
    from tinyship_gate.report import Report

_NEW_FIRMWARE = "or ship firmware that expects it, under a profile that states the new contract."


def _of_a_known_type(spec: TensorSpec) -> TensorSpec:
    known(spec.type, TENSOR_TYPES, "tensor type")
    if spec.scale is not None and spec.type not in INTEGER_RANGES:
        raise ValueError(f"{spec.type} has no scale: only integers are quantized")
    if any(size < 0 for size in spec.shape):
        raise ValueError(f"the shape {list(spec.shape)} is not fixed: write 1 for a dynamic batch")
    return spec


class Contract(Record):
    inputs: tuple[Annotated[TensorSpec, AfterValidator(_of_a_known_type)], ...]
    outputs: tuple[Annotated[TensorSpec, AfterValidator(_of_a_known_type)], ...]

    @classmethod
    def of(cls, summary: Summary) -> Contract:
        return cls(inputs=summary.inputs, outputs=summary.outputs)

    def digest(self) -> bytes:
        """SHA-256 over little-endian 32-bit words, as docs/profiles.md specifies. Names are left out."""
        words = hashlib.sha256(struct.pack("<II", len(self.inputs), len(self.outputs)))
        for spec in self.inputs + self.outputs:
            head = TENSOR_TYPES.index(spec.type), len(spec.shape)
            words.update(
                struct.pack(f"<II{len(spec.shape)}ifi", *head, *spec.shape, spec.scale or 0, spec.zero_point)
            )
        return words.digest()


def in_force(profile: Profile, model: str | None, contract: Contract | None) -> Contract | None:
    """The profile's contract for the model, or `contract` where the profile is silent."""
    slot = profile.slot(model)
    return slot.contract if slot and slot.contract else contract


def contract_findings(report: Report, profile: Profile, contract: Contract | None) -> list[Finding]:
    """Hold a checked model to the contract in force. It needs only the report, not the model's bytes."""
    slot = profile.slot(report.model)
    contract = in_force(profile, report.model, contract)
    if slot is None or contract is None or report.summary is None:
        return []
    return compare(contract, report.summary, quantization=not slot.quantization_from_model)


def compare(contract: Contract, summary: Summary, *, quantization: bool = True) -> list[Finding]:
    return [
        *_compare_side("input", contract.inputs, summary.inputs, quantization),
        *_compare_side("output", contract.outputs, summary.outputs, quantization),
    ]


def _compare_side(
    side: str, promised: tuple[TensorSpec, ...], actual: tuple[TensorSpec, ...], quantization: bool
) -> Iterator[Finding]:
    if len(promised) != len(actual):
        message = f"The model has {len(actual)} {side}s, and the application expects {len(promised)}."
        yield error(
            "contract-count", f"{side}s", message, f"Export the same {side}s as before, {_NEW_FIRMWARE}"
        )
        return
    # Converters reorder tensors, and where their shapes agree only the names show it.
    old_names, new_names = [spec.name for spec in promised], [spec.name for spec in actual]
    if old_names != new_names and sorted(old_names) == sorted(new_names):
        message = (
            f"The {side}s come in the order {', '.join(map(quoted, new_names))}, "
            f"and the application expects {', '.join(map(quoted, old_names))}."
        )
        yield error("contract-order", f"{side}s", message, f"Restore the old order, {_NEW_FIRMWARE}")
        return
    for position, (old, new) in enumerate(zip(promised, actual, strict=True)):
        where, message = f"{side} {position}", f"It is {new}, and the application expects {old}."
        if old.type != new.type:
            fix = f"Convert with inference_{side}_type set to {old.type}, {_NEW_FIRMWARE}"
            yield error("contract-type", where, message, fix)
        elif quantization and not _within_one_step(old, new):
            fix = (
                "Convert with the same calibration range as before. If the application reads scale and zero "
                "point from the model, set quantization_from_model = true for this model in the profile."
            )
            if old.scale is None:
                fix = "State its scale and zero_point in the contract, or set quantization_from_model = true."
            yield error("contract-quantization", where, message, fix)
        if old.shape != new.shape:
            yield error("contract-shape", where, message, f"Export it as {list(old.shape)}, {_NEW_FIRMWARE}")


def _within_one_step(old: TensorSpec, new: TensorSpec) -> bool:
    """Whether each integer keeps its meaning. The error is linear, so the ends of the range decide."""
    if old.scale is None or new.scale is None:
        return old.scale == new.scale
    step = old.scale * 1.0001  # scales are float32, and a shift of exactly one step is allowed
    return all(
        abs((value - new.zero_point) * new.scale - (value - old.zero_point) * old.scale) <= step
        for value in INTEGER_RANGES[old.type]
    )
