"""An offline memory plan: the arena offsets that a tool chose, which TFLM follows without a check."""

from bisect import bisect
from collections.abc import Iterator
from heapq import heappop, heappush
from struct import unpack_from

from tinyship_gate.checks.lives import Life, arena_bytes, lives, with_lasting_variables
from tinyship_gate.findings import Finding, Malformed, error, warning
from tinyship_gate.limits import MAX_ACTIVATION_BYTES, MAX_PLACEMENT_PAIRS
from tinyship_gate.model import Model, Tensor

_PLAN = "OfflineMemoryAllocation"
_ONLINE = -1
_ARENA_ALIGNMENT = 16
_SLACK = 2**20
_PLAN_AGAIN = f"Run the planner again on this model, or remove the {_PLAN} metadata."
_LEAVE_VARIABLES = f"Give variable tensors the offset {_ONLINE} in the plan, so that TFLM keeps them apart."


def read_plan(model: Model) -> dict[Tensor, int]:
    """The offset of each tensor that the plan places. Raises `Malformed` on a wrong header."""
    plans = [contents for name, contents in model.metadata if name == _PLAN]
    if not plans:
        return {}
    # TFLM follows the last plan, though it fails on a wrong count in any.
    for plan in plans:
        if fault := _header_fault(plan, model):
            raise Malformed(error("plan-header", "offline memory plan", fault, _PLAN_AGAIN))
    offsets = unpack_from(f"<{len(model.tensors)}i", plans[-1], 12)
    return {tensor: at for tensor, at in zip(model.tensors, offsets, strict=True) if at != _ONLINE}


def _header_fault(plan: memoryview, model: Model) -> str | None:
    if len(plan) < 12:
        return f"Its buffer holds {len(plan)} bytes, too few for a header."
    version, subgraphs, count = unpack_from("<3I", plan)
    if version > 1:
        return f"Its format version is {version}, and only 0 and 1 exist."
    if subgraphs > len(model.subgraphs):  # tools write either their number or the main one's index
        return f"It is for {subgraphs:,} subgraphs, but the model has {len(model.subgraphs):,}."
    if count != len(model.tensors):
        return f"It places {count:,} tensors, but the model has {len(model.tensors):,}."
    if len(plan) < 12 + 4 * count:
        return f"Its buffer ends after {(len(plan) - 12) // 4:,} of {count:,} offsets."
    return None


def check_plan(
    model: Model, offsets: dict[Tensor, int], arena_size: int | None, tflm: bool
) -> Iterator[Finding]:
    # With no arena to hold it to, a plan may still not reach far past one that shares nothing.
    room = min(arena_size or 2 * sum(map(_aligned, model.tensors)) + _SLACK, MAX_ACTIVATION_BYTES)
    placed = {}
    for tensor, offset in offsets.items():
        if not (size := arena_bytes(tensor)):
            continue
        if offset < 0:
            message = f"The plan puts it at {offset:,}, before the arena."
            yield error("plan-offset", tensor.where, message, _PLAN_AGAIN)
        elif offset + size > room:
            limit = f"the arena's {room:,}" if room == arena_size else "anything that the model needs"
            message = f"The plan has it end at byte {offset + size:,}, past {limit}."
            yield error("plan-offset", tensor.where, message, _PLAN_AGAIN)
        elif offset % min(size // tensor.elements, 8):
            message = f"The plan puts it at {offset:,}, which is not aligned for {tensor.type}."
            yield error("plan-alignment", tensor.where, message, _PLAN_AGAIN)
        else:
            placed[tensor] = offset
            if tflm and offset % _ARENA_ALIGNMENT:
                message = f"The plan puts it at {offset:,}. Optimized kernels may assume a multiple of 16."
                yield warning("plan-alignment", tensor.where, message, _PLAN_AGAIN)
    planned = lives(model)
    yield from _overlaps(model, with_lasting_variables(planned), placed)
    if not tflm:
        return
    for tensor in model.tensors:
        # TFLM looks a variable up by its index within its subgraph, and then leaves it with no memory.
        if tensor.variable and tensor not in offsets and model.tensors[tensor.index] in offsets:
            message = "TFLM cannot place a variable outside the main subgraph under this plan."
            yield error("plan-offset", tensor.where, message, _PLAN_AGAIN)
    yield from _exposed_variables(
        planned, placed, [t for t in planned if t not in offsets and not t.variable]
    )


def _aligned(tensor: Tensor) -> int:
    return -(-arena_bytes(tensor) // _ARENA_ALIGNMENT) * _ARENA_ALIGNMENT


def _overlaps(model: Model, every: dict[Tensor, Life], offsets: dict[Tensor, int]) -> Iterator[Finding]:
    spans = {tensor: life for tensor, life in every.items() if tensor in offsets}
    # A RESHAPE in place moves nothing, so its output only prolongs the life of its input.
    for operator in model.operators:
        if operator.name == "RESHAPE" and operator.inputs and operator.outputs:
            source, result = operator.inputs[0], operator.outputs[0]
            if source and source in spans and result in spans and offsets[source] == offsets[result]:
                spans[source].last = max(spans[source].last, spans[result].last)
                spans[result] = spans[source]

    starts: list[int] = []  # of the tensors alive now, which never overlap
    alive: dict[int, Tensor] = {}
    deaths: list[tuple[int, int]] = []
    for life in sorted(dict.fromkeys(spans.values()), key=lambda life: life.first):
        while deaths and deaths[0][0] < life.first:
            del starts[bisect(starts, heappop(deaths)[1]) - 1]
        start = offsets[life.tensor]
        position = bisect(starts, start)
        for other in starts[max(position - 1, 0) : position + 1]:
            if other < start + arena_bytes(life.tensor) and start < other + arena_bytes(alive[other]):
                message = f"At offset {start:,} it overlaps {alive[other].where} while both hold values."
                yield error("plan-overlap", life.tensor.where, message, _PLAN_AGAIN)
                break
        else:
            starts.insert(position, start)
            alive[start] = life.tensor
            heappush(deaths, (life.last, start))


def _exposed_variables(
    planned: dict[Tensor, Life], offsets: dict[Tensor, int], online: list[Tensor]
) -> Iterator[Finding]:
    """TFLM takes a placed variable's room to be free after its last use, and puts other tensors there."""
    end = max((life.last for life in planned.values()), default=0)
    exposed = [tensor for tensor in offsets if tensor.variable and planned[tensor].last < end]
    if not exposed:
        return
    if len(online) * len(planned) > MAX_PLACEMENT_PAIRS:
        message = "The plan places variables, and leaves too many other tensors to TFLM to be checked."
        yield error("limit-exceeded", "offline memory plan", message, _LEAVE_VARIABLES)
        return
    chosen = _first_fit(planned, offsets, online)
    for variable in exposed:
        start, stop = offsets[variable], offsets[variable] + arena_bytes(variable)
        if over := next((t for t in online if start - arena_bytes(t) < chosen[t] < stop), None):
            message = f"TFLM would put {over.where} over this variable, and lose its state at each inference."
            yield error("plan-overlap", variable.where, message, _LEAVE_VARIABLES)
        else:
            message = "TFLM may put a later kernel's scratch memory over this variable, and lose its state."
            yield warning("plan-overlap", variable.where, message, _LEAVE_VARIABLES)


def _first_fit(
    planned: dict[Tensor, Life], offsets: dict[Tensor, int], online: list[Tensor]
) -> dict[Tensor, int]:
    """Where TFLM's greedy planner puts the rest: the largest first, each in the lowest gap that fits."""
    chosen = {tensor: offset for tensor, offset in offsets.items() if tensor in planned}
    for tensor in sorted(online, key=lambda t: (_aligned(t), t.subgraph, t.index), reverse=True):
        life, free = planned[tensor], 0
        neighbours = [t for t in chosen if planned[t].first <= life.last and life.first <= planned[t].last]
        for other in sorted(neighbours, key=chosen.__getitem__):
            if chosen[other] - free >= _aligned(tensor):
                break
            free = max(free, chosen[other] + _aligned(other))
        chosen[tensor] = free
    return chosen
