"""Each tensor by itself: its type, its shape against its data, and its quantization."""

from collections.abc import Iterator
from math import isfinite, prod

from tinyship_gate.findings import CONVERT_AGAIN, Finding, error
from tinyship_gate.limits import MAX_TENSOR_BYTES
from tinyship_gate.model import INTEGER_RANGES, TYPE_BITS, Model, Quantization, Tensor

# TFLM sizes every tensor as it loads, used or not, and fails on these.
_NOT_IN_TFLM = frozenset(["string", "variant", "int2", "uint4", "float8_e4m3fn", "float8_e5m2"])
_SURELY_SMALL = MAX_TENSOR_BYTES // 16
_QUANTIZE_AGAIN = "Quantize it again, with a representative dataset that holds finite, varied values."


def check_tensors(model: Model, runtime: str, unsound: set[Tensor]) -> list[Finding]:
    """Adds each tensor that has a fault to `unsound`, and passes over those that are there already."""
    findings = []
    for tensor in model.tensors:
        if tensor in unsound:
            continue
        finding = _layout_fault(tensor, runtime)
        if finding is None and tensor.quantization:
            finding = _quantization_fault(tensor, tensor.quantization)
        if finding:
            findings.append(finding)
            unsound.add(tensor)
    return findings


def _layout_fault(tensor: Tensor, runtime: str) -> Finding | None:
    shape = tensor.shape
    if tensor.type in _NOT_IN_TFLM and runtime == "tflm":
        fix = "Keep the model to numeric types, and do this step in the application."
        if tensor.type == "variant":
            fix = "Convert with a fixed batch size, so that loops need no tensor lists."
        return error("tensor-type", tensor.where, f"TFLM has no {tensor.type} tensors.", fix)
    if shape and min(shape) < 0:
        message = f"Its shape {list(shape)} has a negative dimension."
        return error("tensor-shape", tensor.where, message, "Convert with a fixed size for every dimension.")
    # A zero among the dimensions does not stop a product of the others from overflowing.
    if not 0 < tensor.elements < _SURELY_SMALL and (
        prod(filter(None, shape)) * max(TYPE_BITS.get(tensor.type, 32) // 8, 1) > MAX_TENSOR_BYTES
    ):
        message = f"The size of {tensor.type} {list(shape)} overflows the 32 bits that kernels count in."
        return error("tensor-overflow", tensor.where, message, "Make the tensor smaller.")
    if tensor.length:
        if tensor.variable:
            message = "It is a variable, which starts from zero, yet it has constant data."
            return error("tensor-variable", tensor.where, message, CONVERT_AGAIN)
        if tensor.type == "string":
            return _strings_fault(tensor)
        if tensor.length != tensor.size:
            message = (
                f"Its buffer holds {tensor.length:,} bytes, "
                f"but {tensor.type} {list(shape)} takes {tensor.size:,}."
            )
            return error("tensor-size", tensor.where, message, CONVERT_AGAIN)
    return None


def _strings_fault(tensor: Tensor) -> Finding | None:
    """Strings are stored as their count, the offset of each and of the end, and then their bytes."""
    import numpy as np  # only a model with strings pays for it

    header = 4 * (tensor.elements + 2)
    if header <= tensor.length:
        words = np.frombuffer(tensor.file, "<i4", header // 4, tensor.offset)
        ordered = (words[1:-1] <= words[2:]).all()
        if words[0] == tensor.elements and ordered and header <= words[1] and words[-1] <= tensor.length:
            return None
    message = f"Its buffer does not hold the {tensor.elements:,} strings that its shape calls for."
    return error("tensor-size", tensor.where, message, CONVERT_AGAIN)


def _quantization_fault(tensor: Tensor, quantization: Quantization) -> Finding | None:
    scales, zero_points, axis = quantization.scales, quantization.zero_points, quantization.axis
    channels, shape = len(scales), tensor.shape
    if len(zero_points) != channels:
        message = f"It has {channels} scales and {len(zero_points)} zero points."
        return error("quantization-zero-point", tensor.where, message, CONVERT_AGAIN)
    if channels > 1:
        # Some converters give a bias the axis of its filter.
        axis = 0 if len(shape) == 1 else axis
        if not 0 <= axis < len(shape):
            message = f"It is quantized along axis {axis}, which the shape {list(shape)} lacks."
            return error("quantization-channels", tensor.where, message, CONVERT_AGAIN)
        if shape[axis] != channels:
            message = (
                f"It has {channels} scales for the {shape[axis]} channels on axis {axis} of {list(shape)}."
            )
            return error("quantization-channels", tensor.where, message, CONVERT_AGAIN)
    if not (isfinite(sum(scales)) and min(scales) > 0):
        dead = _dead_channels(tensor, axis) if channels > 1 else [False]
        for channel, scale in enumerate(scales):
            if not (isfinite(scale) and scale > 0) and not (scale == 0 and dead[channel]):
                message = f"Its scale{f' for channel {channel}' * (channels > 1)} is {scale:g}."
                return error("quantization-scale", tensor.where, message, _QUANTIZE_AGAIN)
    if zero_points.count(0) != channels:
        low, high = INTEGER_RANGES[tensor.type]
        for zero_point in min(zero_points), max(zero_points):
            if not low <= zero_point <= high:
                message = (
                    f"Its zero point {zero_point} is outside the range of {tensor.type}, {low} to {high}."
                )
                return error("quantization-zero-point", tensor.where, message, _QUANTIZE_AGAIN)
    return None


def _dead_channels(tensor: Tensor, axis: int) -> list[bool]:
    """Which channels are all zeros. Older quantizers give such a channel the scale 0."""
    if not tensor.constant or tensor.type not in ("int8", "int32", "int64"):
        return [False] * tensor.shape[axis]
    others = tuple(other for other in range(len(tensor.shape)) if other != axis)
    return [not live for live in tensor.data.reshape(tensor.shape).any(axis=others).flat]


def check_activations(model: Model, unsound: set[Tensor]) -> Iterator[Finding]:
    """TFLM reads only the first scale of an activation. Only a decoding operator writes weights."""
    written = [tensor for op in model.operators if not op.custom for tensor in op.outputs]
    for tensor in [tensor for subgraph in model.subgraphs for tensor in subgraph.inputs] + written:
        per_channel = tensor.quantization and len(tensor.quantization.scales) > 1
        if per_channel and not tensor.length and tensor not in unsound:
            unsound.add(tensor)
            message = "It is an activation with a scale for each channel, and TFLM would use only the first."
            yield error("quantization-channels", tensor.where, message, "Quantize activations per tensor.")
