import numpy as np

from tests.gate.builder import constant, op
from tests.gate.operators.cases.parts import SCALES, activation, weights

# The types of activations, weights and bias.
FLOAT, INT8, INT4 = ("float32",) * 3, ("int8", "int8", "int32"), ("int8", "int4", "int32")
INT16, INT16_NARROW = ("int16", "int8", "int64"), ("int16", "int8", "int32")
STEP = {"stride_w": 1, "stride_h": 1}


def operands(types, input_shape, filter_shape, axis=0, per_channel=True):
    channels = filter_shape[axis]
    scales = np.linspace(0.01, 0.02, channels if per_channel else 1)
    return [
        activation(input_shape, types[0]),
        weights(filter_shape, types[1], list(scales), axis if per_channel else 0),
        weights([channels], types[2], list(scales * SCALES.get(types[0], 1))),
    ]


def convolution(types=INT8, filter_shape=(4, 3, 2, 6), output_shape=(1, 5, 7, 4), **options):
    inputs = operands(types, (1, 5, 7, 6), filter_shape)
    return op("CONV_2D", inputs, [activation(output_shape, types[0])], "Conv2D", **STEP | options)


def depthwise(types=INT8):
    inputs, output = operands(types, (1, 5, 7, 2), (1, 3, 2, 4), 3), activation((1, 3, 6, 4), types[0])
    return op("DEPTHWISE_CONV_2D", inputs, [output], "DepthwiseConv2D", padding=1, depth_multiplier=2, **STEP)


def transposed(types=INT8):
    source, filter, bias = operands(types, (1, 2, 3, 2), (4, 3, 3, 2))
    inputs, output = [constant([1, 4, 6, 4]), filter, source, bias], activation((1, 4, 6, 4), types[0])
    return op("TRANSPOSE_CONV", inputs, [output], "TransposeConv", stride_w=2, stride_h=2)


def dense(types=INT8, per_channel=False, output_shape=(6, 5), **options):
    inputs = operands(types, (2, 3, 4), (5, 4), per_channel=per_channel)
    return op("FULLY_CONNECTED", inputs, [activation(output_shape, types[0])], "FullyConnected", **options)


def pool(name, type):
    window = {"filter_height": 2, "filter_width": 3, "stride_h": 2, "stride_w": 1, "padding": 1}
    return op(name, [activation((1, 5, 7, 2), type)], [activation((1, 2, 5, 2), type)], "Pool2D", **window)


def cases():
    for types in (FLOAT, INT8, INT4, INT16, INT16_NARROW):
        yield convolution(types)
        yield dense(types)
    yield convolution(filter_shape=(4, 3, 2, 3), fused_activation_function=3)
    yield convolution(output_shape=(1, 1, 3, 4), padding=1, dilation_h_factor=2, stride_w=2)
    yield dense(per_channel=True, output_shape=(2, 3, 5), keep_num_dims=True, fused_activation_function=1)
    for types in (FLOAT, INT8, INT4, INT16):
        yield depthwise(types)
    for types in (FLOAT, INT8, INT16):
        yield transposed(types)
    for unbiased in (convolution(), depthwise(), transposed(), dense()):
        unbiased.inputs.pop()
        yield unbiased
    for type in ("float32", "int8", "int16"):
        yield pool("AVERAGE_POOL_2D", type)
        yield pool("MAX_POOL_2D", type)
        left, right = activation((2, 1, 3, 4), type), activation((3, 4, 5), type)
        yield op("BATCH_MATMUL", [left, right], [activation((2, 3, 3, 5), type)], "BatchMatMul")
    left, right = activation((2, 4, 3)), weights((1, 5, 4))
    yield op("BATCH_MATMUL", [left, right], [activation((2, 3, 5))], "BatchMatMul", adj_x=True, adj_y=True)
    yield pool("L2_POOL_2D", "float32")
