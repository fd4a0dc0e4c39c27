from tests.gate.builder import Graph, constant, op, tensor
from tests.gate.operators.cases.layers import FLOAT, INT8, INT16
from tests.gate.operators.cases.parts import SCALES, activation, weights


def state(shape, type, scale):
    return tensor(shape, type, None if type == "float32" else scale, variable=True)


def svdf(type, wide, bias):
    inputs = [activation((2, 3), type), weights((4, 3), type, 0.02), weights((4, 5), wide, 0.1)]
    inputs += [weights([2], bias, 0.001), state([2, 20], wide, 0.01)]
    return op("SVDF", inputs, [activation((2, 2), type)], "SVDF", rank=2, fused_activation_function=1)


def lstm(types=FLOAT, time_major=False):
    type, narrow, wide = types
    batch, scale = (3 if time_major else 2), 2**-7 if type == "int8" else 2**-15
    inputs = [
        activation((2, 3, 4), type),
        *(weights((5, depth), narrow, 0.02) for depth in [4] * 4 + [5] * 4),
        *[None] * 3,
        *(weights([5], wide, 0.02 * SCALES.get(type, 1)) for _ in range(4)),
        *[None] * 2,
        state([batch, 5], type, scale),
        state([batch, 5], "float32" if type == "float32" else "int16", 2**-11),
        *[None] * 4,
    ]
    output = activation((2, 3, 5), type, None if type == "float32" else scale)
    options = {"fused_activation_function": 4, "cell_clip": 10.0, "time_major": time_major}
    return op("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, [output], "UnidirectionalSequenceLSTM", **options)


def handle(name="total"):
    return op("VAR_HANDLE", [], [tensor([], "resource")], "VarHandle", shared_name=name)


def accumulator():
    """Operators that add the input to a variable, and the subgraph that first sets it."""
    first, main = handle(), handle()
    initializer = Graph([first, op("ASSIGN_VARIABLE", [*first.outputs, weights((2, 3))], [])])
    read = op("READ_VARIABLE", main.outputs, [activation((2, 3))])
    add = op("ADD", [*read.outputs, activation((2, 3))], [activation((2, 3))], "Add")
    assign = op("ASSIGN_VARIABLE", [*main.outputs, *add.outputs], [])
    call = op("CALL_ONCE", [], [], "CallOnce", init_subgraph_index=1)
    return call, main, read, add, assign, initializer


def branch():
    inputs = [tensor([1], "bool"), activation((2, 3))]
    choice = op("IF", inputs, [activation((2, 3))], "If", then_subgraph_index=1, else_subgraph_index=2)
    return [
        Graph([choice]),
        *(Graph([op(name, [activation((2, 3))], [activation((2, 3))])]) for name in ("NEG", "EXP")),
    ]


def loop(carried=lambda: activation((2, 3))):
    """Counts up to 4, carrying one more tensor along unchanged."""

    def values():
        return [tensor([], "int32"), carried()]

    repeat = op("WHILE", values(), values(), "While", cond_subgraph_index=1, body_subgraph_index=2)
    tested, stepped = values(), values()
    test = op("LESS", [tested[0], constant(4)], [tensor([], "bool")])
    step = op("ADD", [stepped[0], constant(1)], [tensor([], "int32")], "Add")
    return [Graph([repeat]), Graph([test], tested), Graph([step], stepped, [*step.outputs, stepped[1]])]


def cases():
    yield svdf("float32", "float32", "float32")
    yield svdf("int8", "int16", "int32")
    yield svdf("int8", "int8", "int32")
    for types in (FLOAT, INT8, INT16):
        yield lstm(types)
    yield lstm(time_major=True)
    yield branch()
    yield loop()

    call, main, read, add, assign, initializer = accumulator()
    yield [Graph([call, main, read, add, assign], outputs=add.outputs), initializer]
    call, main, read, _, _, initializer = accumulator()
    yield [Graph([call, main, read]), initializer]
    for last in (0, 1):
        parts = accumulator()
        negate = op("NEG", [activation([2])], [activation([2])])
        yield [Graph([negate, parts[1 - last], parts[last]]), parts[-1]]
