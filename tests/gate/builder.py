"""Builds .tflite models for tests, on the generated object API.

    x = tensor([1, 4], "int8", 0.1)
    weights = constant(np.ones((2, 4)), "int8", 0.01)
    data = build(op("FULLY_CONNECTED", [x, weights, None], [tensor([1, 2], "int8", 0.1)], "FullyConnected"))

Tensors are wired by identity. `assemble` gives the object tree, to damage before `serialize`.
"""

from dataclasses import dataclass, field

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers


@dataclass(eq=False)
class Tensor:
    shape: list
    type: str = "float32"
    scale: float | list | None = None
    zero_point: int | list = 0
    axis: int = 0
    data: np.ndarray | None = None
    variable: bool = False
    signature: list | None = None
    name: str | None = None


@dataclass(eq=False)
class Op:
    name: str
    inputs: list
    outputs: list
    table: str | None = None
    options: dict = field(default_factory=dict)
    version: int = 1
    custom: dict | bytes | None = None
    intermediates: list = field(default_factory=list)


@dataclass(eq=False)
class Graph:
    """By default the inputs are what nothing supplies, and the outputs what nothing reads."""

    ops: list
    inputs: list | None = None
    outputs: list | None = None


tensor = Tensor


def constant(values, type="int32", scale=None, zero_point=0, axis=0):
    data = np.asarray(values, dtype="int8" if type == "int4" else type)
    return Tensor(list(data.shape), type, scale, zero_point, axis, data)


def op(name, inputs, outputs, table=None, /, *, version=1, custom=None, **options):
    """An operator. `table` names its options ("Conv2D"), given as in the schema (stride_w=1).

    A name that is not a builtin's makes a custom operator, with `custom` as its flexbuffer map or raw bytes.
    """
    return Op(name, list(inputs), list(outputs), table, options, version, custom)


def build(*parts, metadata=None):
    """The bytes of a model made of operators (one subgraph) or of graphs."""
    return serialize(assemble(*parts, metadata=metadata))


def assemble(*parts, metadata=None):
    graphs = parts if isinstance(parts[0], Graph) else [Graph(list(parts))]
    model = schema.ModelT(version=3, operatorCodes=[], buffers=[schema.BufferT()])
    codes = {}
    model.subgraphs = [_subgraph(graph, model, codes) for graph in graphs]
    model.operatorCodes = [_operator_code(*key) for key in codes]
    model.metadata = [
        schema.MetadataT(name=name, buffer=add_buffer(model, data)) for name, data in (metadata or {}).items()
    ]
    return model


def serialize(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


class _AlignedBuffer(schema.BufferT):
    """The schema asks for 16-byte alignment, which the generated code leaves out."""

    def Pack(self, builder):
        if self.data is not None:
            builder.Prep(16, len(self.data))
        return super().Pack(builder)


def add_buffer(model, data):
    """Append an aligned buffer to the object tree, and return its index."""
    model.buffers.append(_AlignedBuffer(data=np.frombuffer(data, np.uint8)))
    return len(model.buffers) - 1


def _subgraph(graph, model, codes):
    read = dict.fromkeys(t for o in graph.ops for t in o.inputs if t)
    written = dict.fromkeys(t for o in graph.ops for t in o.outputs)
    inputs, outputs = graph.inputs, graph.outputs
    if inputs is None:
        inputs = [t for t in read if t not in written and t.data is None and not t.variable]
    if outputs is None:
        outputs = [t for t in written if t not in read and t.type != "resource"]
    intermediates = [t for o in graph.ops for t in o.intermediates]
    tensors = dict.fromkeys([*inputs, *read, *written, *outputs, *intermediates])
    index = {t: i for i, t in enumerate(tensors)} | {None: -1}
    return schema.SubGraphT(
        tensors=[_tensor(t, model) for t in tensors],
        inputs=[index[t] for t in inputs],
        outputs=[index[t] for t in outputs],
        operators=[_operator(o, index, codes) for o in graph.ops],
    )


def _tensor(t, model):
    packed = schema.TensorT(shape=list(t.shape), type=getattr(schema.TensorType, t.type.upper()), name=t.name)
    packed.isVariable, packed.shapeSignature = t.variable, t.signature
    if t.data is not None:
        packed.buffer = add_buffer(model, _nibbles(t.data) if t.type == "int4" else t.data.tobytes())
    if t.scale is not None:
        scales = np.atleast_1d(t.scale).tolist()
        zero_points = t.zero_point if isinstance(t.zero_point, list) else [t.zero_point] * len(scales)
        packed.quantization = schema.QuantizationParametersT(
            scale=scales, zeroPoint=zero_points, quantizedDimension=t.axis
        )
    return packed


def _nibbles(values):
    nibbles = np.append(values.ravel(), np.zeros(values.size % 2, np.int8)).astype(np.uint8) & 15
    return (nibbles[::2] | nibbles[1::2] << 4).tobytes()


def _operator(o, index, codes):
    packed = schema.OperatorT(
        opcodeIndex=codes.setdefault((o.name, o.version), len(codes)),
        inputs=[index[t] for t in o.inputs],
        outputs=[index[t] for t in o.outputs],
        intermediates=[index[t] for t in o.intermediates] or None,
    )
    if o.table:
        fields = {_camel_case(name): value for name, value in o.options.items()}
        packed.builtinOptionsType = getattr(schema.BuiltinOptions, f"{o.table}Options")
        packed.builtinOptions = getattr(schema, f"{o.table}OptionsT")(**fields)
    if o.custom is not None:
        raw = o.custom if isinstance(o.custom, bytes) else flexbuffers.Dumps(o.custom)
        packed.customOptions = np.frombuffer(bytes(raw), np.uint8)
    return packed


def _operator_code(name, version):
    code = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
    custom_code = name if code == schema.BuiltinOperator.CUSTOM else None
    return schema.OperatorCodeT(min(code, 127), custom_code, version, code)


def _camel_case(name):
    first, *rest = name.split("_")
    return first + "".join(word.title() for word in rest)
