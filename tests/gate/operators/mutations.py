"""Structure-aware mutations of a model, for the property test and the fuzzer.

One blind change is nearly always refused, which proves little. So most of these change a model
consistently, and `mutate` then adopts the shapes that the gate asks for, to reach odd models that pass.
"""

import ast
import math
import re

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

from tests.gate.builder import add_buffer, serialize
from tinyship_gate.model import TYPE_BITS
from tinyship_gate.operators import RULES
from tinyship_gate.operators.options_map import parse_options
from tinyship_gate.operators.refusal import Refusal
from tinyship_gate.static import check

TYPES = {code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()}
USUAL_TYPES = [code for code, name in TYPES.items() if name in ("float32", "int8", "int16", "int32")]
INTEGERS = [
    *range(-3, 10),
    *range(4),
    14,
    16,
    31,
    32,
    64,
    127,
    255,
    1000,
    2**15,
    2**16,
    2**30,
    2**31 - 1,
    -(2**31),
]
SIZES = [0, 1, 1, 1, 2, 2, 3, 4, 5, 6, 7, 8, 12, 17, 64, 300, 512, 40_000]
FLOATS = [0.0, -1.0, 1.0, 0.5, 1e-9, 1e9, 1e-38, 3e38, math.inf, math.nan]
LARGEST_CONSTANT = 2**14
WANTED_SHAPE = re.compile(r"\(tensor (\d+)\) has shape .* call for (\[.*\])")


def mutate(data, random):
    """A variant of a model that the gate's reader accepts."""
    model = schema.ModelT.InitFromPackedBuf(bytearray(data))
    for buffer in range(len(model.buffers)):
        _realign(model, buffer)
    graphs = [graph for graph in model.subgraphs if graph.operators and graph.tensors]
    for _ in range(random.choice([1, 1, 2, 3]) if graphs else 0):
        graph = random.choice(graphs)
        random.choice(MUTATIONS)(model, graph, random.choice(graph.operators), random)
    data = serialize(model)
    for _ in range(random.choice([0, 4, 4])):
        if not _adopt_shapes(model, check(data).findings):
            break
        data = serialize(model)
    return data


def _realign(model, index):
    if model.buffers[index].data is not None:
        add_buffer(model, bytes(model.buffers[index].data))
        model.buffers[index] = model.buffers.pop()


def _adopt_shapes(model, findings):
    adopted = False
    for finding in findings:
        if wanted := WANTED_SHAPE.search(finding.message):
            subgraph = re.match(r"subgraph (\d+)", finding.where)
            tensor = model.subgraphs[int(subgraph[1]) if subgraph else 0].tensors[int(wanted[1])]
            _reshape(model, tensor, [np.clip(size, -1, 2**31 - 1) for size in ast.literal_eval(wanted[2])])
            adopted = True
    return adopted


def _listed(vector):
    return [] if vector is None else np.asarray(vector).tolist()


def _values(model, tensor):
    """A copy of a constant's values, or None."""
    data = model.buffers[tensor.buffer].data
    if data is None or not len(data):
        return None
    dtype = np.dtype(_dtype(tensor))
    return np.frombuffer(bytes(data), dtype, len(data) // dtype.itemsize).copy()


def _dtype(tensor):
    name = TYPES.get(tensor.type, "")
    return name if name == "bool" or re.fullmatch(r"(u?int|float)(16|32|64)|u?int8", name) else "int8"


def _store(model, tensor, values):
    bits = math.prod(_listed(tensor.shape)) * TYPE_BITS.get(TYPES.get(tensor.type), 8)
    if 0 <= bits <= LARGEST_CONSTANT * 8:
        with np.errstate(all="ignore"):
            raw = np.resize(values, -(-bits // 8)).astype(_dtype(tensor)).tobytes()
        tensor.buffer = add_buffer(model, raw[: -(-bits // 8)])


def _reshape(model, tensor, shape):
    values = _values(model, tensor)
    tensor.shape, tensor.shapeSignature = [int(size) for size in shape], None
    if values is not None:
        _store(model, tensor, values)
    scales = tensor.quantization
    if scales and len(_listed(scales.scale)) > 1 and 0 <= scales.quantizedDimension < len(shape):
        count = min(max(shape[scales.quantizedDimension], 1), 512)
        scales.scale, scales.zeroPoint = np.resize(scales.scale, count).tolist(), [0] * count


def _operands(graph, operator):
    indices = _listed(operator.inputs) + _listed(operator.outputs)
    return [graph.tensors[i] for i in dict.fromkeys(indices) if 0 <= i < len(graph.tensors)] or graph.tensors


def _some(graph, operator, random):
    """One of the operator's tensors, or all of them."""
    tensors = _operands(graph, operator)
    return tensors if random.random() < 0.5 else [random.choice(tensors)]


def resize(model, graph, operator, random):
    tensors = _some(graph, operator, random)
    old, new = random.choice(_listed(random.choice(tensors).shape) or [1]), random.choice(SIZES)
    for tensor in tensors:
        _reshape(model, tensor, [new if size == old else size for size in _listed(tensor.shape)])


def change_rank(model, graph, operator, random):
    dropped, added = random.choice([(0, 1), (0, 2), (0, 3), (0, 4), (1, 0), (2, 0), (8, 0)])
    prefix = [random.choice([1, 2]) for _ in range(added)]
    for tensor in _some(graph, operator, random):
        if _values(model, tensor) is None or random.random() < 0.3:
            _reshape(model, tensor, prefix + _listed(tensor.shape)[dropped:])


def retype(model, graph, operator, random):
    tensors = _some(graph, operator, random)
    old, new = random.choice(tensors).type, random.choice(random.choice([USUAL_TYPES, list(TYPES)]))
    for tensor in (tensor for tensor in tensors if tensor.type == old):
        values, tensor.type = _values(model, tensor), new
        if values is not None:
            _store(model, tensor, values)


def requantize(model, graph, operator, random):
    factor = random.choice([0.5, 1.001, 2.0 ** random.randint(-30, 30), 2.0 ** random.randint(-130, 120)])
    zero_point = random.choice([None, None, None, 0, 1, -128, 127, -32768, 32767])
    dropped = random.random() < 0.15
    for tensor in _some(graph, operator, random):
        old = tensor.quantization or schema.QuantizationParametersT()
        scales = [min(scale * factor, 3e38) for scale in _listed(old.scale) or [1.0]]
        zero_points = _listed(old.zeroPoint) or [0] if zero_point is None else [zero_point] * len(scales)
        new = schema.QuantizationParametersT(None, None, scales, zero_points, 0, None, old.quantizedDimension)
        tensor.quantization = None if dropped else new


def quantize_channels(model, graph, operator, random):
    tensor = random.choice(_operands(graph, operator))
    if shape := _listed(tensor.shape):
        axis = random.randrange(len(shape))
        scales = [0.01 * (1 + i % 3) for i in range(min(shape[axis], 512))]
        tensor.quantization = schema.QuantizationParametersT(
            None, None, scales, [0] * len(scales), 0, None, axis
        )


def change_constant(model, graph, operator, random):
    constants = [(t, values) for t in _operands(graph, operator) if (values := _values(model, t)) is not None]
    if constants:
        tensor, values = random.choice(constants)
        if len(values):
            number = random.choice([*INTEGERS, 2**46, 2**62])
            with np.errstate(all="ignore"):
                values[random.randrange(len(values))] = np.array(number).astype(values.dtype)
            _store(model, tensor, values)


def change_storage(model, graph, operator, random):
    """Turn a constant into an input of the graph, or the reverse; or toggle a variable."""
    tensor = random.choice(_operands(graph, operator))
    index, inputs = graph.tensors.index(tensor), _listed(graph.inputs)
    if random.random() < 0.2:
        tensor.isVariable = not tensor.isVariable
        graph.inputs = [i for i in inputs if i != index]
    elif index in inputs:
        _store(model, tensor, [random.choice(INTEGERS) for _ in range(5)])
        graph.inputs = [i for i in inputs if i != index]
    elif _values(model, tensor) is not None:
        tensor.buffer, graph.inputs = 0, [*inputs, index]


def change_option(model, graph, operator, random):
    options = operator.builtinOptions
    if not options or not vars(options):
        change_custom_option(model, graph, operator, random)
        return
    name, old = random.choice(list(vars(options).items()))
    if isinstance(old, bool):
        new = not old
    elif isinstance(old, float):
        new = random.choice(FLOATS)
    elif re.search("padding|mode|Activation|Type|Format", name):
        new = random.choice([*range(-1, 8), 100])
    elif isinstance(old, int):
        new = random.choice(INTEGERS)
    elif name in ("container", "sharedName", "name"):
        new = random.choice([None, "", "total", "other"])
    else:
        new = [random.randint(-3, 6) for _ in range(random.choice([0, 1, 2, 3, 9]))]
    setattr(options, name, new)


def change_custom_option(model, graph, operator, random):
    try:
        options = parse_options(bytes(_listed(operator.customOptions)))
    except Refusal:
        return
    options = {name: value for name, value in options.items() if name.isascii()}
    name = random.choice([*options, *options, "_extra"])
    options[name] = random.choice(FLOATS if isinstance(options.get(name), float) else INTEGERS)
    operator.customOptions = np.frombuffer(bytes(flexbuffers.Dumps(options)), np.uint8)


def drop_options(model, graph, operator, random):
    operator.builtinOptionsType, operator.builtinOptions, operator.customOptions = 0, None, None


def rewire(model, graph, operator, random):
    owner, side = random.choice([operator, operator, graph]), random.choice(["inputs", "inputs", "outputs"])
    indices = _listed(getattr(owner, side))
    position = random.randint(0, len(indices))
    replacement = random.choice([[], [-1], [random.randrange(len(graph.tensors))], indices[:1] * 9])
    indices[position : position + random.randint(0, 1)] = replacement
    setattr(owner, side, indices)


def omit_input(model, graph, operator, random):
    if indices := _listed(operator.inputs):
        indices[random.choice([-1, random.randrange(len(indices))])] = -1
        operator.inputs = indices


def swap_operator(model, graph, operator, random):
    name = random.choice(list(RULES))
    code = schema.BuiltinOperator.CUSTOM if RULES[name].custom else getattr(schema.BuiltinOperator, name)
    model.operatorCodes.append(
        schema.OperatorCodeT(min(code, 127), name if RULES[name].custom else None, 1, code)
    )
    operator.opcodeIndex = len(model.operatorCodes) - 1
    if not RULES[name].options:
        operator.builtinOptionsType, operator.builtinOptions = 0, None


MUTATIONS = [
    *[resize, change_option, change_constant, requantize] * 3,
    *[change_rank, retype] * 2,
    *[quantize_channels, change_storage, drop_options, rewire, omit_input, swap_operator],
]
