"""Resource variables. TFLM sizes each by its first assignment, and trusts every other use to agree."""

from collections.abc import Iterator

from tinyship_gate.findings import Finding
from tinyship_gate.limits import MAX_RANK
from tinyship_gate.model import Model, Operator, Tensor, quoted
from tinyship_gate.operators.node import Node
from tinyship_gate.operators.refusal import Refusal
from tinyship_gate.operators.rule import ANY_TYPE, Rule, each

_CALLEES = {"IF": ("then", "else"), "WHILE": ("cond", "body"), "CALL_ONCE": ("init",)}


def _handle(node: Node) -> None:
    if node.tflm:
        node.expect_count(node.output, 1)
        if not node.options["shared_name"]:
            raise Refusal("resource-variable", "It gives its variable no name.")


def _uses_handle(node: Node) -> None:
    if node.tflm:
        node.expect_count(node[0], 1)


def check_variables(model: Model) -> Iterator[Finding]:
    """Called once every operator has passed its own rule."""
    operators = [operator for operator in model.operators if not operator.custom]
    handles = [operator for operator in operators if operator.name == "VAR_HANDLE"]
    uses = [operator for operator in operators if operator.name in ("READ_VARIABLE", "ASSIGN_VARIABLE")]
    if not handles and not uses:
        return
    yield from _check_containers(handles)
    direct: dict[Tensor | None, str] = {
        handle.outputs[0]: handle.options["shared_name"] for handle in handles
    }
    names = direct | _passed_on(model, direct)
    # Only an assignment that sees its handle as the model loads can allocate the variable.
    sized = {
        direct[use.inputs[0]]: _value(use)
        for use in reversed(uses)
        if use.name == "ASSIGN_VARIABLE" and use.inputs[0] in direct
    }
    for use in uses:
        if problem := _misuse(_value(use), names.get(use.inputs[0]), sized):
            yield Refusal("resource-variable", problem).at(use.where)


def _value(use: Operator) -> Tensor:
    return use.inputs[1] if use.name == "ASSIGN_VARIABLE" and use.inputs[1] else use.outputs[0]


def _misuse(value: Tensor, name: str | None, sized: dict[str, Tensor]) -> str | None:
    if not name:
        return "Its handle does not come from one VAR_HANDLE operator."
    first = sized.get(name)
    if first is None:
        return (
            f"The variable {quoted(name)} is never assigned beside a VAR_HANDLE, so TFLM never allocates it."
        )
    if value.type != first.type or value.elements != first.elements:
        return (
            f"It uses the variable {quoted(name)} as {value.type} {list(value.shape)}, "
            f"but its first assignment is {first.type} {list(first.shape)}."
        )
    return None


def _check_containers(handles: list[Operator]) -> Iterator[Finding]:
    """TFLM compares containers as strings even where one is absent."""
    containers: dict[str, str | None] = {}
    for handle in handles:
        name, container = handle.options["shared_name"], handle.options["container"]
        mixed = (container is None) != (handles[0].options["container"] is None)
        if mixed or containers.setdefault(name, container) != container:
            message = (
                f"The container of the variable {quoted(name)} disagrees with that of an earlier handle."
            )
            yield Refusal("resource-variable", message).at(handle.where)


def _passed_on(model: Model, direct: dict[Tensor | None, str]) -> dict[Tensor | None, str]:
    """The variables behind handles that travel through calls; an empty name where that could be several."""
    copied_to: dict[Tensor | None, list[Tensor]] = {}
    for source, target in _copies(model):
        if target.type == "resource":
            copied_to.setdefault(source, []).append(target)
    names, waiting = dict(direct), list(direct)
    while waiting:
        source = waiting.pop()
        for target in copied_to.get(source, ()):
            merged = names[source] if names.get(target, names[source]) == names[source] else ""
            if names.get(target) != merged:
                names[target] = merged
                waiting.append(target)
    return names


def _copies(model: Model) -> Iterator[tuple[Tensor | None, Tensor]]:
    for call in model.operators:
        if call.custom or call.name not in _CALLEES:
            continue
        first, *others = (
            model.subgraphs[call.options[f"{role}_subgraph_index"]] for role in _CALLEES[call.name]
        )
        if call.name == "WHILE":
            yield from zip(call.inputs, call.outputs, strict=True)
        for callee in (first, *others):
            yield from zip(
                call.outputs if call.name == "WHILE" else call.inputs[1:], callee.inputs, strict=True
            )
            if callee is not first or call.name == "IF":
                yield from zip(callee.outputs, call.outputs, strict=True)


RULES = {
    "ASSIGN_VARIABLE": Rule(1, "handle value >", each("resource T >", ANY_TYPE), _uses_handle, rank=MAX_RANK),
    "READ_VARIABLE": Rule(1, "handle > output", each("resource > T", ANY_TYPE), _uses_handle, rank=MAX_RANK),
    "VAR_HANDLE": Rule(1, "> handle", ("> resource",), _handle, options="VarHandle"),
}
