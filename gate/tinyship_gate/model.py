"""A model as plain objects: what the reader returns and the rules see. Every index is already resolved."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import chain
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from numpy.typing import NDArray

# Types that are absent here (string, resource, variant) have no fixed size.
TYPE_BITS = {
    **dict.fromkeys(["int2"], 2),
    **dict.fromkeys(["int4", "uint4"], 4),
    **dict.fromkeys(["bool", "int8", "uint8", "float8_e4m3fn", "float8_e5m2"], 8),
    **dict.fromkeys(["int16", "uint16", "float16", "bfloat16"], 16),
    **dict.fromkeys(["int32", "uint32", "float32"], 32),
    **dict.fromkeys(["int64", "uint64", "float64", "complex64"], 64),
    **dict.fromkeys(["complex128"], 128),
}
CALLEE_OPTIONS: dict[str | None, tuple[str, ...]] = {
    "CallOnceOptions": ("init_subgraph_index",),
    "IfOptions": ("then_subgraph_index", "else_subgraph_index"),
    "WhileOptions": ("cond_subgraph_index", "body_subgraph_index"),
    "StableHLOCompositeOptions": ("decomposition_subgraph_index",),
    "StablehloWhileOptions": ("cond_subgraph_index", "body_subgraph_index"),
    **{f"Stablehlo{name}Options": ("body_subgraph_index",) for name in ("Reduce", "ReduceWindow")},
    "StablehloCaseOptions": ("branch_subgraph_indices",),
    "StablehloScatterOptions": ("update_computation_subgraph_index",),
    "StablehloSortOptions": ("comparator_subgraph_index",),
}
INTEGER_RANGES = {
    **{f"int{bits}": (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) for bits in (2, 4, 8, 16, 32)},
    **{f"uint{bits}": (0, 2**bits - 1) for bits in (4, 8, 16)},
    # Interpreters keep a zero point in a signed 32-bit int, whatever the tensor's type.
    **dict.fromkeys(["uint32", "int64", "uint64"], (-(2**31), 2**31 - 1)),
}
_NOT_IN_NUMPY = frozenset(
    ["int2", "int4", "uint4", "float8_e4m3fn", "float8_e5m2", "bfloat16", "string", "resource", "variant"]
)


@dataclass(slots=True)
class Quantization:
    """One scale for the tensor, or one for each index along `axis`."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int
    vectors: dict[str, tuple[int, int]]  # file offset and count of "scale", and of "min" and "max" if present


@dataclass(slots=True, eq=False)
class Tensor:
    subgraph: int
    index: int
    name: str
    type: str  # the schema's name in lower case, which is also NumPy's: "int8", "float32"
    shape: tuple[int, ...]
    signature: tuple[int, ...]  # the shape with -1 for dynamic dimensions; often empty
    elements: int
    quantization: Quantization | None  # None unless it has a scale
    variable: bool
    buffer: int
    offset: int  # where its constant data starts in the file
    length: int  # bytes of constant data; 0 for an activation
    file: bytes = field(repr=False)

    @property
    def constant(self) -> bool:
        return self.length > 0

    @property
    def size(self) -> int:
        """Bytes that its shape and type call for."""
        return (self.elements * TYPE_BITS.get(self.type, 0) + 7) // 8

    @property
    def data(self) -> NDArray[Any]:
        """A flat, read-only view of the constant data; raw bytes for a type that NumPy lacks."""
        import numpy as np  # here, so that reports and profiles load without it

        if self.type in _NOT_IN_NUMPY:
            return np.frombuffer(self.file, np.uint8, self.length, self.offset)
        count = min(self.elements, self.length * 8 // TYPE_BITS[self.type])
        return np.frombuffer(self.file, self.type, max(count, 0), self.offset)

    @property
    def where(self) -> str:
        return _within(self.subgraph, f"tensor {self.index}" + (f" {quoted(self.name)}" if self.name else ""))


@dataclass(slots=True, eq=False)
class Operator:
    subgraph: int
    index: int
    name: str  # "CONV_2D", or the custom code such as "SignalWindow"
    custom: bool
    version: int
    inputs: list[Tensor | None]  # None for an omitted input
    outputs: list[Tensor]
    intermediates: list[Tensor]
    options_type: str | None  # "Conv2DOptions"; None when the operator carries no options
    options: dict[str, Any]  # by the schema's field names, with its defaults; empty without options
    custom_options: bytes
    legacy_code: bool = False  # its code stands only in the schema's deprecated field
    callees: tuple[int, ...] = ()  # the subgraphs that it runs, in the order in which it first runs them

    @property
    def where(self) -> str:
        return _within(
            self.subgraph, f"operator {self.index} {quoted(self.name) if self.custom else self.name}".rstrip()
        )


@dataclass(slots=True, eq=False)
class Subgraph:
    index: int
    tensors: list[Tensor]
    inputs: list[Tensor]
    outputs: list[Tensor]
    operators: list[Operator]


@dataclass(slots=True, eq=False)
class Model:
    data: bytes = field(repr=False)
    subgraphs: list[Subgraph]
    metadata: list[tuple[str, memoryview]]  # name and contents, in the file's order
    tensors: list[Tensor] = field(init=False, repr=False)  # of all subgraphs, in order
    operators: list[Operator] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        self.tensors = [*chain.from_iterable(subgraph.tensors for subgraph in self.subgraphs)]
        self.operators = [*chain.from_iterable(subgraph.operators for subgraph in self.subgraphs)]


def quoted(name: str) -> str:
    """A name from the file, made short and printable. Converters put the telling part last."""
    return repr(name if len(name) <= 60 else "..." + name[-57:])


def _within(subgraph: int, place: str) -> str:
    return f"subgraph {subgraph}, {place}" if subgraph else place
