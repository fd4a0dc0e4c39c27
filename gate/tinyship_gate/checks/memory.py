"""The arena: what is alive when, the least that the model needs, and its offline plan if it has one."""

from bisect import bisect
from collections.abc import Iterator
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import accumulate
from struct import unpack_from

from tinyship_gate.checks.support import is_opaque
from tinyship_gate.findings import Finding, error, warning
from tinyship_gate.limits import MAX_ACTIVATION_BYTES
from tinyship_gate.model import TYPE_BITS, Model, Subgraph, Tensor

_PLAN = "OfflineMemoryAllocation"
_ONLINE = -1
_ARENA_ALIGNMENT = 16
_PLAN_AGAIN = f"Run the planner again on this model, or remove the {_PLAN} metadata."


@dataclass(slots=True, eq=False)
class _Life:
    tensor: Tensor
    first: int
    last: int


def check_memory(model: Model, arena_size: int | None) -> Iterator[Finding]:
    """TFLM's arena only: LiteRT ignores offline plans, and has no fixed arena."""
    room = min(arena_size or MAX_ACTIVATION_BYTES, MAX_ACTIVATION_BYTES)
    tensors = [tensor for subgraph in model.subgraphs for tensor in subgraph.tensors]
    # TFLM follows the last plan, though it fails on a wrong count in any.
    plans = [contents for name, contents in model.metadata if name == _PLAN]
    if faults := [fault for plan in plans if (fault := _header_fault(plan, len(tensors)))]:
        yield from faults
    elif plans:
        offsets = unpack_from(f"<{len(tensors)}i", plans[-1], 12)
        yield from _check_plan(model, dict(zip(tensors, offsets, strict=True)), room)
    elif (
        sum(_bytes(tensor) for tensor in tensors if not tensor.length) > room
        and (peak := _peak(model)) > room
    ):
        yield _too_large(peak, room)


def _too_large(need: int, room: int) -> Finding:
    limit = "the gate's limit" if room == MAX_ACTIVATION_BYTES else "the profile's arena"
    message = f"Its activations alone take {need:,} bytes, and {limit} is {room:,}."
    fix = "Shrink the input or the widest layer, quantize to int8, or give the firmware a larger arena."
    return error("activations-too-large", "model", message, fix)


def _bytes(tensor: Tensor) -> int:
    """TFLM gives a resource four bytes, and a narrow type a whole byte for each element."""
    return tensor.elements * max(TYPE_BITS.get(tensor.type, 32) // 8, 1)


def _lives(model: Model) -> dict[Tensor, _Life]:
    """The first and last step at which each tensor holds a value, counted as TFLM's planner counts them."""
    lives: dict[Tensor, _Life] = {}
    now = 0

    def touch(tensors: list[Tensor]) -> None:
        for tensor in tensors:
            if not tensor.length and tensor.elements:
                lives.setdefault(tensor, _Life(tensor, now, now)).last = now

    def run(subgraph: Subgraph) -> None:
        nonlocal now
        touch(subgraph.inputs)
        for operator in subgraph.operators:
            now += 1
            # Inputs that nothing wrote are an accelerator's scratch, which holds its other operands.
            inputs = [tensor for tensor in operator.inputs if tensor and tensor in lives]
            if is_opaque(operator):  # it may well write its outputs over its inputs
                touch(inputs)
                inputs = []
                now += 1
            touch(operator.outputs)
            for callee in operator.callees:
                now += 1
                run(model.subgraphs[callee])
            touch(inputs + operator.outputs)
        touch(subgraph.outputs)

    run(model.subgraphs[0])
    for subgraph in model.subgraphs:
        lives.update((tensor, _Life(tensor, 0, now)) for tensor in subgraph.tensors if tensor.variable)
    return lives


def _peak(model: Model) -> int:
    lives = _lives(model)
    changes = [0] * (2 + max((life.last for life in lives.values()), default=0))
    for life in lives.values():
        changes[life.first] += _bytes(life.tensor)
        changes[life.last + 1] -= _bytes(life.tensor)
    # The planner also finds room for tensors that nothing uses, and all of them at once.
    unused = (t for subgraph in model.subgraphs for t in subgraph.tensors if not t.length and t not in lives)
    return max(*accumulate(changes), sum(map(_bytes, unused)))


def _header_fault(plan: memoryview, tensors: int) -> Finding | None:
    if len(plan) < 12:
        message = f"Its buffer holds {len(plan)} bytes, too few for a header."
    else:
        version, _, count = unpack_from("<3I", plan)
        if version > 1:
            message = f"Its format version is {version}, and TFLM reads 0 and 1."
        elif count != tensors:
            message = f"It places {count:,} tensors, but the model has {tensors:,}."
        elif len(plan) < 12 + 4 * count:
            message = f"Its buffer ends after {(len(plan) - 12) // 4:,} of {count:,} offsets."
        else:
            return None
    return error("plan-header", "offline memory plan", message, _PLAN_AGAIN)


def _check_plan(model: Model, offsets: dict[Tensor, int], room: int) -> Iterator[Finding]:
    in_order = list(offsets.values())
    placed = {}
    for tensor, offset in offsets.items():
        if offset == _ONLINE:
            # TFLM looks a variable up by its index within its subgraph, and then leaves it with no memory.
            if tensor.variable and in_order[tensor.index] != _ONLINE:
                message = "TFLM cannot place a variable outside the main subgraph under this plan."
                yield error("plan-offset", tensor.where, message, _PLAN_AGAIN)
        elif tensor.length or not tensor.elements:
            continue
        elif offset < 0:
            yield error(
                "plan-offset", tensor.where, f"The plan puts it at {offset}, before the arena.", _PLAN_AGAIN
            )
        elif offset % min(_bytes(tensor) // tensor.elements, 8):
            message = f"The plan puts it at {offset:,}, which is not aligned for {tensor.type}."
            yield error("plan-alignment", tensor.where, message, _PLAN_AGAIN)
        else:
            placed[tensor] = offset
            if offset % _ARENA_ALIGNMENT:
                message = f"The plan puts it at {offset:,}. Optimized kernels may assume a multiple of 16."
                yield warning("plan-alignment", tensor.where, message, _PLAN_AGAIN)
    for tensor, offset in placed.items():
        if (end := offset + _bytes(tensor)) > room:
            message = f"The plan has it end at byte {end:,}, in an arena of at most {room:,}."
            yield error("plan-offset", tensor.where, message, _PLAN_AGAIN)
    yield from _overlaps(model, placed)


def _overlaps(model: Model, offsets: dict[Tensor, int]) -> Iterator[Finding]:
    lives = {tensor: life for tensor, life in _lives(model).items() if tensor in offsets and tensor.elements}
    # A RESHAPE in place moves nothing, so its output only prolongs the life of its input.
    for operator in model.operators:
        if operator.name == "RESHAPE" and operator.inputs and operator.outputs:
            source, result = operator.inputs[0], operator.outputs[0]
            if source and source in lives and result in lives and offsets[source] == offsets[result]:
                lives[source].last = max(lives[source].last, lives[result].last)
                lives[result] = lives[source]

    starts: list[int] = []  # of the tensors alive now, which never overlap
    alive: dict[int, Tensor] = {}
    deaths: list[tuple[int, int]] = []
    for life in sorted(dict.fromkeys(lives.values()), key=lambda life: life.first):
        while deaths and deaths[0][0] < life.first:
            del starts[bisect(starts, heappop(deaths)[1]) - 1]
        start = offsets[life.tensor]
        position = bisect(starts, start)
        for other in starts[max(position - 1, 0) : position + 1]:
            if other < start + _bytes(life.tensor) and start < other + _bytes(alive[other]):
                message = f"At offset {start:,} it overlaps {alive[other].where} while both hold values."
                yield error("plan-overlap", life.tensor.where, message, _PLAN_AGAIN)
                break
        else:
            starts.insert(position, start)
            alive[start] = life.tensor
            heappush(deaths, (life.last, start))
