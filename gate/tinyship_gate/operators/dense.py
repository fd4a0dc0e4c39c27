"""Matrix products."""

from tinyship_gate.limits import MAX_RANK
from tinyship_gate.operators.convolution import check_bias_operand
from tinyship_gate.operators.fused import check_activation
from tinyship_gate.operators.node import Node
from tinyship_gate.operators.refusal import Refusal
from tinyship_gate.operators.rule import Rule, each
from tinyship_gate.operators.scales import (
    WIDE_MULTIPLIER,
    activation_scale,
    check_bias,
    misquantized,
    require_multiplier,
    require_quantized,
    scale_of,
    weight_scales,
    weighted,
)


def _fully_connected(node: Node) -> None:
    check_activation(node)
    node.option("weights_format", 0, 0 if node.tflm else 1)
    if node.tflm and node.options.get("quant_spec"):
        message = "Its option quant_spec describes a quantization that TFLM ignores."
        raise Refusal("kernel-unsupported", message, "Quantize per tensor or per channel.")
    source = node[0]
    units, depth = node.dimensions(node[1], 2)
    keeps_rank = node.options["keep_num_dims"]
    if not depth or source.elements % depth or (keeps_rank and source.shape[-1:] != (depth,)):
        raise node.misshapen(node[1], f"that does not fit an input of shape {list(source.shape)}")
    check_bias_operand(node, node.optional(2), units)
    node.expect(node.output, (*source.shape[:-1], units) if keeps_rank else (source.elements // depth, units))


def _fully_connected_scales(node: Node) -> None:
    source, weights, bias = node[0], node[1], node.optional(2)
    if source.type == "float32":
        return
    # LiteRT also takes weights with a zero point.
    if not node.tflm:
        require_quantized(node, source, weights, node.output)
        if bias and weights.quantization:
            input_scale, output_scale = scale_of(node, source)[0], scale_of(node, node.output)[0]
            check_bias(node, bias, input_scale, weights.quantization.scales, output_scale)
        return
    weighted(node, source, weights, bias, 0)
    scales = weight_scales(node, weights, 0)
    if len(scales) > 1 and weights.type == "int4":
        message = "Its int4 weights have a scale for each channel, which TFLM takes only for int8."
        raise Refusal(
            "kernel-unsupported", message, "Quantize this layer's weights to int8, or with one scale."
        )
    if len(scales) == 1 and bias:
        stated = bias.quantization.scales[0] if bias.quantization else 0
        wanted = scale_of(node, source)[0] * scales[0]
        if abs(stated - wanted) / scale_of(node, node.output)[0] > 0.02:
            raise misquantized(node, bias, f"needs the input's scale times the weights', {wanted:.6g}")


def _batch_matmul(node: Node) -> None:
    left, right = node.dimensions(node[0], 2, MAX_RANK), node.dimensions(node[1], 2, MAX_RANK)
    rows, depth = left[:-3:-1] if node.options["adj_x"] else left[-2:]
    right_depth, columns = right[:-3:-1] if node.options["adj_y"] else right[-2:]
    if depth != right_depth:
        raise node.misshapen(node[1], f"the rows on the left have {depth} elements")
    node.expect(node.output, (*node.broadcast(left[:-2], right[:-2]), rows, columns))


def _batch_matmul_scales(node: Node) -> None:
    if node.output.type != "float32":
        left, right, output = (activation_scale(node, tensor) for tensor in (node[0], node[1], node.output))
        if node.output.type == "int16":
            require_multiplier(node, left * right / output, 0, WIDE_MULTIPLIER)


RULES = {
    "BATCH_MATMUL": Rule(
        5,
        "left right > output",
        each("T T > T", "int8 float32 int16"),
        _batch_matmul,
        _batch_matmul_scales,
        "BatchMatMul?",
        rank=5,
    ),
    "FULLY_CONNECTED": Rule(
        17,
        "input weights bias? > output",
        (
            "int8 int8|int4 int32 > int8",
            "float32 float32 float32 > float32",
            "int16 int8 int64|int32 > int16",
        ),
        _fully_connected,
        _fully_connected_scales,
        "FullyConnected?",
    ),
}
