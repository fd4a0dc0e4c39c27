"""When each tensor in TFLM's arena holds a value, and how much room it takes."""

from dataclasses import dataclass

from tinyship_gate.model import TYPE_BITS, Model, Subgraph, Tensor
from tinyship_gate.runtimes import is_opaque


@dataclass(slots=True, eq=False)
class Life:
    tensor: Tensor
    first: int
    last: int


def arena_bytes(tensor: Tensor) -> int:
    """A narrow type takes a whole byte for each element. A resource lives in its VAR_HANDLE instead."""
    if tensor.length or tensor.type not in TYPE_BITS:
        return 0
    return tensor.elements * (TYPE_BITS[tensor.type] // 8 or 1)


def lives(model: Model) -> dict[Tensor, Life]:
    """The first and last step at which each tensor is in use, counted as TFLM's planner counts them.

    A variable's life starts at step 0 and, as the planner has it, ends at its last use.
    """
    found = {tensor: Life(tensor, 0, 0) for tensor in model.tensors if tensor.variable and tensor.elements}
    now = 0

    def touch(tensors: list[Tensor]) -> None:
        for tensor in tensors:
            if life := found.get(tensor):
                life.last = now
            elif arena_bytes(tensor):
                found[tensor] = Life(tensor, now, now)

    def run(subgraph: Subgraph) -> None:
        nonlocal now
        touch(subgraph.inputs)
        for operator in subgraph.operators:
            now += 1
            # Inputs that nothing wrote are an accelerator's scratch, which holds its other operands.
            inputs = [tensor for tensor in operator.inputs if tensor and tensor in found]
            if is_opaque(operator):  # it may well write its outputs over its inputs
                touch(inputs)
                inputs = []
                now += 1
            touch(operator.outputs)
            for callee in operator.callees:
                now += 1
                run(model.subgraphs[callee])
            touch(inputs + operator.outputs if operator.callees else inputs)
        touch(subgraph.outputs)

    run(model.subgraphs[0])
    return found


def with_lasting_variables(planned: dict[Tensor, Life]) -> dict[Tensor, Life]:
    """The true lives: a variable carries its value into the next inference."""
    end = max((life.last for life in planned.values()), default=0)
    return {t: Life(t, life.first, end if t.variable else life.last) for t, life in planned.items()}
