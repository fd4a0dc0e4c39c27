"""The checks that a rule's row alone decides: arity, options table, types and ranks."""

from tinyship_gate.model import Tensor
from tinyship_gate.operators.node import Node
from tinyship_gate.operators.refusal import Refusal
from tinyship_gate.operators.rule import Roles

_NARROW = ("int8", "uint8", "int4", "int16")
WEIGHT_ROLES = ("filter", "weights", "right")
_TYPE_FIXES = {
    "float16": "Convert without float16 quantization: to int8 with a representative dataset, or to float32.",
    "uint8": "This is the legacy uint8 quantization. Convert to int8 with a representative dataset.",
    "int64": "Use int32 in the model's source: pass `output_type=tf.int32`, or cast before this layer.",
    "float64": "Use float32 in the model's source.",
}


def check_arity(node: Node) -> None:
    rule = node.rule
    _count("input", len(node.inputs), rule.inputs)
    _count("output", len(node.outputs), rule.outputs)
    if None in node.inputs:
        for position in range(len(node.inputs)):
            if rule.inputs.repeats or not rule.inputs.optional[position]:
                node[position]


def _count(side: str, count: int, roles: Roles) -> None:
    most = len(roles.names)
    if count < roles.least or (count > most and not roles.repeats):
        span = f"{roles.least} or more" if roles.repeats else f"{roles.least} to {most}"
        takes = most if roles.least == most and not roles.repeats else span
        raise Refusal("operator-arity", f"The number of its {side}s is {count}, but must be {takes}.")


def check_options_table(node: Node) -> None:
    rule, found = node.rule, node.operator.options_type
    if not rule.options:
        # The tables of operators that take no options have no fields.
        if node.operator.options:
            raise Refusal("operator-options", f"It carries {found}, which belong to another operator.")
    elif found != rule.options_table and (found or rule.options[-1] != "?"):
        message = f"It carries {found or 'no options'}, but the kernel reads {rule.options_table}."
        raise Refusal("operator-options", message)


def has_tflm_types(node: Node) -> bool:
    rule = node.rule
    if not rule.types:
        return True
    found = role_types(node)
    for signature in rule.signatures:
        for name, allowed in zip(found, signature, strict=True):
            if name and name not in allowed:
                break
        else:
            return True
    return False


def role_types(node: Node) -> list[str]:
    """One type for each role: empty where it is omitted, and "mixed" where a repeated role disagrees."""
    return _types(node.inputs, node.rule.inputs) + _types(node.outputs, node.rule.outputs)


def spelled_types(node: Node) -> str:
    return " > ".join(" ".join(tensor.type for tensor in side[:12]) for side in (node.present, node.outputs))


def _types(tensors: list[Tensor | None] | list[Tensor], roles: Roles) -> list[str]:
    types = [tensor.type if tensor else "" for tensor in tensors]
    count = len(roles.names)
    if len(types) > count:
        return [*types[: count - 1], types[-1] if len(set(types[count - 1 :])) == 1 else "mixed"]
    return types + [""] * (count - len(types))


def wrong_types(node: Node) -> Refusal:
    inputs = node.present
    if inputs and any(tensor.type == "float32" for tensor in node.outputs):
        for tensor, role in zip(node.inputs, node.rule.inputs.names, strict=False):
            if tensor and tensor.type in _NARROW and role.endswith(WEIGHT_ROLES) and _reads_floats(inputs):
                message = f"It computes in float32, but the type of its {node.name(tensor)} is {tensor.type}."
                return Refusal("hybrid-model", message + " TFLM has no such hybrid kernel.")
    rows = [" ".join(word for word in row.split() if word != "-") for row in node.rule.types]
    message = f"TFLM has no kernel for the types ({spelled_types(node)}). It takes ({'), ('.join(rows)})."
    return Refusal("operator-types", message, _type_fix(node))


def _reads_floats(inputs: list[Tensor]) -> bool:
    return any(tensor.type == "float32" and not tensor.constant for tensor in inputs)


def _type_fix(node: Node) -> str:
    taken = {name for signature in node.rule.signatures for allowed in signature for name in allowed}
    for tensor in node.present + node.outputs:
        if tensor.type in _TYPE_FIXES and (tensor.type not in taken or tensor.type == "uint8"):
            return _TYPE_FIXES[tensor.type]
        if tensor.quantization and tensor.type not in taken:
            return (
                "Leave this layer out of the quantization, or replace it with one that TFLM has for the type."
            )
    return "Cast to one of those types before this layer, and convert the model again."


def too_many_dimensions(node: Node, tensor: Tensor, most: int) -> Refusal:
    message = f"Its {node.name(tensor)} has rank {len(tensor.shape)}, and TFLM takes up to {most}."
    return Refusal("kernel-unsupported", message)


def check_sizes(node: Node) -> None:
    rule = node.rule
    for tensor in (*node.inputs, *node.outputs):
        if tensor and len(tensor.shape) > rule.rank:
            raise too_many_dimensions(node, tensor, rule.rank)
        if tensor and not tensor.elements and not rule.takes_empty:
            raise node.misshapen(tensor, "TFLM's kernel cannot take an empty tensor")
