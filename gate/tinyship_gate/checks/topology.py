"""The flow of data within each subgraph, and what the application is handed."""

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import filterfalse

from tinyship_gate.findings import CONVERT_AGAIN, Finding, error, warning
from tinyship_gate.limits import MAX_INTERFACE_TENSORS
from tinyship_gate.model import Model, Operator, Subgraph, Tensor
from tinyship_gate.runtimes import is_opaque


def check_topology(model: Model, runtime: str, whole: bool) -> Iterator[Finding]:
    """In a model that is not `whole`, whatever seems to lack a producer may have an unreadable one."""
    for subgraph in model.subgraphs:
        writers: dict[Tensor, Operator | None] = {}  # None stands for the caller
        yield from _writes(subgraph, writers)
        yield from _reads(subgraph, writers)
        if whole:
            yield from _unwritten(subgraph, writers)
        if runtime == "tflm":
            yield from _intermediates(subgraph)
    yield from _interface(model.subgraphs[0])
    if whole:
        yield from _results(model.subgraphs[0])
        yield from _uncalled(model)  # last, so that its warnings crowd out no error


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
    early = [
        (operator, tensor, writer)
        for operator in subgraph.operators
        for tensor in operator.inputs
        if tensor
        and (writer := writers.get(tensor))
        and writer.index >= operator.index
        and not tensor.variable
    ]
    cycle = _cycle(subgraph, writers) if early else set()
    for operator, tensor, writer in early:
        if operator in cycle and writer in cycle:
            message = f"It reads {tensor.where}, which depends on its own output."
            yield error("topology-cycle", operator.where, message, CONVERT_AGAIN)
        else:
            message = f"It reads {tensor.where} before {writer.where} writes it."
            yield error("topology-order", operator.where, message, CONVERT_AGAIN)


def _unwritten(subgraph: Subgraph, writers: dict[Tensor, Operator | None]) -> Iterator[Finding]:
    blank = {
        t for t in subgraph.tensors if not t.length and t not in writers and t.elements and not t.variable
    }
    if not blank:
        return
    # An accelerator takes its scratch memory as inputs that nothing writes.
    for operator in filterfalse(is_opaque, subgraph.operators):
        for tensor in operator.inputs:
            if tensor and tensor in blank:
                message = f"It reads {tensor.where}, which has no data and which nothing writes."
                yield error("topology-no-producer", operator.where, message, CONVERT_AGAIN)
    for tensor in subgraph.outputs:
        if tensor in blank:
            message = "It is an output, but nothing writes it."
            yield error("topology-no-producer", tensor.where, message, CONVERT_AGAIN)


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


def _results(main: Subgraph) -> Iterator[Finding]:
    given = {tensor for tensor in main.outputs if tensor.length}.union(main.inputs)
    if given.issuperset(main.outputs) and all(given.isdisjoint(op.outputs) for op in main.operators):
        fix = "Check that the converted function returns its result."
        yield error("topology-no-output", "model", "No operator computes an output.", fix)


def _uncalled(model: Model) -> Iterator[Finding]:
    called = {callee for operator in model.operators for callee in operator.callees}
    for subgraph in model.subgraphs[1:]:
        if subgraph.index not in called and subgraph.operators:
            message = "Nothing calls it. A device runs only the model's first signature, yet loads them all."
            fix = "Convert with `signature_keys` set to the one signature that the device runs."
            yield warning("subgraph-unused", f"subgraph {subgraph.index}", message, fix)


def _interface(main: Subgraph) -> Iterator[Finding]:
    if len(main.inputs) + len(main.outputs) > MAX_INTERFACE_TENSORS:
        message = f"The model has more than the limit of {MAX_INTERFACE_TENSORS:,} inputs and outputs."
        yield error("limit-exceeded", "model", message, "Join them into fewer tensors.")
        return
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
