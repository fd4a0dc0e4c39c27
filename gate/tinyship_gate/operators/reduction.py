"""Operators that reduce or accumulate along axes."""

from collections.abc import Callable

from tinyship_gate.limits import MAX_RANK
from tinyship_gate.operators.arithmetic import sum_scales
from tinyship_gate.operators.node import Node
from tinyship_gate.operators.refusal import Refusal
from tinyship_gate.operators.rule import Rule, each
from tinyship_gate.operators.scales import require_same, rescales


def _reduces(node: Node) -> None:
    shape = node[0].shape
    if node.tflm and not node[0].elements:
        raise node.misshapen(node[0], "TFLM's kernel cannot take an empty tensor")
    values = node.values(node[1])
    # A scalar has nothing to reduce, and kernels then ignore the axes.
    axes = node.axes(node[1], values, len(shape)) if shape else []
    if node.options["keep_dims"]:
        node.expect(node.output, [1 if axis in axes else size for axis, size in enumerate(shape)])
    else:
        node.expect(node.output, [size for axis, size in enumerate(shape) if axis not in axes])


def _mean(node: Node) -> None:
    _reduces(node)
    # The float kernel copies the axes into an array of four.
    if node.tflm and node[0].type == "float32" and node[1].elements > 4:
        raise Refusal(
            "kernel-unsupported", f"It averages over {node[1].elements} axes, and TFLM takes up to 4."
        )


def _extreme_scales(node: Node) -> None:
    require_same(node, node[0], node.output, exactly=node[0].type == "int8")


def _finds_index(node: Node) -> None:
    node.type_option("output_type", node.output.type)
    shape = node[0].shape
    axis = node.axis(node[1], len(shape))
    node.expect(node.output, shape[:axis] + shape[axis + 1 :])


def _cumulative_sum(node: Node) -> None:
    shape = node.dimensions(node[0], 1, MAX_RANK)
    node.expect_count(node[1], 1)
    node.axes(node[1], node.known(node[1]) or [], len(shape))
    node.expect(node.output, shape)


def _reducer(
    version: int, types: str, scales: Callable[[Node], None] | None, shape: Callable[[Node], None] = _reduces
) -> Rule:
    signatures = each("T int32 > T", types)
    return Rule(version, "input axes > output", signatures, shape, scales, "Reducer?", takes_empty=True)


def _index_finder(options: str) -> Rule:
    return Rule(3, "input axis > output", ("int8|float32 int32 > int32",), _finds_index, options=options)


RULES = {
    "ARG_MAX": _index_finder("ArgMax?"),
    "ARG_MIN": _index_finder("ArgMin?"),
    "CUMSUM": Rule(
        1, "input axis > output", each("T int32 > T", "int8 float32"), _cumulative_sum, sum_scales, "Cumsum?"
    ),
    "MEAN": _reducer(3, "int8 float32 int16", rescales, _mean),
    "REDUCE_ALL": _reducer(1, "bool", None),
    "REDUCE_MAX": _reducer(3, "int8 float32", _extreme_scales),
    "REDUCE_MIN": _reducer(3, "int8 float32", _extreme_scales),
    "SUM": _reducer(2, "int8 float32 int16", rescales),
}
