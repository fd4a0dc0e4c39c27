"""What to feed a model and how to read its outputs, planned from its graph."""

import math
from dataclasses import dataclass
from enum import Enum

from tinyship_device.runtime.self_test import FLOAT_UNIT
from tinyship_gate.model import INTEGER_RANGES, Model, Operator, Tensor
from tinyship_gate.operators import multiply_accumulates
from tinyship_protocol.self_test import MAX_RANGES, MAX_RUNS, Range, SelfTest

_FEWEST_RUNS = 3
_WORK = 4_000_000  # multiply-accumulates for all runs together, so that a trial pauses a device only briefly
_SMALL_COUNT = 16  # a wide integer with no scale may be a count, a shift or a divisor
_I32 = 2**31 - 1

_KEEP_STATE = {"VAR_HANDLE", "HASHTABLE"}
_CHOOSE = {"ARG_MAX", "ARG_MIN", "TOPK_V2"}
_RANK = {"TFLite_Detection_PostProcess", "NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5"}


class Inputs(Enum):
    """In the order in which they are tried. The later ones suit a root, a logarithm or a computed index."""

    ANY = "inputs across their whole range"
    POSITIVE = "positive inputs and the index 0"
    LARGE = "large positive inputs and the index 1"


@dataclass(frozen=True, slots=True)
class Plan:
    tests: dict[Inputs, SelfTest]  # still without their expectations
    has_indices: bool
    decisions: frozenset[int]  # the outputs that hold classes or flags
    ranked: bool  # it sorts detections, so that one rounding can reorder every output


def plan(model: Model, seed: int) -> Plan:
    graph = model.subgraphs[0]
    names = {operator.name for operator in model.operators}
    counts = _index_counts(graph.operators)
    work = (multiply_accumulates(model) or 0) + sum(tensor.elements for tensor in graph.inputs)
    stateful = keeps_state(model)
    tests = {
        kind: SelfTest(
            seed=seed,
            runs=max(_FEWEST_RUNS, min(_WORK // (work + 1), MAX_RUNS)),
            ranges=_bounded([_range(tensor, counts.get(tensor), kind) for tensor in graph.inputs]),
            expectations=(),
            stateful=stateful,
        )
        for kind in Inputs
    }
    decisions = frozenset(
        output
        for output, tensor in enumerate(graph.outputs)
        if tensor.type == "bool" or (names & _CHOOSE and "int" in tensor.type and not tensor.quantization)
    )
    return Plan(tests, any(map(counts.get, graph.inputs)), decisions, bool(names & _RANK))


def keeps_state(model: Model) -> bool:
    """Judged from the graph, as state may take more runs to show in the outputs than a test makes."""
    return any(operator.custom or operator.name in _KEEP_STATE for operator in model.operators) or any(
        tensor.variable for subgraph in model.subgraphs for tensor in subgraph.tensors
    )


def _index_counts(operators: list[Operator]) -> dict[Tensor, int]:
    """For each tensor that feeds an index, how many values the index may take."""
    counts: dict[Tensor, int] = {}
    for operator in reversed(operators):
        feeds = [_indexed(operator)]
        later = [counts[output] for output in operator.outputs if output in counts]
        if later and operator.name not in _CHOOSE and operator.name != "SHAPE":
            feeds += [(tensor, min(later)) for tensor in operator.inputs]
        for tensor, count in feeds:
            if tensor:
                counts[tensor] = min(count, counts.get(tensor, count))
    return counts


def _indexed(operator: Operator) -> tuple[Tensor | None, int]:
    match operator.name, operator.inputs:
        case "GATHER", [Tensor(shape=[_, *_] as shape), indices]:
            return indices, shape[operator.options.get("axis", 0) % len(shape)]
        case "GATHER_ND", [Tensor(shape=shape), Tensor(shape=[*_, depth]) as indices]:
            return indices, min(shape[:depth], default=1)
        case "EMBEDDING_LOOKUP", [indices, Tensor(shape=[rows, *_])]:
            return indices, rows
        case "SLICE", [Tensor(shape=shape), begin, _] if operator.outputs:
            spare = (whole - part for whole, part in zip(shape, operator.outputs[0].shape, strict=False))
            return begin, 1 + min(spare, default=0)
    return None, 0


def _range(tensor: Tensor, index_count: int | None, kind: Inputs) -> Range:
    floats = tensor.type not in INTEGER_RANGES and tensor.type != "bool"
    low, high = (-_I32, _I32) if floats else INTEGER_RANGES.get(tensor.type, (0, 1))
    zero, unit = 0, float(FLOAT_UNIT if floats else 1)
    if tensor.quantization and not floats:
        zero, unit = tensor.quantization.zero_points[0], 1 / tensor.quantization.scales[0]
    if index_count is not None:
        one = zero + math.ceil(unit)
        wanted = [(zero, zero + math.floor(max(index_count - 1, 0) * unit)), (zero, zero), (one, one)]
    elif floats:
        wanted = [
            (-FLOAT_UNIT, FLOAT_UNIT),
            (FLOAT_UNIT // 16, FLOAT_UNIT * 15 // 16),
            (128 * FLOAT_UNIT, 255 * FLOAT_UNIT),
        ]
    elif high == _I32 and not tensor.quantization:
        wanted = [(1, _SMALL_COUNT), (1, 1), (1, 1)]
    else:
        wanted = [(low, high), *((zero + 1 + (high - zero) // share, high) for share in (16, 2))]
    first, last = (max(low, min(end, high)) for end in dict(zip(Inputs, wanted, strict=True))[kind])
    return Range(low=first, high=last)


def _bounded(ranges: list[Range]) -> tuple[Range, ...]:
    """The last range serves all later inputs, so it is what they have in common."""
    if len(ranges) <= MAX_RANGES:
        return tuple(ranges)
    rest = ranges[MAX_RANGES - 1 :]
    high = min(bounds.high for bounds in rest)
    return (*ranges[: MAX_RANGES - 1], Range(low=min(high, max(bounds.low for bounds in rest)), high=high))
