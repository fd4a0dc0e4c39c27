"""Stacks of dense layers, quantized as the converter does it, from weights that a test can change."""

import numpy as np

from tests.gate.builder import build, constant, op, tensor


def trained(seed, *widths):
    rng = np.random.default_rng(seed)
    return [rng.standard_normal(shape, np.float32) / 10 for shape in zip(widths[1:], widths, strict=False)]


def tuned(layers, step):
    rng = np.random.default_rng(99)
    return [weights + step * rng.standard_normal(weights.shape, np.float32) for weights in layers]


def convert(layers, type="int8", input_scale=0.05, per_channel=True):
    ops, x = [], tensor([1, layers[0].shape[1]], type, input_scale if type.startswith("int") else None)
    for weights in layers:
        bias = weights[:, 0]
        if type.startswith("int"):
            peaks = np.abs(weights).max(axis=1 if per_channel else None, keepdims=True)
            scales = peaks / np.iinfo(type).max
            inputs = [
                constant(np.round(weights / scales), type, scales.ravel().tolist()),
                constant(
                    np.round(bias / scales.ravel() / input_scale),
                    "int32",
                    (scales.ravel() * input_scale).tolist(),
                ),
            ]
        else:
            inputs = [constant(weights, type), constant(bias, type)]
        y = tensor([1, len(weights)], type, x.scale)
        ops.append(op("FULLY_CONNECTED", [x, *inputs], [y], "FullyConnected"))
        x = y
    return build(*ops)
