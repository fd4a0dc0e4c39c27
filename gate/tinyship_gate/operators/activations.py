"""Operators of one input that keep its shape: activations, mathematical functions and conversions."""

import math
from collections.abc import Callable
from functools import partial

from tinyship_gate.limits import MAX_RANK
from tinyship_gate.operators.fused import NONE, check_activation
from tinyship_gate.operators.node import Node
from tinyship_gate.operators.refusal import Refusal
from tinyship_gate.operators.rule import Rule, each
from tinyship_gate.operators.scales import (
    activation_scale,
    agree,
    described,
    misquantized,
    require_multiplier,
    require_output,
    rescales,
    scale_of,
)

# The int8 softmax aborts once the exponentials of a row, with the largest counted as 1, add up to this.
_SOFTMAX_SUM = 512


def same_shape(node: Node) -> None:
    node.expect(node.outputs[0], node[0].shape)


def _along_last_axis(node: Node) -> None:
    node.expect(node.output, node.dimensions(node[0], 1, MAX_RANK))


def _softmax(node: Node) -> None:
    if not 0 < node.options["beta"] < math.inf:
        raise Refusal("option-value", f"Its option beta is {node.options['beta']}, but must be positive.")
    _along_last_axis(node)


def _leaky_relu(node: Node) -> None:
    if not math.isfinite(node.options["alpha"]):
        raise Refusal("option-value", f"Its option alpha is {node.options['alpha']}, but must be finite.")
    same_shape(node)


def _l2_normalization(node: Node) -> None:
    check_activation(node, (NONE,))
    _along_last_axis(node)


def _cast(node: Node) -> None:
    node.type_option("in_data_type", node[0].type)
    node.type_option("out_data_type", node.output.type)
    same_shape(node)


def _quantized(check: Callable[[Node], None]) -> Callable[[Node], None]:
    return lambda node: None if node[0].type == "float32" else check(node)


def _any_zero_point(node: Node) -> None:
    for tensor in (node[0], node.output):
        if tensor.type != "float32":
            scale_of(node, tensor)


def _abs_scales(node: Node) -> None:
    if node[0].type == "int8" or node[0].quantization or node.output.quantization:
        rescales(node)


def _relu6_scales(node: Node) -> None:
    _any_zero_point(node)
    if node.tflm and not agree(node[0], node.output):
        message = (
            f"Its input has {described(node[0])} and its output {described(node.output)}, "
            "but TFLM's kernel only clamps, and does not rescale."
        )
        fix = "Put the ReLU6 straight after a convolution, dense layer or addition, where it is fused."
        raise Refusal("kernel-wrong-result", message, fix)


def _hard_swish_scales(node: Node) -> None:
    require_multiplier(node, scale_of(node, node[0])[0] / 128 / scale_of(node, node.output)[0], 0, 1)


def _sigmoid_scales(node: Node, int8_scale: float, int8_zero_point: int) -> None:
    scale = activation_scale(node, node[0])
    if node[0].type == "int8":
        require_output(node, int8_scale, int8_zero_point)
    else:
        require_output(node, 2**-15, 0)
        require_multiplier(node, scale * 3 * 4096, 0, 2**15)


def _softmax_scales(node: Node) -> None:
    scale = activation_scale(node, node[0]) * node.options["beta"]
    if node[0].type == "int16":
        require_output(node, 2**-15, 0)
        return
    if node.output.type == "int16":
        require_output(node, 2**-16, -(2**15))
    else:
        require_output(node, 2**-8, -128, tolerance=0 if node.tflm else 6e-4)
    if node.tflm:
        require_multiplier(node, scale * 2**26, 1, math.inf)
        if node.output.type == "int8" and node[0].shape[-1] >= _SOFTMAX_SUM:
            _wide_softmax(node, scale)


def _wide_softmax(node: Node, scale: float) -> None:
    source, classes = node[0], node[0].shape[-1]
    fix = "Output the logits and apply softmax in the application, or give the softmax an int16 output."
    least_sum = 1 + (classes - 1) * math.exp(-255 * scale)
    if source.constant or source.variable or least_sum > _SOFTMAX_SUM - 1:
        message = f"The scores of its {classes} classes lie too close together, and TFLM's kernel aborts."
        raise Refusal("kernel-unsupported", message, fix)
    node.trusts(source, f"scores so even that none of the {classes} classes reaches 1/{_SOFTMAX_SUM}", fix)


def _log_softmax_scales(node: Node) -> None:
    require_output(node, 2**-4, 127, tolerance=0)
    require_multiplier(node, scale_of(node, node[0])[0] * 2**26, 2, 2**31)


def _l2_normalization_scales(node: Node) -> None:
    scale_of(node, node[0])
    require_output(node, 2**-7, 0)


def _zeros_like_scales(node: Node) -> None:
    if node.output.quantization and any(node.output.quantization.zero_points):
        raise misquantized(node, node.output, "has a zero point other than 0, but the kernel writes 0")


def _unary(
    version: int,
    types: str,
    scales: Callable[[Node], None] | None = None,
    shape: Callable[[Node], None] = same_shape,
    options: str = "",
) -> Rule:
    return Rule(
        version, "input > output", each("T > T", types), shape, scales and _quantized(scales), options
    )


_ALL = "int8 float32 int16"
_CASTS = "int8|int16|int32|uint32|float32|bool"

RULES = {
    "ABS": _unary(5, _ALL, _abs_scales),
    "CAST": Rule(10, "input > output", (f"{_CASTS} > {_CASTS}",), _cast, options="Cast?"),
    "CEIL": _unary(1, "float32"),
    "COS": _unary(2, "float32"),
    "DEQUANTIZE": Rule(10, "input > output", ("int8|int16|uint8 > float32",), same_shape, _any_zero_point),
    "ELU": _unary(1, "int8 float32", rescales),
    "EXP": _unary(2, "float32"),
    "FLOOR": _unary(1, "float32"),
    "HARD_SWISH": _unary(1, "int8 float32", _hard_swish_scales),
    "L2_NORMALIZATION": Rule(
        2,
        "input > output",
        each("T > T", "int8 float32"),
        _l2_normalization,
        _quantized(_l2_normalization_scales),
        "L2Norm?",
        rank=4,
    ),
    "LEAKY_RELU": _unary(2, _ALL, _any_zero_point, _leaky_relu, "LeakyRelu"),
    "LOG": _unary(2, "float32"),
    "LOG_SOFTMAX": _unary(2, "int8 float32", _log_softmax_scales, _along_last_axis),
    "LOGICAL_NOT": _unary(1, "bool"),
    "LOGISTIC": _unary(3, _ALL, partial(_sigmoid_scales, int8_scale=2**-8, int8_zero_point=-128)),
    "NEG": _unary(1, "float32"),
    "QUANTIZE": Rule(
        6,
        "input > output",
        (
            "float32|int32 > int8|int16",
            "int8 > int8|uint8|int16|int32",
            "uint8 > int8",
            "int16 > int8|int16|int32",
        ),
        same_shape,
        _any_zero_point,
    ),
    "RELU": _unary(3, _ALL, rescales),
    "RELU6": _unary(3, _ALL, _relu6_scales),
    "ROUND": _unary(1, "float32"),
    "RSQRT": _unary(3, _ALL, rescales),
    "SIN": _unary(2, "float32"),
    "SOFTMAX": Rule(
        4,
        "input > output",
        ("int8 > int8|int16", "float32 > float32", "int16 > int16"),
        _softmax,
        _quantized(_softmax_scales),
        "Softmax",
    ),
    "SQRT": _unary(2, "float32"),
    "SQUARE": _unary(1, "float32"),
    "TANH": _unary(3, _ALL, partial(_sigmoid_scales, int8_scale=2**-7, int8_zero_point=0)),
    "ZEROS_LIKE": _unary(1, "int8 float32 int32 int64", _zeros_like_scales),
}
