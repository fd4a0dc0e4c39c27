"""Tensors with ordinary contents and quantization."""

import numpy as np

from tests.gate.builder import constant, tensor

SCALES = {"int8": 0.05, "uint8": 0.05, "int16": 0.002}


def activation(shape, type="float32", scale=None, zero_point=0):
    return tensor(list(shape), type, scale or SCALES.get(type), zero_point)


def weights(shape, type="float32", scale=None, axis=0):
    values = np.random.default_rng(len(shape)).integers(-7, 8, shape)
    return constant(
        values / 8 if type == "float32" else values, type, None if type == "float32" else scale, 0, axis
    )
