"""Convolutions and pools: a window that slides over a [batch, height, width, channels] input."""

from collections.abc import Callable

from tinyship_gate.model import Tensor
from tinyship_gate.operators.fused import check_activation
from tinyship_gate.operators.node import Node
from tinyship_gate.operators.refusal import Refusal
from tinyship_gate.operators.rule import Rule, each
from tinyship_gate.operators.scales import misquantized, require_clamp, require_same, scale_of, weighted

_SAME, _VALID = 0, 1
# Kernels keep strides, dilations, paddings and the depth multiplier in 16 bits.
_SHORT = 2**15 - 1


def _positions(node: Node, size: int, window: int, axis: str) -> int:
    """How many times the window fits along the height ("h") or the width ("w")."""
    stride = node.option("stride_" + axis, 1, _SHORT)
    if "dilation_h_factor" in node.options:
        window = (window - 1) * node.option(f"dilation_{axis}_factor", 1, _SHORT) + 1
    if node.option("padding", _SAME, _VALID) == _VALID:
        if window > size:
            raise Refusal("operator-input-shape", f"Its window of {window} does not fit in a size of {size}.")
        return (size - window) // stride + 1
    if window > 2 * _SHORT:
        raise Refusal("option-value", f"Its window of {window} needs more padding than a kernel can hold.")
    return -(-size // stride)


def _slides(node: Node, window_height: int, window_width: int, channels: int) -> None:
    check_activation(node)
    batch, height, width, _ = node[0].shape
    rows, columns = _positions(node, height, window_height, "h"), _positions(node, width, window_width, "w")
    node.expect(node.output, (batch, rows, columns, channels))


def check_bias_operand(node: Node, bias: Tensor | None, channels: int) -> None:
    if node.tflm and "quantized_bias_type" in node.options:
        node.type_option("quantized_bias_type", "int16", "int32", "int64")
    if bias and bias.elements != channels:
        raise node.misshapen(bias, f"there are {channels} output channels")


def _convolution(node: Node) -> None:
    depth = node.dimensions(node[0], 4)[3]
    channels, height, width, group_depth = node.dimensions(node[1], 4)
    if not group_depth or not depth or depth % group_depth or channels % (depth // group_depth):
        raise node.misshapen(node[1], f"that does not fit an input of {depth} channels")
    check_bias_operand(node, node.optional(2), channels)
    _slides(node, height, width, channels)


def _depthwise(node: Node) -> None:
    depth = node.dimensions(node[0], 4)[3]
    one, height, width, channels = node.dimensions(node[1], 4)
    if one != 1 or not depth or channels % depth:
        raise node.misshapen(node[1], f"must be [1, height, width, a multiple of {depth}]")
    # LiteRT works the multiplier out from the shapes, so a converter may leave it at 0.
    found = node.option("depth_multiplier", 1, _SHORT) if node.tflm else node.options["depth_multiplier"]
    if found and found * depth != channels:
        message = (
            f"Its option depth_multiplier is {found}, but its filter turns {depth} channels into {channels}."
        )
        raise Refusal("option-value", message)
    # The kernel takes two inputs, but crashes on a third that is marked as omitted.
    check_bias_operand(node, node[2] if len(node.inputs) > 2 else None, channels)
    _slides(node, height, width, channels)


def _transposed(node: Node) -> None:
    check_activation(node)
    batch, height, width, depth = node.dimensions(node[2], 4)
    channels, window_height, window_width, filter_depth = node.dimensions(node[1], 4)
    if filter_depth != depth:
        raise node.misshapen(node[1], f"that does not fit an input of {depth} channels")
    check_bias_operand(node, node.optional(3), channels)
    node.expect(node[0], (4,))
    # Several output sizes lead back to the same input, so the rule runs the convolution the other way.
    _, rows, columns, _ = node.dimensions(node.output, 4)
    node.expect(node.output, node.known(node[0]) or node.output.shape)
    node.expect(node.output, (batch, rows, columns, channels))
    source = _positions(node, rows, window_height, "h"), _positions(node, columns, window_width, "w")
    if source != (height, width):
        raise node.misshapen(node.output, f"that comes from an input of {source}, not {(height, width)}")


def _pools(node: Node) -> None:
    channels = node.dimensions(node[0], 4)[3]
    _slides(node, node.option("filter_height", 1), node.option("filter_width", 1), channels)


def _filter_scales(source: int, bias: int, axis: int) -> Callable[[Node], None]:
    def check(node: Node) -> None:
        if node.output.type != "float32":
            weighted(node, node[source], node[1], node.optional(bias), axis)

    return check


def _pool_scales(node: Node) -> None:
    if node.output.type != "float32":
        require_same(node, node[0], node.output)
        if abs(scale_of(node, node[0])[0] - scale_of(node, node.output)[0]) > 0.999e-6:
            raise misquantized(node, node.output, "must have the same scale as its input")
        require_clamp(node)


def _pool(version: int, types: str) -> Rule:
    return Rule(version, "input > output", each("T > T", types), _pools, _pool_scales, "Pool2D")


_INT8, _FLOAT = "int8 int8|int4 int32 > int8", "float32 float32 float32 > float32"

RULES = {
    "AVERAGE_POOL_2D": _pool(3, "int8 float32 int16"),
    "CONV_2D": Rule(
        8,
        "input filter bias? > output",
        (_INT8, _FLOAT, "int16 int8 int64|int32 > int16"),
        _convolution,
        _filter_scales(source=0, bias=2, axis=0),
        "Conv2D",
    ),
    "DEPTHWISE_CONV_2D": Rule(
        7,
        "input filter bias? > output",
        (_INT8, _FLOAT, "int16 int8 int64 > int16"),
        _depthwise,
        _filter_scales(source=0, bias=2, axis=3),
        "DepthwiseConv2D",
    ),
    "L2_POOL_2D": _pool(1, "float32"),
    "MAX_POOL_2D": _pool(3, "int8 float32 int16"),
    "TRANSPOSE_CONV": Rule(
        5,
        "output_shape filter input bias? > output",
        ("int32 int8 int8 int32 > int8", f"int32 {_FLOAT}", "int32 int8 int16 int64|int16 > int16"),
        _transposed,
        _filter_scales(source=2, bias=3, axis=0),
        "TransposeConv",
    ),
}
