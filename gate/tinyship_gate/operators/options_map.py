"""Reads a custom operator's options: a flexbuffer map, which kernels follow with no check of bounds.

The `flatbuffers` package has no verifier, and reads offsets that run off the front as Python indices.
"""

import struct
from itertools import pairwise

from tinyship_gate.operators.node import Node
from tinyship_gate.operators.refusal import Refusal

_INT, _UINT, _FLOAT, _MAP, _BOOL = 1, 2, 3, 9, 26
_MOST_OPTIONS = 256
_LONGEST_KEY = 256
_FLOATS = {4: "<f", 8: "<d"}


def read_options(node: Node, *names: str) -> None:
    """Fill `node.options` for a kernel that reads integers by position, in the order of their keys."""
    node.options = parse_options(node.operator.custom_options)
    found = list(node.options)[: len(names)]
    if found != list(names):
        raise Refusal(
            "custom-options", f"Its options start with {found}, but the kernel reads {list(names)}."
        )
    require_numbers(node, names, (int,))


def require_numbers(node: Node, names: tuple[str, ...], kinds: tuple[type, ...]) -> None:
    for name in names:
        if not isinstance(node.options.get(name), kinds):
            kind = "a number" if float in kinds else "an integer"
            raise Refusal("custom-options", f"Its option {name} is missing, or is not {kind}.")


def parse_options(data: bytes) -> dict[str, int | float | None]:
    """The map in the order of its keys, with None for each value that is not a number."""
    if len(data) < 3 or data[-2] >> 2 != _MAP:
        raise _malformed()
    width = 1 << (data[-2] & 3)
    values = _follow(data, len(data) - 2 - data[-1], data[-1])
    count, key_width = _unsigned(data, values - width, width), _unsigned(data, values - 2 * width, width)
    keys = _follow(data, values - 3 * width, width)
    if count > _MOST_OPTIONS or _unsigned(data, keys - key_width, key_width) != count:
        raise _malformed()
    names = [_key(data, _follow(data, keys + i * key_width, key_width)) for i in range(count)]
    # Kernels find a key by binary search.
    if any(first >= second for first, second in pairwise(names)):
        raise _malformed()
    kinds = [_unsigned(data, values + count * width + i, 1) >> 2 for i in range(count)]
    return {
        name.decode("latin-1"): _number(data[values + i * width : values + (i + 1) * width], kind)
        for i, (name, kind) in enumerate(zip(names, kinds, strict=True))
    }


def _malformed() -> Refusal:
    return Refusal("custom-options", "Its options are not a well-formed flexbuffer map.")


def _unsigned(data: bytes, position: int, width: int) -> int:
    if width not in (1, 2, 4, 8) or not 0 <= position <= len(data) - width:
        raise _malformed()
    return int.from_bytes(data[position : position + width], "little")


def _follow(data: bytes, position: int, width: int) -> int:
    return position - _unsigned(data, position, width)


def _key(data: bytes, start: int) -> bytes:
    end = data.find(0, start, start + _LONGEST_KEY) if start >= 0 else -1
    if end < 0:
        raise _malformed()
    return data[start:end]


def _number(raw: bytes, kind: int) -> int | float | None:
    # Kernels that read by position take every integer as signed.
    if kind in (_INT, _UINT, _BOOL):
        return int.from_bytes(raw, "little", signed=True)
    if kind == _FLOAT and len(raw) in _FLOATS:
        return float(struct.unpack(_FLOATS[len(raw)], raw)[0])
    return None
