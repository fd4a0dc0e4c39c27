"""Operators that pick elements by position: slices, gathers and updates."""

from collections.abc import Mapping

from tinyship_gate.limits import MAX_RANK
from tinyship_gate.model import Tensor
from tinyship_gate.operators.node import Node
from tinyship_gate.operators.refusal import Refusal
from tinyship_gate.operators.rule import Rule, each
from tinyship_gate.operators.scales import copies, misquantized, require_same, scale_of

# TFLM reads these options as 0, whatever they are.
_IGNORED = ("ellipsis_mask", "new_axis_mask", "offset")
# A longer step overflows the kernel's loop counter.
_LONGEST_STEP = 2**30

Selection = tuple[list[range], list[int]]


def _selection(node: Node, entries: list[tuple[int, int, int]], masks: Mapping[str, int]) -> Selection:
    """What a strided slice takes from each dimension of its input, and the shape that results."""
    sizes = list(node[0].shape)
    taken: list[range] = []
    shape: list[int] = []
    for position, (begin, end, step) in enumerate(entries):
        bit = 1 << position
        if masks["ellipsis_mask"] & bit:
            later = sum(not masks["new_axis_mask"] >> i & 1 for i in range(position + 1, len(entries)))
            while len(sizes) > later:
                shape.append(sizes.pop(0))
                taken.append(range(shape[-1]))
            continue
        if masks["new_axis_mask"] & bit:
            shape.append(1)
            continue
        if not sizes:
            raise node.misshapen(node[1], f"its input has only {len(node[0].shape)} dimensions")
        if not 0 < abs(step) <= _LONGEST_STEP:
            raise node.impossible(node[3], "each must be a step other than 0")
        whole = range(sizes.pop(0))
        start = None if masks["begin_mask"] & bit else begin
        if masks["shrink_axis_mask"] & bit:
            taken.append(whole[start:][:1])
            if step < 0 or not -len(whole) <= (start or 0) < len(whole):
                raise node.impossible(node[1], f"dimension {len(taken) - 1} has no such single element")
            continue
        if masks["offset"]:
            end += whole[start::step].start
        taken.append(whole[start : None if masks["end_mask"] & bit else end : step])
        shape.append(len(taken[-1]))
    return taken + [range(size) for size in sizes], shape + sizes


def _strided_slice(node: Node) -> None:
    count = node.dimensions(node[1], 1)
    node.expect(node[2], count)
    node.expect(node[3], count)
    if not 0 < count[0] <= 2 * MAX_RANK:
        raise node.misshapen(node[1], "it needs one entry for each dimension")
    entries = list(zip(node.values(node[1]), node.values(node[2]), node.values(node[3]), strict=True))
    options = node.options
    selection = _selection(node, entries, options)
    node.expect(node.output, selection[1])
    complete = len(entries) == len(node[0].shape)
    if node.tflm and (
        not complete or options["ellipsis_mask"] or options["new_axis_mask"] or options["offset"]
    ):
        as_read = options | dict.fromkeys(_IGNORED, 0)
        if not complete or _selection(node, entries, as_read) != selection:
            used = " and ".join(name for name in _IGNORED if options[name]) or "fewer indices than dimensions"
            fix = "Slice every dimension (`x[:, :, 0]`, not `x[..., 0]`), and add axes by reshaping."
            raise Refusal("kernel-unsupported", f"It uses {used}, which TFLM does not implement.", fix)


def _slice(node: Node) -> None:
    shape = node[0].shape
    node.expect(node[1], (len(shape),))
    node.expect(node[2], (len(shape),))
    stored = node.dimensions(node.output, len(shape))
    begins, sizes = node.known(node[1]), node.known(node[2])
    if sizes and min(sizes) < -1:
        raise node.impossible(node[2], "a size cannot be under -1")
    if node.tflm and (begins is None or sizes is None):
        _computed_slice(node, sizes)
    for axis, whole in enumerate(shape):
        begin = begins[axis] if begins else 0
        size = sizes[axis] if sizes else stored[axis]
        if size == -1:
            size = whole - begin if begins else stored[axis]
        if begin < 0 or begin + size > whole:
            raise node.misshapen(node[0], f"the slice takes {size} from position {begin} of dimension {axis}")
        node.expect(node.output, (*stored[:axis], size, *stored[axis + 1 :]))


def _computed_slice(node: Node, sizes: list[int] | None) -> None:
    """The kernel writes as much as begin and size say, whatever room its output has."""
    fix = "Give the slice a constant size. For a recurrent layer that returns sequences, set `unroll=True`."
    if node[2] not in node.origins.settled:
        message = f"Its {node.name(node[2])} can change from run to run, but its output cannot."
        raise Refusal("parameter-not-constant", message, fix)
    if node[1] not in node.origins.settled:
        for axis, size in enumerate(sizes or ()):
            if size == -1 and node.output.shape[axis] != node[0].shape[axis]:
                message = (
                    f"It takes the rest of dimension {axis} from a begin that can change from run to run."
                )
                raise Refusal("parameter-not-constant", message, fix)
    node.trusts(node[2] if sizes is None else node[1], "a slice that leaves the input")


def check_indices(node: Node, indices: Tensor, sizes: tuple[int, ...]) -> None:
    """Constant indices, in rows of one for each of the sizes, must stay inside them."""
    if indices.constant and indices.type in ("int32", "int64") and sizes:
        rows = indices.data.reshape(-1, len(sizes))
        if rows.min() < 0 or (rows >= sizes).any():
            raise node.impossible(indices, f"must index sizes of {list(sizes)}")


def _gather(node: Node) -> None:
    shape, indices = node.dimensions(node[0], 1, MAX_RANK), node[1]
    axis = node.axis_option(len(shape))
    batched = node.option("batch_dims", -len(indices.shape), len(indices.shape))
    batched += len(indices.shape) if batched < 0 else 0
    if batched > axis or shape[:batched] != indices.shape[:batched]:
        raise node.misshapen(
            indices, f"it must share {batched} batch dimensions with the input, before the axis"
        )
    node.expect(node.output, shape[:axis] + indices.shape[batched:] + shape[axis + 1 :])
    check_indices(node, indices, shape[axis : axis + 1])
    if not indices.constant:
        node.trusts(indices, f"an index outside 0 to {shape[axis] - 1}")


def _gather_nd(node: Node) -> None:
    shape = node.dimensions(node[0], 1, MAX_RANK)
    *leading, depth = node.dimensions(node[1], 1, MAX_RANK)
    if depth > len(shape):
        raise node.misshapen(node[1], f"the input has only {len(shape)} dimensions")
    if node.tflm and depth > 5:
        raise Refusal("kernel-unsupported", f"It indexes {depth} dimensions, and TFLM takes up to 5.")
    node.expect(node.output, (*leading, *shape[depth:]))
    check_indices(node, node[1], shape[:depth])


def _embedding_lookup(node: Node) -> None:
    table = node.dimensions(node[1], 2, MAX_RANK)
    node.expect(node.output, node.dimensions(node[0], 1) + table[1:])
    check_indices(node, node[0], table[:1])


def _embedding_scales(node: Node) -> None:
    if node[1].type == node.output.type:
        require_same(node, node[1], node.output)
    elif scale_of(node, node[1])[1]:
        raise misquantized(
            node, node[1], "has a zero point other than 0, but the kernel takes a symmetric table"
        )


def _update_slice(node: Node) -> None:
    shape = node.dimensions(node[0], 1, MAX_RANK)
    if any(part > whole for part, whole in zip(node.dimensions(node[1], len(shape)), shape, strict=True)):
        raise node.misshapen(node[1], f"it must fit inside {list(shape)}")
    node.expect(node[2], (len(shape),))
    node.expect(node.output, shape)


_SLICED = "int8 float32 int16 int32 bool"
_GATHERED = each("T int32 > T", "int8 float32")

RULES = {
    "DYNAMIC_UPDATE_SLICE": Rule(
        6,
        "input update start > output",
        each("T T int32|int64 > T", "int8 float32 int16 int32"),
        _update_slice,
        copies(0, 1),
    ),
    "EMBEDDING_LOOKUP": Rule(
        6,
        "indices table > output",
        ("int32 int8 > int8|float32", "int32 float32 > float32"),
        _embedding_lookup,
        _embedding_scales,
    ),
    "GATHER": Rule(8, "input indices > output", _GATHERED, _gather, copies(0), "Gather?"),
    "GATHER_ND": Rule(6, "input indices > output", _GATHERED, _gather_nd, copies(0)),
    "SLICE": Rule(
        8,
        "input begin size > output",
        each("T int32 int32 > T", _SLICED) + each("T int64 int64 > T", _SLICED),
        _slice,
        copies(0),
        rank=5,
    ),
    "STRIDED_SLICE": Rule(
        8,
        "input begin end strides > output",
        each("T int32 int32 int32 > T", _SLICED),
        _strided_slice,
        copies(0),
        "StridedSlice?",
        rank=4,
        takes_empty=True,
    ),
}
