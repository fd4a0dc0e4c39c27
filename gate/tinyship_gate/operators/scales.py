"""What kernels require of quantization, most of it without checking."""

from collections.abc import Callable

from tinyship_gate.model import Tensor
from tinyship_gate.operators.fused import RELU6, RELU_N1_TO_1
from tinyship_gate.operators.node import Node
from tinyship_gate.operators.refusal import Refusal, Undecidable

# The magnitude of each quantized type.
QUANTIZED = {"int8": 2**7, "uint8": 2**8, "int16": 2**15}
# Kernels multiply and divide two scales in single precision. The converter gives int16 zeros about 4e-19.
_SCALE_RANGE = (1e-21, 1e16)
# Rescaling a 64-bit accumulator aborts unless the shift is under 8 bits and the sum under 2^47.
WIDE_MULTIPLIER = 127.99
_WIDE_BIAS = 2**47 - 2**40


def misquantized(node: Node, tensor: Tensor, problem: str) -> Refusal:
    return Refusal("operator-quantization", f"Its {node.name(tensor)} {problem}.")


def scale_of(node: Node, tensor: Tensor) -> tuple[float, int]:
    """The one scale and zero point that the kernel reads."""
    quantization = tensor.quantization
    if quantization is None or len(quantization.scales) > 1:
        if not node.tflm:
            raise Undecidable
        problem = "has a scale for each channel, but the kernel uses only the first"
        raise misquantized(node, tensor, problem if quantization else f"is {tensor.type} with no scale")
    scale = quantization.scales[0]
    if node.tflm and not _SCALE_RANGE[0] < scale < _SCALE_RANGE[1]:
        raise misquantized(
            node, tensor, f"has the scale {scale:.3g}, beyond what the kernel can compute with"
        )
    return scale, quantization.zero_points[0]


def activation_scale(node: Node, tensor: Tensor) -> float:
    scale, zero_point = scale_of(node, tensor)
    if zero_point and tensor.type == "int16":
        raise misquantized(node, tensor, f"has the zero point {zero_point}, but int16 needs 0 here")
    return scale


def rescales(node: Node) -> None:
    """For kernels that work from the scale of every quantized operand."""
    for tensor in (*node.inputs, *node.outputs):
        if tensor and tensor.type in QUANTIZED:
            activation_scale(node, tensor)


def agree(first: Tensor, second: Tensor) -> bool:
    """Whether the same integers stand for the same numbers in both, to within a step."""
    a, b = first.quantization, second.quantization
    if a == b or first.type not in QUANTIZED:
        return True
    if a is None or b is None or a.zero_points != b.zero_points:
        return False
    steps = 2 * QUANTIZED[first.type]
    return all(abs(x - y) * steps < x for x, y in zip(a.scales, b.scales, strict=True))


def require_same(node: Node, first: Tensor, second: Tensor, *, exactly: bool = False) -> None:
    if not agree(first, second) or (exactly and _first_scale(first) != _first_scale(second)):
        other = f"its {node.name(first)} has {described(first)}"
        raise misquantized(
            node, second, f"has {described(second)} and {other}, but the kernel does not rescale"
        )


def _first_scale(tensor: Tensor) -> float | None:
    return tensor.quantization.scales[0] if tensor.quantization else None


def described(tensor: Tensor) -> str:
    if tensor.quantization is None:
        return "no quantization"
    return (
        f"the scale {tensor.quantization.scales[0]:.9g} and zero point {tensor.quantization.zero_points[0]}"
    )


def copies(*positions: int) -> Callable[[Node], None]:
    """For kernels that move integers unchanged from these inputs (by default, from all) to the outputs."""

    def check(node: Node) -> None:
        sources = [node[position] for position in positions] or node.present
        for tensor in sources[1:] + node.outputs:
            if tensor.quantization != sources[0].quantization:
                require_same(node, sources[0], tensor)

    return check


def require_output(node: Node, scale: float, zero_point: int, tolerance: float = 6e-4) -> None:
    """For kernels whose output range is built in."""
    found_scale, found_zero_point = scale_of(node, node.output)
    if found_zero_point != zero_point or abs(found_scale - scale) > scale * tolerance:
        fixed = f"the kernel always writes with the scale 1/{1 / scale:.0f} and zero point {zero_point}"
        raise misquantized(node, node.output, f"has {described(node.output)}, but {fixed}")


def require_multiplier(node: Node, multiplier: float, least: float, most: float) -> None:
    if not least < multiplier < most:
        message = (
            f"Its scales call for a multiplier of {multiplier:.3g}, "
            f"and the kernel handles only those between {least:.3g} and {most:.3g}."
        )
        raise Refusal("operator-quantization", message)


def require_clamp(node: Node) -> None:
    """A fused activation's bounds are quantized to int32."""
    bounded = node.options.get("fused_activation_function") in (RELU_N1_TO_1, RELU6)
    if bounded and scale_of(node, node.output)[0] < 6.001 / 2**31:
        raise misquantized(node, node.output, "has a scale too small to express its activation's bounds")


def weight_scales(node: Node, weights: Tensor, axis: int) -> tuple[float, ...]:
    quantization = weights.quantization
    if quantization is None:
        raise misquantized(node, weights, f"is {weights.type} with no scale")
    if any(quantization.zero_points):
        raise misquantized(
            node, weights, "has a zero point other than 0, but the kernel takes symmetric weights"
        )
    if len(quantization.scales) > 1 and quantization.axis != axis:
        problem = f"has scales along dimension {quantization.axis}, but its output channels are along {axis}"
        raise misquantized(node, weights, problem)
    return quantization.scales


def require_quantized(node: Node, *tensors: Tensor) -> None:
    """For kernels that have no path for plain integers in either runtime."""
    for tensor in tensors:
        if tensor.quantization is None:
            raise misquantized(node, tensor, f"is {tensor.type} with no scale")


def weighted(node: Node, source: Tensor, weights: Tensor, bias: Tensor | None, axis: int) -> None:
    """For a sum of inputs times weights plus a bias, with a scale for each output channel or one for all."""
    require_quantized(node, source, node.output)
    input_scale, output_scale = activation_scale(node, source), activation_scale(node, node.output)
    scales = weight_scales(node, weights, axis)
    require_clamp(node)
    if source.type == "int16":
        require_multiplier(node, input_scale * max(scales) / output_scale, 0, WIDE_MULTIPLIER)
    if bias:
        check_bias(node, bias, input_scale, scales, output_scale)


def check_bias(node: Node, bias: Tensor, input_scale: float, scales: tuple[float, ...], step: float) -> None:
    """Kernels add the bias straight to the accumulator, whatever its own quantization says."""
    if bias.type == "int64" and bias.constant and node.tflm:
        values = bias.data
        if values.max() > _WIDE_BIAS or values.min() < -_WIDE_BIAS:
            raise node.impossible(bias, "the kernel's accumulator holds 48 bits")
    quantization = bias.quantization
    if quantization is None:
        return
    if any(quantization.zero_points):
        raise misquantized(node, bias, "has a zero point other than 0, which the kernel ignores")
    # Channels can number thousands, and a wrong input or weight scale shows in their sum too.
    found = quantization.scales
    expected = input_scale * sum(scales) / len(scales)
    if abs(sum(found) / len(found) - expected) <= expected * 1e-5 or not bias.constant:
        return
    for channel, value in enumerate(bias.data.tolist()):
        wanted, stated = input_scale * scales[channel % len(scales)], found[channel % len(found)]
        if abs(stated - wanted) > wanted / 100 and abs(stated - wanted) * max(abs(value), 25) > step / 2:
            problem = f"has the scale {stated:.6g}, but the input's scale times the weights' is {wanted:.6g}"
            raise misquantized(node, bias, problem)
