"""The flow of data within each subgraph, and what the application is handed."""

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter

from tinyship_gate.checks.support import is_opaque
from tinyship_gate.findings import CONVERT_AGAIN, Finding, error
from tinyship_gate.limits import MAX_INTERFACE_TENSORS
from tinyship_gate.model import Model, Operator, Subgraph, Tensor


def check_topology(model: Model, runtime: str) -> Iterator[Finding]:
    for subgraph in model.subgraphs:
        writers: dict[Tensor, Operator | None] = {}  # None stands for the caller
        yield from _writes(subgraph, writers)
        yield from _reads(subgraph, writers)
        if runtime == "tflm":
            yield from _intermediates(subgraph)
    yield from _interface(model.subgraphs[0])


def _writes(subgraph: Subgraph, writers: dict[Tensor, Operator | None]) -> Iterator[Finding]:
    writes: list[tuple[Tensor, Operator | None]] = [(tensor, None) for tensor in subgraph.inputs]
    writes += [(tensor, operator) for operator in subgraph.operators for tensor in operator.outputs]
    for tensor, writer in writes:
        if tensor.length:
            message = f"It is a constant in flash, yet {_named(writer)} writes to it."
            yield error("topology-writes-constant", tensor.where, message, CONVERT_AGAIN)
        elif tensor in writers:
            message = f"Both {_named(writers[tensor])} and {_named(writer)} write to it."
            yield error("topology-two-writers", tensor.where, message, CONVERT_AGAIN)
        else:
            writers[tensor] = writer


def _named(writer: Operator | None) -> str:
    return writer.where if writer else "the caller"


def _reads(subgraph: Subgraph, writers: dict[Tensor, Operator | None]) -> Iterator[Finding]:
    early: list[tuple[Operator, Tensor, Operator]] = []
    for operator in subgraph.operators:
        for tensor in operator.inputs:
            if tensor is None or tensor.length or tensor.variable:
                continue
            if writer := writers.get(tensor):
                if writer.index >= operator.index:
                    early.append((operator, tensor, writer))
            # An accelerator takes its scratch memory as inputs that nothing writes.
            elif tensor not in writers and tensor.elements and not is_opaque(operator):
                message = f"It reads {tensor.where}, which has no data and which nothing writes."
                yield error("topology-no-producer", operator.where, message, CONVERT_AGAIN)
    cycle = _cycle(subgraph, writers) if early else set()
    for operator, tensor, writer in early:
        if operator in cycle and writer in cycle:
            message = f"It reads {tensor.where}, which depends on its own output."
            yield error("topology-cycle", operator.where, message, CONVERT_AGAIN)
        else:
            message = f"It reads {tensor.where} before {writer.where} writes it."
            yield error("topology-order", operator.where, message, CONVERT_AGAIN)
    for tensor in subgraph.outputs:
        if not (tensor in writers or tensor.length or tensor.variable) and tensor.elements:
            yield error(
                "topology-no-producer", tensor.where, "It is an output, but nothing writes it.", CONVERT_AGAIN
            )


def _cycle(subgraph: Subgraph, writers: dict[Tensor, Operator | None]) -> set[Operator]:
    needs = {
        operator: [writer for tensor in operator.inputs if tensor and (writer := writers.get(tensor))]
        for operator in subgraph.operators
    }
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as cycle:
        return set(cycle.args[1])
    return set()


def _intermediates(subgraph: Subgraph) -> Iterator[Finding]:
    for operator in subgraph.operators:
        for tensor in operator.intermediates:
            if tensor.elements:
                message = f"Its intermediate {tensor.where} has a size, and TFLM takes only empty ones."
                yield error("tensor-shape", operator.where, message, "Convert with a current converter.")


def _interface(main: Subgraph) -> Iterator[Finding]:
    if len(main.inputs) + len(main.outputs) > MAX_INTERFACE_TENSORS:
        message = f"The model has more than the limit of {MAX_INTERFACE_TENSORS:,} inputs and outputs."
        yield error("limit-exceeded", "model", message, "Join them into fewer tensors.")
        return
    if not main.operators or all(tensor.length or tensor in main.inputs for tensor in main.outputs):
        fix = "Check that the converted function returns its result."
        yield error("topology-no-output", "model", "No operator computes an output.", fix)
    for tensor in main.inputs + main.outputs:
        if tensor.type in ("resource", "variant"):
            message = f"The application can neither fill nor read a {tensor.type} tensor."
            yield error("tensor-type", tensor.where, message, "Keep state inside the model.")
        elif 0 in tensor.shape:
            message = f"It is an input or output, and its shape {list(tensor.shape)} holds nothing."
            yield error(
                "tensor-shape", tensor.where, message, "Convert with a fixed size for every dimension."
            )
    # A dynamic batch is stored as 1, which is what a device wants. Any other dimension stored as 1 is not.
    for tensor in main.inputs:
        if (-1, 1) in zip(tensor.signature[1:], tensor.shape[1:], strict=False):
            message = (
                f"The input has the dynamic shape {list(tensor.signature)}, which is stored as "
                f"{list(tensor.shape)}. A device would run it at that size."
            )
            fix = "Give the input a fixed shape, as in keras.Input(shape=(96, 96, 1)), and convert again."
            yield error("tensor-dynamic", tensor.where, message, fix)
