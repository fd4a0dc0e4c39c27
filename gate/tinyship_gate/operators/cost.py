"""How much arithmetic one invocation takes."""

import math
from collections.abc import Callable

from tinyship_gate.model import Model, Operator
from tinyship_gate.operators.recurrent import INPUT_WEIGHTS, RECURRENT_WEIGHTS


def _shape(operator: Operator, position: int) -> tuple[int, ...]:
    tensor = operator.inputs[position]
    return tensor.shape if tensor else (0,)


def _each_row(operator: Operator, source: int, weights: list[int]) -> int:
    """Every row of the source meets every weight once."""
    return math.prod(_shape(operator, source)[:-1]) * sum(math.prod(_shape(operator, i)) for i in weights)


def _each_output(operator: Operator, terms: tuple[int, ...]) -> int:
    return operator.outputs[0].elements * math.prod(terms)


_COSTS: dict[str, Callable[[Operator], int]] = {
    "BATCH_MATMUL": lambda op: _each_output(
        op, _shape(op, 0)[-2:-1] if op.options.get("adj_x") else _shape(op, 0)[-1:]
    ),
    "CONV_2D": lambda op: _each_output(op, _shape(op, 1)[1:]),
    "DEPTHWISE_CONV_2D": lambda op: _each_output(op, _shape(op, 1)[:3]),
    "FULLY_CONNECTED": lambda op: _each_output(op, _shape(op, 1)[1:]),
    "SVDF": lambda op: _each_row(op, 0, [1, 2]),
    "TRANSPOSE_CONV": lambda op: _each_row(op, 2, [1]),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": lambda op: _each_row(op, 0, [*INPUT_WEIGHTS, *RECURRENT_WEIGHTS]),
}


def multiply_accumulates(model: Model) -> int:
    """Of the layers that have weights, counting each subgraph once. The operators must have passed."""
    return sum(_COSTS[op.name](op) for op in model.operators if op.name in _COSTS and not op.custom)
