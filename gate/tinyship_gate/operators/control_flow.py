"""Operators that call subgraphs. Their arguments and results are copied as plain bytes."""

from tinyship_gate.limits import MAX_RANK
from tinyship_gate.model import Subgraph, Tensor
from tinyship_gate.operators.node import Node
from tinyship_gate.operators.refusal import Refusal
from tinyship_gate.operators.rule import Rule
from tinyship_gate.operators.scales import agree, described


def _callee(node: Node, role: str) -> Subgraph:
    return node.model.subgraphs[node.option(f"{role}_subgraph_index", 0, len(node.model.subgraphs) - 1)]


def _mismatch(callee: Subgraph, problem: str) -> Refusal:
    return Refusal("subgraph-signature", f"Subgraph {callee.index}, which it calls, {problem}.")


def _spelled(tensor: Tensor) -> str:
    return f"{tensor.type} {list(tensor.shape)}" + (
        f" with {described(tensor)}" if tensor.quantization else ""
    )


def _passes(node: Node, ours: list[Tensor], callee: Subgraph, side: str) -> None:
    theirs = callee.inputs if side == "input" else callee.outputs
    if len(ours) != len(theirs):
        raise _mismatch(callee, f"has {len(theirs)} {side}s, where the operator needs {len(ours)}")
    for position, (mine, other) in enumerate(zip(ours, theirs, strict=True)):
        # LiteRT resizes a subgraph's tensors to fit.
        if mine.type != other.type or (node.tflm and not _same_layout(mine, other)):
            raise _mismatch(callee, f"has {_spelled(other)} as {side} {position}, not {_spelled(mine)}")


def _same_layout(first: Tensor, second: Tensor) -> bool:
    # The converter may give a loop's scalar the shape [1] on one side.
    fits = first.shape == second.shape or first.elements == second.elements == 1
    return fits and (not first.quantization or not second.quantization or agree(first, second))


def _is_flag(tensor: Tensor) -> bool:
    return tensor.type == "bool" and tensor.elements == 1


def _if(node: Node) -> None:
    if not _is_flag(node[0]):
        raise Refusal("operator-types", f"Its condition is {_spelled(node[0])}, but must be one bool.")
    for role in ("then", "else"):
        branch = _callee(node, role)
        _passes(node, node.present[1:], branch, "input")
        _passes(node, node.outputs, branch, "output")


def _while(node: Node) -> None:
    condition, body = _callee(node, "cond"), _callee(node, "body")
    for ours, callee, side in (
        (node.present, condition, "input"),
        (node.present, body, "input"),
        (node.present, body, "output"),
        (node.outputs, body, "output"),
    ):
        _passes(node, ours, callee, side)
    if len(condition.outputs) != 1 or not _is_flag(condition.outputs[0]):
        raise _mismatch(condition, "must give one bool, to say whether the loop goes on")
    if condition.outputs[0].constant and condition.outputs[0].data.any():
        raise _mismatch(condition, "always gives true, so the loop never ends")


def _call_once(node: Node) -> None:
    initializer = _callee(node, "init")
    _passes(node, [], initializer, "input")
    _passes(node, [], initializer, "output")


RULES = {
    "CALL_ONCE": Rule(1, ">", (), _call_once, options="CallOnce"),
    "IF": Rule(1, "condition input* > output*", (), _if, options="If", rank=MAX_RANK, takes_empty=True),
    "WHILE": Rule(1, "input* > output*", (), _while, options="While", rank=MAX_RANK, takes_empty=True),
}
