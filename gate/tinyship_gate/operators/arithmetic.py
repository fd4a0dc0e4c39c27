"""Operators that combine their inputs element by element."""

import math
from collections.abc import Callable
from functools import reduce

from tinyship_gate.model import Tensor
from tinyship_gate.operators.fused import NONE, check_activation
from tinyship_gate.operators.node import Node
from tinyship_gate.operators.operands import too_many_dimensions
from tinyship_gate.operators.refusal import Refusal
from tinyship_gate.operators.rule import Rule, each
from tinyship_gate.operators.scales import (
    QUANTIZED,
    activation_scale,
    copies,
    misquantized,
    require_clamp,
    require_multiplier,
    require_same,
    rescales,
    scale_of,
)


def _broadcasts(node: Node) -> None:
    node.expect(node.output, reduce(node.broadcast, [tensor.shape for tensor in node.present]))


def _fused(node: Node) -> None:
    check_activation(node)
    _broadcasts(node)


def _add(node: Node) -> None:
    _fused(node)
    if node.tflm and node.output.type == "int32" and node.options["fused_activation_function"] != NONE:
        message = "It has a fused activation, which TFLM's kernel skips for int32."
        raise Refusal(
            "kernel-wrong-result", message, "Use `maximum` and `minimum` in place of the activation."
        )


def _add_n(node: Node) -> None:
    for tensor in node.present + node.outputs:
        node.expect(tensor, node[0].shape)


def _prelu(node: Node) -> None:
    _broadcasts(node)
    if node.tflm and node.output.type == "float32" and len(node.output.shape) > 4:
        raise too_many_dimensions(node, node.output, 4)


def _plain_integers(node: Node) -> None:
    if node.tflm and node.output.type == "int32":
        for tensor in node.present + node.outputs:
            if tensor.quantization:
                raise misquantized(node, tensor, "is quantized, but the kernel takes int32 as plain integers")


def _product_scales(node: Node) -> None:
    if node.output.type in QUANTIZED:
        rescales(node)
        require_clamp(node)
    else:
        _plain_integers(node)


def sum_scales(node: Node) -> None:
    """Sums are formed at a finer scale, from which the kernel can only scale down."""
    output = node.output
    if output.type not in QUANTIZED:
        _plain_integers(node)
        return
    largest = max(activation_scale(node, tensor) for tensor in node.present if tensor.type == output.type)
    headroom = 2**15 if output.type == "int16" else 2**20
    multiplier = 2 * largest / (headroom * activation_scale(node, output))
    if node.tflm:
        require_multiplier(node, multiplier, 1e-37, 1 - 2**-22)
    require_clamp(node)


def _add_n_scales(node: Node) -> None:
    sum_scales(node)
    for tensor in node.present[1:]:
        require_same(node, node[0], tensor, exactly=tensor.type == "int8")


def _divisor(node: Node) -> None:
    divisor = node[1]
    if divisor.constant:
        zero = divisor.quantization.zero_points[0] if divisor.quantization and divisor.type == "int8" else 0
        if (divisor.data == zero).any():
            raise node.impossible(divisor, "that divides by zero")
        if node.tflm and divisor.type == "int32" and (divisor.data == -1).any():
            message = "It divides int32 by -1, and TFLM's kernel crashes when that overflows."
            raise Refusal("kernel-unsupported", message, "Multiply by -1 instead.")
    elif divisor.variable:
        message = f"Its {node.name(divisor)} is a variable, which starts from zero, so it divides by zero."
        raise Refusal("parameter-value", message)
    elif divisor.type != "float32":
        node.trusts(divisor, "a division by zero" + ", or one that overflows" * (divisor.type == "int32"))


def _steps(node: Node, tensor: Tensor) -> set[int]:
    """How far from its zero point each value of an int8 operand can be."""
    zero_point = scale_of(node, tensor)[1]
    return {abs(value - zero_point) for value in node.known(tensor) or range(-128, 128)}


def _require_quotient_shift(node: Node) -> None:
    """The int8 kernel ends in a right shift that grows as the quotient shrinks, and wraps past 31 bits."""
    dividend, divisor, output = (scale_of(node, tensor)[0] for tensor in (node[0], node[1], node.output))
    multiplier = dividend / (divisor * output)
    require_multiplier(node, multiplier, 0, 2**23)
    smallest, largest = min(_steps(node, node[0]) - {0}, default=128), max(_steps(node, node[1]))
    if largest.bit_length() - (smallest - 1).bit_length() - 1 > math.frexp(multiplier)[1]:
        message = "At these scales TFLM's int8 kernel turns quotients near zero into arbitrary values."
        fix = "Leave the division in float32, or multiply by the reciprocal of a constant divisor."
        raise Refusal("kernel-wrong-result", message, fix)


def _div_scales(node: Node) -> None:
    _product_scales(node)
    if node.output.type != "float32":
        _divisor(node)
    if node.tflm and node.output.type == "int8":
        _require_quotient_shift(node)


def _comparison_scales(node: Node) -> None:
    if node.tflm and node[0].type == "int8":
        for tensor in node.present:
            require_multiplier(node, scale_of(node, tensor)[0], 0, 1)


def _prelu_scales(node: Node) -> None:
    if node.output.type in QUANTIZED:
        for tensor in node.present + node.outputs:
            scale_of(node, tensor)


def _binary(
    version: int,
    types: str,
    scales: Callable[[Node], None] | None = None,
    shape: Callable[[Node], None] = _broadcasts,
    options: str = "",
) -> Rule:
    return Rule(version, "first_input second_input > output", each("T T > T", types), shape, scales, options)


def _comparison(version: int, types: str = "int8 float32 int32 int64") -> Rule:
    signatures = each("T T > bool", types)
    return Rule(version, "first_input second_input > output", signatures, _broadcasts, _comparison_scales)


_NUMBERS = "int8 float32 int16 int32"

RULES = {
    "ADD": _binary(6, _NUMBERS, sum_scales, _add, "Add?"),
    "ADD_N": Rule(1, "first_input input+ > output", each("T T > T", "int8 float32"), _add_n, _add_n_scales),
    "DIV": _binary(2, "int8 float32 int32", _div_scales, _fused, "Div?"),
    "EQUAL": _comparison(5, "int8 float32 int32 int64 bool"),
    "FLOOR_DIV": _binary(3, "float32", _divisor),
    "FLOOR_MOD": _binary(2, "float32", _divisor),
    # GREATER also runs on int16, but with multipliers that it never sets.
    "GREATER": _comparison(3),
    "GREATER_EQUAL": _comparison(3),
    "LESS": _comparison(3),
    "LESS_EQUAL": _comparison(2),
    "LOGICAL_AND": _binary(1, "bool"),
    "LOGICAL_OR": _binary(1, "bool"),
    "MAXIMUM": _binary(4, f"{_NUMBERS} int64", copies()),
    "MINIMUM": _binary(4, f"{_NUMBERS} int64", copies()),
    "MUL": _binary(8, _NUMBERS, _product_scales, _fused, "Mul?"),
    "NOT_EQUAL": _comparison(4, "int8 float32 int32 int64 bool"),
    "PRELU": Rule(
        1,
        "input alpha > output",
        ("int8 int8 > int8", "float32 float32 > float32", "int16 int8 > int16"),
        _prelu,
        _prelu_scales,
    ),
    "SELECT_V2": Rule(
        2,
        "condition first_choice second_choice > output",
        each("bool T T > T", "int8 float32 int16"),
        _broadcasts,
        copies(1, 2),
    ),
    "SQUARED_DIFFERENCE": _binary(2, _NUMBERS, rescales),
    "SUB": _binary(5, _NUMBERS, sum_scales, _fused, "Sub?"),
}
