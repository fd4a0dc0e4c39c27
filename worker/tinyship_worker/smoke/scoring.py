"""The task that runs a model over an evaluation set, in the sandbox."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from tinyship_device.runtime import Adapter, NoOutputYet, TensorInfo
from tinyship_device.runtime.tensors import Array
from tinyship_worker.smoke.inside import RUNNING, Specimen, load


class Mismatch(Exception):
    """The set was not made for this model."""


def score(
    specimen: Specimen,
    arena: int,
    stateful: bool,
    all_written: bool,
    inputs: Sequence[Array],
    targets: Array,
    classes: Array | None,
) -> Iterator[Any]:
    """The first output's accuracy and mean absolute error, each where the targets allow it."""
    try:
        adapter = load(specimen, arena)
        yield RUNNING
        if len(inputs) != len(adapter.inputs):
            raise Mismatch(f"the model takes {len(adapter.inputs)} inputs, and the set has {len(inputs)}")
        choices, error = np.empty(len(targets)), 0.0
        for number, (target, *sample) in enumerate(zip(targets, *inputs, strict=True)):
            if stateful and number:
                adapter.destroy()
                adapter = load(specimen, arena)
            output, *others = _outputs(adapter, sample, stateful)
            if not all(np.isfinite(values).all() for values in (output, *(others if all_written else ()))):
                raise ValueError(f"an output for sample {number} of the evaluation set is not finite")
            choices[number] = output.argmax() if output.size > 1 else output[0]
            if output.size == target.size:
                error += float(np.abs(output - target.ravel()).mean())
        accuracy = _accuracy(choices, classes, output.size, adapter.outputs[0])
        if accuracy is None and output.size != target.size:
            raise Mismatch(f"the model gives {output.size} values a sample, and the set has {target.size}")
    except Mismatch as mismatch:
        yield {"mismatch": str(mismatch)}
    except (RuntimeError, ValueError) as failure:
        yield {"error": str(failure)[:500]}
    else:
        mean = error / len(targets) if output.size == target.size else None
        yield {"score": {"samples": len(targets), "accuracy": accuracy, "error": mean}}


def _outputs(adapter: Adapter, sample: Sequence[Array], stateful: bool) -> list[Array]:
    """For one sample, the first flat and in real units. A streaming model's are the last that it gives."""
    first = adapter.inputs[0]
    batch = first.shape[0] if np.size(sample[0]) < math.prod(first.shape) else 1
    try:
        steps = list(
            zip(*(_steps(*pair, stateful) for pair in zip(adapter.inputs, sample, strict=True)), strict=True)
        )
    except ValueError as cause:
        raise Mismatch(str(cause)) from None
    outputs: list[Array] = []
    for step in steps:
        with suppress(NoOutputYet):
            outputs = adapter.run(step)
    if not outputs or not outputs[0].size:
        raise Mismatch("a sample ends before the model gives an output")
    output = adapter.outputs[0].real(outputs[0]).ravel()
    return [output[: max(1, output.size // batch)].astype(np.float64), *outputs[1:]]


def _steps(tensor: TensorInfo, value: Array, stateful: bool) -> list[Array]:
    """A recording is fed a piece at a time, and one sample fills every row of a fixed batch."""
    size = math.prod(tensor.shape)
    if stateful and size and value.size > size and value.size % size == 0:
        return [tensor.accept(piece) for piece in value.reshape(-1, size)]
    if tensor.shape and tensor.shape[0] > 1 and value.size * tensor.shape[0] == size:
        return [tensor.accept(np.stack([value] * tensor.shape[0]))]
    return [tensor.accept(value)]


def _accuracy(choices: Array, classes: Array | None, width: int, output: TensorInfo) -> float | None:
    if classes is None:
        return None
    if width > 1 and classes.max() >= width:
        raise Mismatch(
            f"the model has the classes 0 to {width - 1}, and the set has the label {classes.max()}"
        )
    if width == 1 and (output.scale or output.dtype.kind == "f"):
        if classes.max() > 1:  # a count or a rating, which has an error and no accuracy
            return None
        logits = choices.min() < -0.01 or choices.max() > 1.01
        choices = choices > (0 if logits else 0.5)
    return float((choices == classes).mean())
