"""A rule: the row that describes one operator's kernel."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from tinyship_gate.operators.node import Node

# TFLM's RuntimeShape keeps its dimensions in a fixed array.
TFLM_RANK = 6
# Every type that TFLM can size, the usual ones first.
ANY_TYPE = "int8 float32 int16 int32 bool uint8 int64 uint32 uint16 uint64 float16 float64 complex64"


class Roles(NamedTuple):
    """The names of an operator's inputs, or of its outputs."""

    names: tuple[str, ...]
    optional: tuple[bool, ...]
    least: int
    repeats: bool

    @classmethod
    def parse(cls, text: str) -> Roles:
        words = text.split()
        optional = tuple(word[-1] in "?*" for word in words)
        least = max((i + 1 for i, may_lack in enumerate(optional) if not may_lack), default=0)
        return cls(tuple(word.rstrip("?*+") for word in words), optional, least, "*" in text or "+" in text)

    def name(self, position: int) -> str:
        if self.repeats and position >= len(self.names) - 1:
            return f"{self.names[-1]} {position}"
        return self.names[position].replace("_", " ")


@dataclass(frozen=True)
class Rule:
    # The highest version that LiteRT defines. TFLM ignores versions, and the rest of the row refuses
    # whatever a version adds that its kernel lacks.
    version: int
    # As "input filter bias? > output": ? may be omitted, + is one or more, and * is any number.
    roles: str
    # What TFLM takes, one type for each role: "int8 int8|int4 int32 > int8". Empty if `shape` decides.
    types: tuple[str, ...]
    # Checks options, constant parameters and input shapes, and recomputes the output shapes.
    shape: Callable[[Node], None]
    # Checks quantization. It runs only once the types and shapes are known to be right.
    scales: Callable[[Node], None] | None = None
    # The table that the kernel reads; with a trailing ? if all zeros are a sensible default.
    options: str = ""
    rank: int = TFLM_RANK
    takes_empty: bool = False
    custom: bool = False

    @cached_property
    def inputs(self) -> Roles:
        return Roles.parse(self.roles.partition(">")[0])

    @cached_property
    def outputs(self) -> Roles:
        return Roles.parse(self.roles.partition(">")[2])

    @cached_property
    def signatures(self) -> list[list[list[str]]]:
        return [[word.split("|") for word in row.replace(">", "").split()] for row in self.types]

    @cached_property
    def options_table(self) -> str:
        return self.options.rstrip("?") + "Options"


def each(signature: str, types: str) -> tuple[str, ...]:
    """One signature for each of the types, put in the place of T."""
    return tuple(signature.replace("T", name) for name in types.split())
