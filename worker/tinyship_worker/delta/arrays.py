"""Finding a model's arrays of numbers: weights, biases and quantization scales."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tinyship_gate.findings import Malformed
from tinyship_gate.model import TYPE_BITS, Operator
from tinyship_gate.reader import read
from tinyship_protocol.delta.layout import MIN_NUMBERS_BYTES, Element


@dataclass(frozen=True, eq=False)
class Array:
    file: bytes = field(repr=False)
    start: int
    end: int
    type: str
    role: Hashable  # What it is to its operator.
    shape: tuple[int, ...]  # For most weights the first dimension is the output channel.
    kin: int | None = None  # For a bias's scales: where the scales of the operator's weights start.

    @property
    def length(self) -> int:
        return self.end - self.start

    @property
    def weights(self) -> bool:
        """False for a bias, a shape or a vector of quantization parameters."""
        return len(self.shape) > 1

    @property
    def element(self) -> Element:
        if self.type == "float32":
            return Element.FLOAT32
        bits = TYPE_BITS.get(self.type, 8)
        return Element.INT8 if bits <= 8 else Element.INT16 if bits == 16 else Element.INT32

    @property
    def rows(self) -> int:
        """The first dimension, or 1 where rows are not made of whole elements."""
        rows = self.shape[0] if self.shape else 1
        return rows if rows > 0 and self.length % (rows * self.element.width) == 0 else 1

    @property
    def values(self) -> NDArray[Any]:
        dtype = self.type if self.type in ("float32", "float16", "uint8") else f"i{self.element.width}"
        return np.frombuffer(self.file, dtype, self.length // self.element.width, self.start)


def find(data: bytes) -> list[Array]:
    """Arrays that do not overlap, in operator order. Bytes that are not a model have none."""
    try:
        model = read(data)
    except Malformed:
        return []
    arrays = [array for operator in model.operators for array in _arrays_of(operator)]

    # Tensors share buffers, and a crafted file can overlap them in any way.
    kept, end = set(), 0
    for array in sorted(arrays, key=lambda array: array.start):
        if (
            array.start >= end
            and array.length >= MIN_NUMBERS_BYTES
            and array.length % array.element.width == 0
        ):
            kept.add(array)
            end = array.end
    return [array for array in arrays if array in kept]


def _arrays_of(operator: Operator) -> Iterator[Array]:
    first_of_its_kind: dict[tuple[str, int], int] = {}
    for slot, tensor in enumerate(operator.inputs):
        if tensor is None or not tensor.constant:
            continue
        end = tensor.offset + tensor.length
        yield Array(tensor.file, tensor.offset, end, tensor.type, (slot, tensor.type), tensor.shape)
        for name, (offset, count) in tensor.quantization.vectors.items() if tensor.quantization else ():
            kin = first_of_its_kind.get((name, count))
            first_of_its_kind.setdefault((name, count), offset)
            yield Array(tensor.file, offset, offset + 4 * count, "float32", (slot, name), (count,), kin)
