"""Operators that join tensors, or split one."""

from tinyship_gate.limits import MAX_RANK
from tinyship_gate.operators.fused import NONE, check_activation
from tinyship_gate.operators.node import Node
from tinyship_gate.operators.refusal import Refusal
from tinyship_gate.operators.rule import Rule, each
from tinyship_gate.operators.scales import activation_scale, copies, require_same

_MOST_CONCATENATED = 10


def _resized(shape: tuple[int, ...], axis: int, size: int) -> tuple[int, ...]:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _require_count(node: Node, option: str, count: int) -> None:
    if node.options[option] != count:
        raise Refusal(
            "option-value", f"Its option {option} is {node.options[option]}, but it has {count} parts."
        )


def _concatenation(node: Node) -> None:
    check_activation(node, (NONE,))
    parts = node.present
    if node.tflm and len(parts) > _MOST_CONCATENATED:
        message = f"It joins {len(parts)} tensors, and TFLM takes up to {_MOST_CONCATENATED}."
        raise Refusal("kernel-unsupported", message, "Concatenate in groups of ten, then join the groups.")
    shape = node.dimensions(parts[0], 1, MAX_RANK)
    axis = node.axis_option(len(shape))
    total = 0
    for part in parts:
        size = node.dimensions(part, len(shape))[axis]
        node.expect(part, _resized(shape, axis, size))
        total += size
    node.expect(node.output, _resized(shape, axis, total))


def _concatenation_scales(node: Node) -> None:
    output = node.output
    for part in node.present:
        if part.quantization != output.quantization:
            require_same(node, output, part, exactly=part.type == "int8")
    if output.type == "int16" and output.quantization:
        activation_scale(node, output)


def _pack(node: Node) -> None:
    shape = node[0].shape
    _require_count(node, "values_count", len(node.inputs))
    axis = node.axis_option(len(shape) + 1)
    for part in node.present:
        node.expect(part, shape)
    node.expect(node.output, (*shape[:axis], len(node.inputs), *shape[axis:]))


def _unpack(node: Node) -> None:
    shape = node.dimensions(node[0], 1, MAX_RANK)
    _require_count(node, "num", len(node.outputs))
    axis = node.axis_option(len(shape))
    node.expect(node[0], _resized(shape, axis, len(node.outputs)))
    for part in node.outputs:
        node.expect(part, shape[:axis] + shape[axis + 1 :])


def _split(node: Node) -> None:
    shape, count = node[1].shape, len(node.outputs)
    _require_count(node, "num_splits", count)
    axis = node.axis(node[0], len(shape))
    if shape[axis] % count:
        raise node.misshapen(node[1], f"dimension {axis} must divide into {count} equal parts")
    for part in node.outputs:
        node.expect(part, _resized(shape, axis, shape[axis] // count))


def _split_v(node: Node) -> None:
    shape, count = node[0].shape, len(node.outputs)
    _require_count(node, "num_splits", count)
    axis = node.axis(node[2], len(shape))
    node.expect(node[1], (count,))
    # TFLM takes the sizes from the outputs' shapes, so they need not be constant.
    stored = [node.dimensions(part, len(shape))[axis] for part in node.outputs]
    sizes = node.known(node[1]) or stored
    if sizes.count(-1) == 1:
        sizes[sizes.index(-1)] = shape[axis] - sum(sizes) - 1
    if sum(sizes) != shape[axis]:
        raise node.misshapen(node[0], f"the parts add up to {sum(sizes)} along dimension {axis}")
    for part, size in zip(node.outputs, sizes, strict=True):
        node.expect(part, _resized(shape, axis, size))


_NUMBERS = "int8 float32 int16 int32"

RULES = {
    "CONCATENATION": Rule(
        7,
        "input+ > output",
        each("T > T", f"{_NUMBERS} int64 bool"),
        _concatenation,
        _concatenation_scales,
        "Concatenation?",
        takes_empty=True,
    ),
    "PACK": Rule(
        5, "input+ > output", each("T > T", f"{_NUMBERS} int64"), _pack, copies(), "Pack", rank=MAX_RANK
    ),
    "SPLIT": Rule(
        5, "axis input > output+", each("int32 T > T", _NUMBERS), _split, copies(1), "Split", rank=MAX_RANK
    ),
    "SPLIT_V": Rule(
        3,
        "input sizes axis > output+",
        each("T int32|int64 int32 > T", _NUMBERS),
        _split_v,
        copies(0),
        "SplitV",
        rank=MAX_RANK,
        takes_empty=True,
    ),
    "UNPACK": Rule(
        6, "input > output+", each("T > T", _NUMBERS), _unpack, copies(0), "Unpack", rank=MAX_RANK
    ),
}
