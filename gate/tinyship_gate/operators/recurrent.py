"""Operators that keep state from one invocation to the next."""

import math

from tinyship_gate.model import Tensor
from tinyship_gate.operators.fused import CLAMPS, NONE, RELU, SIGN_BIT, TANH, check_activation
from tinyship_gate.operators.node import Node
from tinyship_gate.operators.options_map import read_options
from tinyship_gate.operators.refusal import Refusal
from tinyship_gate.operators.rule import Rule
from tinyship_gate.operators.scales import (
    WIDE_MULTIPLIER,
    activation_scale,
    check_bias,
    misquantized,
    require_multiplier,
    require_same,
    scale_of,
    weight_scales,
)

# The positions of an LSTM's inputs; each range covers the input, forget, cell and output gates.
INPUT_WEIGHTS, RECURRENT_WEIGHTS, _BIASES = range(1, 5), range(5, 9), range(12, 16)
_HIDDEN, _CELL = 18, 19
_EXTRAS = {"peepholes": range(9, 12), "a projection": range(16, 18), "layer normalization": range(20, 24)}
_GATE_SCALE = 2**-12
_LSTM_ROLES = """
    input
    input_gate_weights? forget_gate_weights cell_gate_weights output_gate_weights
    input_gate_recurrent_weights? forget_gate_recurrent_weights
    cell_gate_recurrent_weights output_gate_recurrent_weights
    input_peephole? forget_peephole? output_peephole?
    input_gate_bias? forget_gate_bias cell_gate_bias output_gate_bias
    projection_weights? projection_bias?
    hidden_state cell_state
    input_norm? forget_norm? cell_norm? output_norm?
    > output
"""


def _require_variable(node: Node, state: Tensor) -> None:
    if not state.variable or state.constant:
        message = f"Its {node.name(state)} is not a variable in the arena, so it would not last between runs."
        raise Refusal("state-not-variable", message)


def _svdf(node: Node) -> None:
    check_activation(node, (*CLAMPS, TANH, SIGN_BIT) if node[0].type == "float32" else (NONE, RELU))
    batch, depth = node.dimensions(node[0], 2)
    filters, memory = node.dimensions(node[2], 2)
    units, left_over = divmod(filters, node.option("rank", 1))
    if left_over:
        raise Refusal("option-value", f"Its option rank does not divide its {filters} filters.")
    node.expect(node[1], (filters, depth))
    # TFLM reads the bias even when it is omitted.
    if node.tflm or node.optional(3):
        node.expect(node[3], (units,))
    node.expect(node[4], (batch, memory * filters))
    _require_variable(node, node[4])
    node.expect(node.output, (batch, units))


def _svdf_scales(node: Node) -> None:
    if node[0].type == "float32" or not node.tflm:
        return
    _, _, time, bias, state, _ = (scale_of(node, tensor)[0] for tensor in node.present + node.outputs)
    weight_scales(node, node[1], 0)
    weight_scales(node, node[2], 0)
    if abs(bias - state * time) >= 1e-5:
        raise misquantized(node, node[3], f"needs the state's scale times the weights', {state * time:.6g}")


def _require_plain_lstm(node: Node) -> None:
    lacking = [name for name, positions in _EXTRAS.items() if any(map(node.optional, positions))]
    if not all(map(node.optional, (1, 5, 12))):
        lacking.append("a coupled input gate")
    if len(node.inputs) != 24:
        lacking.append("fewer than 24 inputs")
    if lacking:
        message = f"It has {' and '.join(lacking)}, and TFLM runs only the plain LSTM."
        raise Refusal("kernel-unsupported", message, "Use a standard Keras LSTM layer, and convert again.")
    check_activation(node, (TANH,))


def _lstm(node: Node) -> None:
    first, second, depth = node.dimensions(node[0], 3)
    for state in (node[_HIDDEN], node[_CELL]):
        _require_variable(node, state)
    for name in ("cell_clip", "proj_clip"):
        if not node.options[name] >= 0:
            raise Refusal(
                "option-value", f"Its option {name} is {node.options[name]}, but must be 0 or more."
            )
    if not node.tflm:
        return
    _require_plain_lstm(node)
    units = node.dimensions(node[1], 2)[0]
    for positions, shape in (
        (INPUT_WEIGHTS, (units, depth)),
        (RECURRENT_WEIGHTS, (units, units)),
        (_BIASES, (units,)),
    ):
        for position in positions:
            node.expect(node[position], shape)
    batch = second if node.options["time_major"] else first
    node.expect(node[_HIDDEN], (batch, units))
    node.expect_count(node[_CELL], batch * units)
    node.expect(node.output, (first, second, units))


def _lstm_scales(node: Node) -> None:
    if node[0].type == "float32" or not node.tflm:
        return
    input_scale, hidden_scale = activation_scale(node, node[0]), activation_scale(node, node[_HIDDEN])
    require_same(node, node[_HIDDEN], node.output)
    power = math.log2(activation_scale(node, node[_CELL]))
    if abs(power - round(power)) > 1e-3 or not -30 < power < 0:
        raise misquantized(node, node[_CELL], "needs a scale that is a power of two, under 1")
    for positions, scale in ((INPUT_WEIGHTS, input_scale), (RECURRENT_WEIGHTS, hidden_scale)):
        for position in positions:
            weight_scales(node, node[position], 0)
            multiplier = scale * scale_of(node, node[position])[0] / _GATE_SCALE
            require_multiplier(node, multiplier, 0, WIDE_MULTIPLIER if node[0].type == "int16" else math.inf)
    for weights, bias in zip(INPUT_WEIGHTS, _BIASES, strict=True):
        check_bias(node, node[bias], input_scale, weight_scales(node, node[weights], 0), 2**-7)


def _lstm_types(activations: str, weights: str, bias: str, cell: str) -> str:
    gates = f"{weights} " * 8 + "- " * 3 + f"{bias} " * 4
    return f"{activations} {gates} - - {activations} {cell} - - - - > {activations}"


def _circular_buffer(node: Node) -> None:
    if node.operator.custom_options:
        read_options(node, "cycles_max")
    _, _, width, depth = node.dimensions(node[0], 4)
    node.expect(node[0], (1, 1, width, depth))
    node.expect(node.output, (1, node.dimensions(node.output, 4)[1], width, depth))
    for valid in node.outputs[1:]:
        node.expect_count(valid, 1)


RULES = {
    "CIRCULAR_BUFFER": Rule(
        1,
        "input > output valid?",
        ("int8 > int8 bool",),
        _circular_buffer,
        lambda node: require_same(node, node[0], node.output),
        custom=True,
    ),
    "SVDF": Rule(
        4,
        "input feature_weights time_weights bias? state > output",
        (
            "int8 int8 int16 int32 int16 > int8",
            "int8 int8 int8 int32 int8 > int8",
            "float32 float32 float32 float32 float32 > float32",
        ),
        _svdf,
        _svdf_scales,
        "SVDF",
    ),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": Rule(
        4,
        _LSTM_ROLES,
        (
            _lstm_types("int8", "int8", "int32", "int16"),
            _lstm_types("float32", "float32", "float32", "float32"),
            _lstm_types("int16", "int8", "int64", "int16"),
        ),
        _lstm,
        _lstm_scales,
        "UnidirectionalSequenceLSTM",
    ),
}
