"""Operators that rearrange, pad or describe a tensor."""

from tinyship_gate.limits import MAX_RANK
from tinyship_gate.model import Tensor
from tinyship_gate.operators.node import Node
from tinyship_gate.operators.refusal import Refusal
from tinyship_gate.operators.rule import ANY_TYPE, Rule, each
from tinyship_gate.operators.scales import activation_scale, copies, require_same


def _reshape(node: Node) -> None:
    source, output, shape = node[0], node.output, node.optional(1)
    # The oldest converters wrote a scalar's shape as [0].
    if output.shape == (0,) and source.elements == 1 and not shape:
        raise node.misshapen(output, "a scalar's shape is [], and TFLM would rewrite this one in flash")
    if output.elements != source.elements:
        raise node.misshapen(
            output, f"its input of shape {list(source.shape)} has {source.elements} elements"
        )
    if shape and len(shape.shape) == 1 and shape.type == "int32":
        wanted = node.known(shape)
    else:
        wanted = list(node.options.get("new_shape") or ()) or None
    if wanted is None:
        return
    if wanted.count(-1) == 1 and len(wanted) == len(output.shape):
        wanted[wanted.index(-1)] = output.shape[wanted.index(-1)]
    node.expect(output, wanted)


def _squeeze(node: Node) -> None:
    shape = node[0].shape
    chosen = node.options["squeeze_dims"] or [axis for axis, size in enumerate(shape) if size == 1]
    if len(chosen) > MAX_RANK or not all(
        -len(shape) <= axis < len(shape) and shape[axis] == 1 for axis in chosen
    ):
        message = f"Its option squeeze_dims names a dimension of {list(shape)} that is absent or is not 1."
        raise Refusal("option-value", message)
    axes = {axis % len(shape) for axis in chosen}
    node.expect(node.output, [size for axis, size in enumerate(shape) if axis not in axes])


def _expand_dims(node: Node) -> None:
    shape = node[0].shape
    node.dimensions(node[1], 0, 1 if node.tflm else MAX_RANK)
    axis = node.axis(node[1], len(shape) + 1)
    node.expect(node.output, (*shape[:axis], 1, *shape[axis:]))


def _transpose(node: Node) -> None:
    shape = node[0].shape
    node.expect(node[1], (len(shape),))
    values = node.values(node[1])
    order = values if node.tflm else node.axes(node[1], values, len(shape))
    if sorted(order) != list(range(len(shape))):
        raise node.impossible(node[1], f"must name each of the axes 0 to {len(shape) - 1} once")
    node.expect(node.output, [shape[axis] for axis in order])


def _reverse(node: Node) -> None:
    shape = node[0].shape
    if node.dimensions(node[1], 1)[0] > len(shape):
        raise node.misshapen(node[1], f"there are only {len(shape)} dimensions")
    axes = sorted(node.axes(node[1], node.known(node[1]) or [], len(shape)))
    if len(set(axes)) < len(axes):
        raise node.impossible(node[1], "names an axis twice")
    if node.tflm and axes and axes[-1] - axes[0] >= len(axes):
        message = f"It reverses the axes {axes}, and TFLM takes only neighbouring ones."
        raise Refusal("kernel-unsupported", message, "Reverse one axis at a time.")
    node.expect(node.output, shape)


def margins(node: Node, tensor: Tensor, rank: int) -> list[tuple[int, int]]:
    """What a table of paddings or crops adds or removes before and after each dimension."""
    node.expect(tensor, (rank, 2))
    values = node.values(tensor)
    if min(values, default=0) < 0:
        raise node.impossible(tensor, "none may be negative")
    return list(zip(values[::2], values[1::2], strict=True))


def _pad(node: Node) -> None:
    shape = node[0].shape
    paddings = margins(node, node[1], len(shape))
    if value := node.optional(2):
        node.expect_count(value, 1)
    node.expect(node.output, [size + sum(padding) for size, padding in zip(shape, paddings, strict=True)])


def _pad_scales(node: Node) -> None:
    require_same(node, node[0], node.output)
    if value := node.optional(2):
        require_same(node, node.output, value, exactly=value.type == "int8")
    elif node.output.type == "int16" and node.output.quantization:
        activation_scale(node, node.output)


def _mirror_pad(node: Node) -> None:
    _pad(node)
    # Mode 0 reflects around the edge element, and mode 1 repeats it.
    skipped = 1 - node.option("mode", 0, 1)
    shape = node[0].shape
    for size, padding in zip(shape, margins(node, node[1], len(shape)), strict=True):
        if max(padding) > size - skipped:
            raise node.impossible(node[1], f"an input of shape {list(shape)} has less than that to mirror")


def _broadcast_to(node: Node) -> None:
    node.dimensions(node[1], 1)
    node.expect(node.output, node.values(node[1]))
    node.expect(node.output, node.broadcast(node[0].shape, node.output.shape))


def _broadcast_args(node: Node) -> None:
    node.expect(node.output, max(node.dimensions(node[0], 1), node.dimensions(node[1], 1)))
    # TFLM's kernel aborts on shapes that do not fit together, so both must be known.
    shapes = node.origins.shapes if node.tflm else {}
    first, second = (shapes.get(tensor) or node.values(tensor) for tensor in node.present)
    node.broadcast(tuple(first), tuple(second))


def _fill(node: Node) -> None:
    node.dimensions(node[0], 1)
    node.expect(node[1], ())
    node.expect(node.output, node.values(node[0]))


def _shape(node: Node) -> None:
    node.type_option("out_type", node.output.type)
    node.expect(node.output, (len(node[0].shape),))


_PADDED = "int8 float32 int16 int32"

RULES = {
    "BROADCAST_ARGS": Rule(
        1, "first_shape second_shape > output", each("T T > T", "int32 int64"), _broadcast_args
    ),
    "BROADCAST_TO": Rule(
        3, "input shape > output", each("T int32|int64 > T", ANY_TYPE), _broadcast_to, copies(0), rank=5
    ),
    "EXPAND_DIMS": Rule(
        1, "input axis > output", each("T int32 > T", "int8 float32 int16"), _expand_dims, copies(0)
    ),
    "FILL": Rule(
        5,
        "shape value > output",
        each("int32|int64|int16|int8 T > T", "int8 float32 int32"),
        _fill,
        copies(1),
    ),
    "MIRROR_PAD": Rule(
        3,
        "input paddings > output",
        each("T int32|int64 > T", "int8 float32"),
        _mirror_pad,
        copies(0),
        "MirrorPad",
    ),
    "PAD": Rule(
        6, "input paddings value? > output", each("T int32 T > T", _PADDED), _pad, _pad_scales, rank=5
    ),
    "PADV2": Rule(
        6, "input paddings value? > output", each("T int32 T > T", _PADDED), _pad, _pad_scales, rank=5
    ),
    "RESHAPE": Rule(
        1,
        "input shape? > output",
        each("T int32|int64 > T", ANY_TYPE),
        _reshape,
        copies(0),
        "Reshape?",
        rank=MAX_RANK,
        takes_empty=True,
    ),
    "REVERSE_V2": Rule(
        4,
        "input axes > output",
        each("T int32 > T", "int8 float32 int16 int32 bool uint8 int64"),
        _reverse,
        copies(0),
    ),
    "SHAPE": Rule(1, "input > output", each("T > int32", ANY_TYPE), _shape, options="Shape?", rank=MAX_RANK),
    "SQUEEZE": Rule(
        2, "input > output", each("T > T", ANY_TYPE), _squeeze, copies(0), "Squeeze?", rank=MAX_RANK
    ),
    "TRANSPOSE": Rule(
        9,
        "input permutation > output",
        each("T int32 > T", "int8 float32 int16"),
        _transpose,
        copies(0),
        rank=5,
    ),
}
