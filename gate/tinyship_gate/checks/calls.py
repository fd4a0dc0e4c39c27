"""Calls among subgraphs, and the work that a small file can ask for by using its parts many times."""

from graphlib import CycleError, TopologicalSorter

from tinyship_gate.findings import CONVERT_AGAIN, Finding, error
from tinyship_gate.limits import MAX_CALL_DEPTH, MAX_OPERAND_BYTES, MAX_OPERANDS
from tinyship_gate.model import Model, Subgraph

# Checking a scale takes about as long as scanning this many bytes of a constant.
_BYTES_FOR_A_SCALE = 256


def check_work(model: Model) -> list[Finding]:
    """While this finds anything, no check may scan every operand or every constant."""
    if sum(map(_operands, model.subgraphs)) > MAX_OPERANDS:
        return [_too_much(f"It has more than the limit of {MAX_OPERANDS:,} operands.")]
    read = 0
    for operator in model.operators:
        for tensor in operator.inputs:
            if tensor:
                read += tensor.length
                if tensor.quantization:
                    read += _BYTES_FOR_A_SCALE * len(tensor.quantization.scales)
    if max(read, sum([tensor.length for tensor in model.tensors])) > MAX_OPERAND_BYTES:
        return [_too_much(f"Its constants, counted at each use, exceed {MAX_OPERAND_BYTES // 2**30} GiB.")]
    return []


def check_calls(model: Model) -> list[Finding]:
    """While this finds anything, no check may follow a call."""
    calls = {
        subgraph.index: [callee for op in subgraph.operators for callee in op.callees]
        for subgraph in model.subgraphs
    }
    if not any(calls.values()):
        return []
    try:
        callees_first = list(TopologicalSorter(calls).static_order())
    except CycleError as cycle:
        path = " -> ".join(map(str, cycle.args[1][::-1][:MAX_CALL_DEPTH]))
        message = f"It calls itself ({path}), which overflows the stack as the model loads."
        return [error("topology-recursion", f"subgraph {cycle.args[1][0]}", message, CONVERT_AGAIN)]

    depth: dict[int, int] = {}
    operands: dict[int, int] = {}
    for index in callees_first:
        depth[index] = max((1 + depth[callee] for callee in calls[index]), default=0)
        operands[index] = _operands(model.subgraphs[index]) + sum(operands[callee] for callee in calls[index])
        if depth[index] > MAX_CALL_DEPTH:
            return [_too_much(f"Its subgraphs nest more than {MAX_CALL_DEPTH} deep.")]
        if operands[index] > MAX_OPERANDS:
            return [_too_much(f"With every call followed, it has more than {MAX_OPERANDS:,} operands.")]
    return []


def _operands(subgraph: Subgraph) -> int:
    own = [1 + len(op.inputs) + len(op.outputs) + len(op.intermediates) for op in subgraph.operators]
    return 1 + len(subgraph.inputs) + len(subgraph.outputs) + sum(own)


def _too_much(message: str) -> Finding:
    return error("limit-exceeded", "model", message, "Make the model smaller.")
