"""What older or trimmed kernels lack. A profile names those that its firmware has."""

from collections.abc import Callable
from typing import NamedTuple

from tinyship_gate.model import Operator
from tinyship_gate.operators.refusal import Refusal

_FILTERED = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV")


class _Limit(NamedTuple):
    ruled_out: str
    applies: Callable[[Operator], bool]
    fix: str


def _per_channel_dense(operator: Operator) -> bool:
    weights = operator.inputs[1] if operator.name == "FULLY_CONNECTED" else None
    return bool(weights and weights.quantization and len(weights.quantization.scales) > 1)


def _grouped(operator: Operator) -> bool:
    return operator.name == "CONV_2D" and len({t.shape[-1:] for t in operator.inputs[:2] if t}) > 1


def _dilated(operator: Operator) -> bool:
    return any(operator.options.get(f"dilation_{axis}_factor", 1) > 1 for axis in "hw")


def _computes_in(name: str) -> Callable[[Operator], bool]:
    return lambda operator: operator.name in _FILTERED and operator.outputs[0].type == name


_LIMITS = {
    "no_per_channel_fully_connected": _Limit(
        "FULLY_CONNECTED with a scale for each channel, which older kernels compute wrongly with no error",
        _per_channel_dense,
        "Convert with `converter._experimental_disable_per_channel_quantization_for_dense_layers = True`.",
    ),
    "no_grouped_convolution": _Limit(
        "CONV_2D with more than one group",
        _grouped,
        "Use one convolution for each group, and concatenate them.",
    ),
    "no_dilation": _Limit(
        "convolution with a dilation above 1", _dilated, "Use a wider filter with no dilation."
    ),
    "no_int4_weights": _Limit(
        "int4 weights",
        lambda operator: any(tensor and tensor.type == "int4" for tensor in operator.inputs),
        "Quantize the weights to int8.",
    ),
    "no_int16_layers": _Limit(
        "convolution and FULLY_CONNECTED on int16 activations",
        _computes_in("int16"),
        "Convert with `TFLITE_BUILTINS_INT8` as the supported operator set.",
    ),
    "no_float_layers": _Limit(
        "convolution and FULLY_CONNECTED on float32 activations",
        _computes_in("float32"),
        "Convert with a representative dataset and `TFLITE_BUILTINS_INT8` as the supported operator set.",
    ),
}
KERNEL_LIMITS = {name: f"Refuses {limit.ruled_out}." for name, limit in _LIMITS.items()}


def check_kernel_limits(operator: Operator, names: tuple[str, ...]) -> list[Refusal]:
    return [
        Refusal("kernel-limit", f"The profile's kernel limit {name} rules out {limit.ruled_out}.", limit.fix)
        for name, limit in _LIMITS.items()
        if name in names and limit.applies(operator)
    ]
