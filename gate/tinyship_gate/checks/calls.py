"""Calls among subgraphs, and the work that a small file can ask for by using its parts many times."""

from graphlib import CycleError, TopologicalSorter

from tinyship_gate.findings import CONVERT_AGAIN, Finding, error
from tinyship_gate.limits import MAX_CALL_DEPTH, MAX_INLINED_OPERANDS, MAX_OPERAND_BYTES
from tinyship_gate.model import Model

# Checking a scale takes about as long as scanning this many bytes of a constant.
_BYTES_FOR_A_SCALE = 256


def check_calls(model: Model) -> list[Finding]:
    """While this finds anything, no check may follow a call or scan every operand."""
    calls = {
        subgraph.index: [callee for op in subgraph.operators for callee in op.callees]
        for subgraph in model.subgraphs
    }
    try:
        callees_first = list(TopologicalSorter(calls).static_order()) if any(calls.values()) else list(calls)
    except CycleError as cycle:
        path = " -> ".join(map(str, cycle.args[1][::-1][:MAX_CALL_DEPTH]))
        message = f"It calls itself ({path}), which overflows the stack as the model loads."
        return [error("topology-recursion", f"subgraph {cycle.args[1][0]}", message, CONVERT_AGAIN)]

    depth: dict[int, int] = {}
    operands: dict[int, int] = {}
    operand_bytes = 0
    for index in callees_first:
        subgraph = model.subgraphs[index]
        own = 1 + len(subgraph.inputs) + len(subgraph.outputs)
        for operator in subgraph.operators:
            own += 1 + len(operator.inputs) + len(operator.outputs)
            for tensor in operator.inputs:
                if tensor:
                    scales = len(tensor.quantization.scales) if tensor.quantization else 0
                    operand_bytes += tensor.length + _BYTES_FOR_A_SCALE * scales
        depth[index] = max((1 + depth[callee] for callee in calls[index]), default=0)
        operands[index] = own + sum(operands[callee] for callee in calls[index])
        if depth[index] > MAX_CALL_DEPTH:
            return [_too_much(f"Its subgraphs nest more than {MAX_CALL_DEPTH} deep.")]
        if operands[index] > MAX_INLINED_OPERANDS:
            return [
                _too_much(f"With every call followed, it has more than {MAX_INLINED_OPERANDS:,} operands.")
            ]
    if operand_bytes > MAX_OPERAND_BYTES:
        return [_too_much(f"Its operators read more than {MAX_OPERAND_BYTES // 2**30} GiB of constants.")]
    return []


def _too_much(message: str) -> Finding:
    return error("limit-exceeded", "model", message, "Make the model smaller.")
