from tests.gate.builder import constant, op, tensor
from tests.gate.operators.cases.parts import activation, weights

UNARY = {
    "float32": "ABS CEIL COS ELU EXP FLOOR HARD_SWISH LOG LOG_SOFTMAX LOGISTIC L2_NORMALIZATION NEG RELU "
    "RELU6 ROUND RSQRT SIN SQRT SQUARE TANH ZEROS_LIKE",
    "int8": "ABS ELU HARD_SWISH RELU RELU6 RSQRT",
    "int16": "ABS RELU RELU6 RSQRT",
    "int32": "ZEROS_LIKE",
    "bool": "LOGICAL_NOT",
}
FIXED_RANGES = [
    ("LOGISTIC", "int8", 2**-8, -128),
    ("LOGISTIC", "int16", 2**-15, 0),
    ("TANH", "int8", 2**-7, 0),
    ("TANH", "int16", 2**-15, 0),
    ("LOG_SOFTMAX", "int8", 2**-4, 127),
    ("L2_NORMALIZATION", "int8", 2**-7, 0),
]
BINARY = {
    "float32": "FLOOR_DIV FLOOR_MOD MAXIMUM MINIMUM SQUARED_DIFFERENCE",
    "int8": "MAXIMUM MINIMUM SQUARED_DIFFERENCE",
    "int16": "MAXIMUM SQUARED_DIFFERENCE",
    "int32": "MINIMUM SQUARED_DIFFERENCE",
    "bool": "LOGICAL_AND LOGICAL_OR",
}
SHAPE = (2, 3, 4)


def cases():
    yield from _unary()
    yield from _conversions()
    yield from _binary()
    yield from _reductions()


def _unary():
    for type, names in UNARY.items():
        for name in names.split():
            yield op(name, [activation(SHAPE, type)], [activation(SHAPE, type)])
    for name, type, scale, zero_point in FIXED_RANGES:
        yield op(name, [activation(SHAPE, type)], [activation(SHAPE, type, scale, zero_point)])
    for type in ("float32", "int8", "int16"):
        yield op("LEAKY_RELU", [activation(SHAPE, type)], [activation(SHAPE, type)], "LeakyRelu", alpha=0.2)
    for source, *output in [
        ("float32", "float32"),
        ("int8", "int8", 2**-8, -128),
        ("int8", "int16", 2**-16, -(2**15)),
        ("int16", "int16", 2**-15),
    ]:
        yield op("SOFTMAX", [activation(SHAPE, source)], [activation(SHAPE, *output)], "Softmax", beta=1.0)
    scores = activation([2, 1000], "int8", 0.1)
    yield op("SOFTMAX", [scores], [activation([2, 1000], "int8", 2**-8, -128)], "Softmax", beta=1.0)


def _conversions():
    for source, output in [("float32", "int32"), ("bool", "float32"), ("int16", "uint32"), ("int8", "bool")]:
        yield op("CAST", [tensor(SHAPE, source)], [tensor(SHAPE, output)])
    for source, output in [("float32", "int8"), ("int8", "uint8"), ("uint8", "int8"), ("int16", "int8")]:
        yield op("QUANTIZE", [activation(SHAPE, source)], [activation(SHAPE, output)])
    for source in ("int8", "int16", "uint8"):
        yield op("DEQUANTIZE", [activation(SHAPE, source)], [activation(SHAPE)])


def _pair(type):
    return [activation((2, 1, 4), type), activation((3, 1), type)]


def _binary():
    for type, names in BINARY.items():
        for name in names.split():
            yield op(name, _pair(type), [activation(SHAPE, type)])
    for type in ("float32", "int8", "int16", "int32"):
        for name in ("ADD", "SUB", "MUL"):
            yield op(name, _pair(type), [activation(SHAPE, type)], name.title())
    zeros = constant([0] * 4, "int16", 3.64e-19)
    yield op("SUB", [zeros, activation(SHAPE, "int16")], [activation(SHAPE, "int16")], "Sub")
    for type in ("float32", "int8", "int32"):
        divisor = constant([3, 5, 7, 9], type, 0.125 if type == "int8" else None)
        yield op("DIV", [activation(SHAPE, type), divisor], [activation(SHAPE, type)], "Div")
        for name in ("EQUAL", "NOT_EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL"):
            yield op(name, _pair(type), [tensor(SHAPE, "bool")])
    for type in ("float32", "int8"):
        yield op("ADD_N", [activation(SHAPE, type) for _ in range(3)], [activation(SHAPE, type)])
        yield op("SELECT_V2", [tensor([4], "bool"), *_pair(type)], [activation(SHAPE, type)])
    for type, alpha in [("float32", "float32"), ("int8", "int8"), ("int16", "int8")]:
        yield op("PRELU", [activation(SHAPE, type), weights([4], alpha, 0.1)], [activation(SHAPE, type)])


def _reductions():
    for type in ("float32", "int8"):
        for name in ("ARG_MAX", "ARG_MIN"):
            output = tensor([2, 3], "int32")
            table = name.title().replace("_", "")
            yield op(name, [activation(SHAPE, type), constant(-1)], [output], table, output_type=2)
        yield op("CUMSUM", [activation(SHAPE, type), constant(1)], [activation(SHAPE, type)], "Cumsum")
        for name in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"):
            yield op(name, [activation(SHAPE, type), constant([0, -1])], [activation([3], type)], "Reducer")
    for type in ("float32", "int16"):
        source, output = activation([1, 2, 3, 4], type), activation([1, 1, 1, 4], type)
        yield op("MEAN", [source, constant([1, 2])], [output], "Reducer", keep_dims=True)
    yield op("REDUCE_ALL", [tensor(SHAPE, "bool"), constant([1])], [tensor([2, 4], "bool")], "Reducer")
