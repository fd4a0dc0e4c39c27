"""Outputs that a kernel leaves unwritten by design, where another output tells the application so."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from tinyship_device.runtime.tensors import Array

if TYPE_CHECKING:
    from tinyship_gate.model import Subgraph

# The last output of each says whether, or in how many rows, the others hold anything.
_ANNOUNCING = {"SignalFramer", "SignalStacker", "TFLite_Detection_PostProcess"}


class Announcement(NamedTuple):
    by: int
    about: list[int]


def announcements(graph: "Subgraph") -> Iterator[Announcement]:
    for operator in graph.operators:
        if operator.name in _ANNOUNCING and operator.outputs[-1] in graph.outputs:
            affected = set(operator.outputs[:-1])
            for later in graph.operators[operator.index :]:
                if affected.intersection(later.inputs):
                    affected.update(later.outputs)
            about = [output for output, tensor in enumerate(graph.outputs) if tensor in affected]
            yield Announcement(graph.outputs.index(operator.outputs[-1]), about)


def blank(outputs: Sequence[Array], announced: Sequence[Announcement]) -> None:
    """Zero whatever one run left unwritten."""
    for by, about in announced:
        count = outputs[by].ravel()[0]
        for values in (outputs[output] for output in about):
            if not count:
                values[...] = 0
            elif count.dtype.kind == "f" and values.ndim > 1:
                values[:, int(count) :] = 0
