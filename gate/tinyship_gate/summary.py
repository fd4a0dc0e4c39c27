"""What a firmware engineer wants to know of a model at a glance."""

from collections import Counter
from typing import Annotated

from pydantic import Field

from tinyship_gate.model import Model, Tensor
from tinyship_gate.record import LOWER_CASE, Record

Int32 = Annotated[int, Field(ge=-(2**31), lt=2**31)]


class TensorSpec(Record):
    """An input or output as the application sees it."""

    name: str = ""
    type: Annotated[str, LOWER_CASE]
    shape: tuple[Int32, ...]
    scale: Annotated[float, Field(gt=0, le=3.4028235e38)] | None = None
    zero_point: Int32 = 0

    @classmethod
    def of(cls, tensor: Tensor) -> "TensorSpec":
        quantization = tensor.quantization
        return cls(
            name=tensor.name[-200:],
            type=tensor.type,
            shape=tensor.shape,
            scale=quantization.scales[0] if quantization else None,
            zero_point=quantization.zero_points[0] if quantization else 0,
        )

    def __str__(self) -> str:
        quantization = f", scale {self.scale:.6g}, zero point {self.zero_point}" if self.scale else ""
        return f"{self.type} {list(self.shape)}{quantization}"


class OperatorUse(Record):
    name: str
    custom: bool
    version: int  # the highest that the model uses
    count: int


class Summary(Record):
    size: int
    constant_bytes: int
    subgraphs: int
    tensors: int
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    operators: tuple[OperatorUse, ...]
    multiply_accumulates: int | None  # None when an operator is too broken to count

    @classmethod
    def of(cls, model: Model, multiply_accumulates: int | None) -> "Summary":
        return cls(
            size=len(model.data),
            constant_bytes=sum({tensor.offset: tensor.length for tensor in model.tensors}.values()),
            subgraphs=len(model.subgraphs),
            tensors=len(model.tensors),
            inputs=tuple(map(TensorSpec.of, model.subgraphs[0].inputs)),
            outputs=tuple(map(TensorSpec.of, model.subgraphs[0].outputs)),
            operators=operator_uses(model),
            multiply_accumulates=multiply_accumulates,
        )


def operator_uses(model: Model) -> tuple[OperatorUse, ...]:
    """The kernels that a model needs, by name. Operator codes that nothing uses need none."""
    counts = Counter((operator.name, operator.custom, operator.version) for operator in model.operators)
    uses: dict[tuple[str, bool], tuple[int, int]] = {}
    for (name, custom, version), count in sorted(counts.items()):
        uses[name, custom] = version, count + uses.get((name, custom), (0, 0))[1]
    return tuple(
        OperatorUse(name=name, custom=custom, version=version, count=count)
        for (name, custom), (version, count) in uses.items()
    )
