"""One operator as its rule sees it, with the checks that all families share."""

from collections import defaultdict
from collections.abc import Sequence
from struct import unpack_from
from typing import Any

from tinyship_gate.findings import Finding, warning
from tinyship_gate.model import Model, Operator, Tensor
from tinyship_gate.operators.origins import Origins
from tinyship_gate.operators.refusal import Refusal, Undecidable
from tinyship_gate.operators.rule import Rule
from tinyship_gate.schema import TENSOR_TYPES

INT32_MAX = 2**31 - 1
_STRUCT_CODES = {"int8": "b", "int16": "h", "int32": "i", "int64": "q"}


class Node:
    """`node[i]` is an input that must be there. `node.tflm` guards the limits that LiteRT does not share."""

    __slots__ = ("inputs", "model", "operator", "options", "origins", "outputs", "rule", "tflm", "warnings")

    def __init__(self, model: Model, origins: Origins, operator: Operator, rule: Rule, tflm: bool) -> None:
        self.model, self.origins = model, origins
        self.operator, self.rule, self.tflm = operator, rule, tflm
        self.inputs, self.outputs = operator.inputs, operator.outputs
        # A kernel that finds no options reads zeros.
        self.options: dict[str, Any] = operator.options or defaultdict(int)
        self.warnings: list[Finding] = []

    def __getitem__(self, position: int) -> Tensor:
        tensor = self.inputs[position] if position < len(self.inputs) else None
        if tensor is None:
            role = self.rule.inputs.name(position)
            raise Refusal("operator-input-omitted", f"Its {role} is omitted, but the kernel reads it.")
        return tensor

    def optional(self, position: int) -> Tensor | None:
        return self.inputs[position] if position < len(self.inputs) else None

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    @property
    def present(self) -> list[Tensor]:
        return [tensor for tensor in self.inputs if tensor]

    def name(self, tensor: Tensor) -> str:
        """For a message: "filter (tensor 3)"."""
        if tensor in self.inputs:
            return f"{self.rule.inputs.name(self.inputs.index(tensor))} (tensor {tensor.index})"
        return f"{self.rule.outputs.name(self.outputs.index(tensor))} (tensor {tensor.index})"

    def misshapen(self, tensor: Tensor, need: str) -> Refusal:
        code = "operator-input-shape" if tensor in self.inputs else "operator-output-shape"
        return Refusal(code, f"Its {self.name(tensor)} has shape {list(tensor.shape)}, but {need}.")

    def expect(self, tensor: Tensor, shape: Sequence[int]) -> None:
        if tensor.shape != tuple(shape) and not self._differs_by_dynamic_batch(tensor, tuple(shape)):
            raise self.misshapen(tensor, f"the operator's inputs and options call for {list(shape)}")

    def _differs_by_dynamic_batch(self, tensor: Tensor, shape: tuple[int, ...]) -> bool:
        """LiteRT works such a batch out as it loads the model."""
        dynamic = not self.tflm and any(t.signature[:1] == (-1,) for t in self.present + self.outputs)
        return dynamic and len(shape) == len(tensor.shape) and shape[1:] == tensor.shape[1:]

    def expect_count(self, tensor: Tensor, count: int) -> None:
        if tensor.elements != count:
            raise self.misshapen(tensor, f"the number of its elements must be {count}")

    def dimensions(self, tensor: Tensor, least: int, most: int | None = None) -> tuple[int, ...]:
        """The tensor's shape, whose rank must be `least`, or in the range up to `most`."""
        if not least <= len(tensor.shape) <= (most or least):
            raise self.misshapen(tensor, f"its rank must be {least}" + (f" to {most}" if most else ""))
        return tensor.shape

    def option(self, name: str, least: int, most: int = INT32_MAX) -> int:
        value: int = self.options[name]
        if not least <= value <= most:
            bounds = f"at least {least}" if value < least else f"at most {most}"
            raise Refusal("option-value", f"Its option {name} is {value}, but must be {bounds}.")
        return value

    def type_option(self, name: str, *types: str) -> None:
        """An option that repeats a tensor's type. Converters that predate it leave 0."""
        code = self.options[name]
        if code and not (0 < code < len(TENSOR_TYPES) and TENSOR_TYPES[code] in types):
            raise Refusal("option-value", f"Its option {name} is {code}, which is not {' or '.join(types)}.")

    def known(self, tensor: Tensor) -> list[int] | None:
        """The values of an integer parameter, or None if they are computed as the model runs."""
        if tensor.type not in _STRUCT_CODES:
            raise Undecidable
        if not tensor.elements:
            return []
        if not tensor.length:
            return None
        # Not `tensor.data`: importing NumPy takes longer than checking most models.
        return list(
            unpack_from(f"<{tensor.elements}{_STRUCT_CODES[tensor.type]}", tensor.file, tensor.offset)
        )

    def values(self, tensor: Tensor) -> list[int]:
        """The values of a parameter that decides the output's shape, which TFLM cannot change."""
        values = self.known(tensor)
        if values is not None:
            return values
        if self.tflm:
            raise Refusal("parameter-not-constant", f"Its {self.name(tensor)} is not a constant.")
        raise Undecidable

    def impossible(self, tensor: Tensor, need: str) -> Refusal:
        values = tensor.data
        shown = f"is {values.tolist()}" if len(values) <= 16 else f"spans {values.min()} to {values.max()}"
        return Refusal("parameter-value", f"Its {self.name(tensor)} {shown}, but {need}.")

    def axes(self, tensor: Tensor, values: list[int], rank: int) -> list[int]:
        """The values of a parameter as axes, counted from the front."""
        if not all(-rank <= axis < rank for axis in values):
            raise self.impossible(tensor, f"there are only {rank} dimensions")
        return [axis % rank for axis in values]

    def axis(self, tensor: Tensor, rank: int) -> int:
        self.expect_count(tensor, 1)
        return self.axes(tensor, self.values(tensor), rank)[0]

    def axis_option(self, rank: int) -> int:
        return self.option("axis", -rank, rank - 1) % rank

    def trusts(self, tensor: Tensor, hazard: str, fix: str | None = None) -> None:
        """Warn of a value that no static check can vouch for."""
        if self.tflm:
            message = f"Its {self.name(tensor)} is not constant, and TFLM fails on {hazard}."
            doubt = Refusal("unchecked-operand", message, fix)
            self.warnings.append(warning(doubt.code, self.operator.where, doubt.message, doubt.fix))

    def broadcast(self, first: tuple[int, ...], second: tuple[int, ...]) -> tuple[int, ...]:
        if first == second:
            return first
        rank = max(len(first), len(second))
        pairs = list(
            zip((1,) * (rank - len(first)) + first, (1,) * (rank - len(second)) + second, strict=True)
        )
        if any(a != b and a != 1 and b != 1 for a, b in pairs):
            message = f"The shapes {list(first)} and {list(second)} cannot be broadcast together."
            raise Refusal("operator-input-shape", message)
        return tuple(b if a == 1 else a for a, b in pairs)
