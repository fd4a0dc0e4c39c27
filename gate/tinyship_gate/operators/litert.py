"""What LiteRT shares of a rule that was written for TFLM: it takes more types, and recomputes shapes."""

from collections.abc import Callable
from functools import cache
from itertools import combinations

from tinyship_gate.operators import activations, arithmetic
from tinyship_gate.operators.node import Node
from tinyship_gate.operators.operands import WEIGHT_ROLES, role_types, spelled_types
from tinyship_gate.operators.refusal import Refusal
from tinyship_gate.operators.rule import Rule

_SHAPE_CODES = ("operator-input-shape", "operator-output-shape", "parameter-value", "subgraph-signature")
# In these, no other dimension depends on the batch.
_FOR_ANY_BATCH = {*activations.RULES, *arithmetic.RULES, "CONCATENATION", "FULLY_CONNECTED", "MEAN", "PAD"}
_FOR_ANY_BATCH |= {"AVERAGE_POOL_2D", "CONV_2D", "DEPTHWISE_CONV_2D", "L2_POOL_2D", "MAX_POOL_2D"}
# LiteRT has kernels that mix the widths of these operators' operands, and that mix even their kinds.
_ANY_WIDTH = {"ARG_MAX", "ARG_MIN", "BATCH_MATMUL", "FULLY_CONNECTED", "MUL", "SVDF"}
_ANY_KIND = {"CAST", "DEQUANTIZE", "EMBEDDING_LOOKUP", "SHAPE", "UNIDIRECTIONAL_SEQUENCE_LSTM"}
_WIDE = {"int32", "int64"}


def is_settled_at_load(node: Node, code: str) -> bool:
    """LiteRT works dynamic shapes out as it loads the model, so the stored ones need not agree."""
    first = 1 if node.operator.name in _FOR_ANY_BATCH else 0
    return code in _SHAPE_CODES and any(-1 in t.signature[first:] for t in node.present + node.outputs)


def check_types(node: Node) -> None:
    """Operands that are alike in all of TFLM's kernels are alike in LiteRT's, but for hybrid weights."""
    rule, name = node.rule, node.operator.name
    if not rule.types or name in _ANY_KIND:
        return
    found = role_types(node)
    if "bias" in rule.inputs.names and not _has_widths_for_a_sum(node):
        raise _no_kernel(node)
    if node.outputs and _kind(node.output.type) == "float":
        for position, role in enumerate(rule.inputs.names):
            if role.endswith(WEIGHT_ROLES) and _kind(found[position]) == "integer":
                found[position] = ""
    same_kind, same_type = _alike(rule, _kind), [] if name in _ANY_WIDTH else _alike(rule, str)
    if (
        "mixed" in found
        or any(found[a] and found[b] and found[a] != found[b] for a, b in same_type)
        or any(found[a] and found[b] and _kind(found[a]) != _kind(found[b]) for a, b in same_kind)
        or any(found[role] and _kind(found[role]) not in kinds for role, kinds in _lone_roles(rule))
    ):
        raise _no_kernel(node)


def _no_kernel(node: Node) -> Refusal:
    return Refusal("operator-types", f"LiteRT has no kernel for the types ({spelled_types(node)}).")


def _has_widths_for_a_sum(node: Node) -> bool:
    """A bias is as wide as the accumulator, and no other quantized operand is."""
    operands = [*zip(node.rule.inputs.names, node.inputs, strict=False), ("output", node.output)]
    return not any(
        tensor.type in (("int8", "uint8") if role == "bias" else _WIDE)
        for role, tensor in operands
        if tensor and role != "output_shape"
    )


def _kind(type: str) -> str:
    return "integer" if "int" in type else "float" if "float" in type else type


@cache
def _alike(rule: Rule, aspect: Callable[[str], str]) -> list[tuple[int, int]]:
    """The pairs of roles whose types agree in that aspect in every signature."""
    rows = [[{*map(aspect, allowed)} for allowed in signature] for signature in rule.signatures]
    return [
        (a, b)
        for a, b in combinations(range(len(rows[0])), 2)
        if all(len(row[a] | row[b]) == 1 for row in rows)
    ]


@cache
def _lone_roles(rule: Rule) -> list[tuple[int, set[str]]]:
    """Roles such as an index or a condition, whose kind is the same whatever the data's."""
    columns = [
        {name for allowed in column for name in allowed} for column in zip(*rule.signatures, strict=True)
    ]
    return [
        (role, {*map(_kind, types)})
        for role, types in enumerate(columns)
        if types == {"bool"} or (types & _WIDE and {*map(_kind, types)} == {"integer"})
    ]
