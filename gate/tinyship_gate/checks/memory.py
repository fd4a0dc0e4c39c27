"""The least arena that a model needs on TFLM, and its offline plan.

LiteRT has no fixed arena and ignores the plan, but a plan that contradicts its model shows a damaged file.
"""

from collections.abc import Iterator
from itertools import accumulate

from tinyship_gate.checks.lives import arena_bytes, lives, with_lasting_variables
from tinyship_gate.checks.plan import check_plan, read_plan
from tinyship_gate.findings import Finding, Malformed, error
from tinyship_gate.limits import MAX_ACTIVATION_BYTES
from tinyship_gate.model import Model, Tensor


def check_memory(model: Model, runtime: str, arena_size: int | None) -> Iterator[Finding]:
    try:
        offsets = read_plan(model)
    except Malformed as malformed:
        yield from malformed.findings
        return
    tflm = runtime == "tflm"
    if offsets:
        yield from check_plan(model, offsets, arena_size if tflm else None, tflm)
    if not tflm:
        return

    room = min(arena_size or MAX_ACTIVATION_BYTES, MAX_ACTIVATION_BYTES)
    online = {
        tensor: arena_bytes(tensor) for tensor in model.tensors if not tensor.length and tensor not in offsets
    }
    if sum(online.values()) > room and (need := _peak(model, online)) > room:
        limit = "the gate's limit" if room == MAX_ACTIVATION_BYTES else "the profile's arena"
        message = f"Its activations alone take {need:,} bytes, and {limit} is {room:,}."
        fix = "Shrink the input or the widest layer, quantize to int8, or give the firmware a larger arena."
        yield error("activations-too-large", "model", message, fix)


def _peak(model: Model, sizes: dict[Tensor, int]) -> int:
    used = with_lasting_variables(lives(model))
    changes = [0] * (2 + max((life.last for life in used.values()), default=0))
    for tensor, life in used.items():
        changes[life.first] += sizes.get(tensor, 0)
        changes[life.last + 1] -= sizes.get(tensor, 0)
    # The planner also finds room for tensors that nothing uses, and all of them at once.
    return max(*accumulate(changes), sum(size for tensor, size in sizes.items() if tensor not in used))
