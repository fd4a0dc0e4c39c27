"""Deterministic CBOR maps with small integer keys, read into frozen dataclasses.

A value has one encoding. The reader accepts only bytes that equal their canonical re-encoding, with
exact types. It rejects unknown positive keys and ignores unknown negative ones, which is how a format
grows. A field that holds its default is left out.
"""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Callable
from enum import IntEnum
from functools import cache
from types import UnionType
from typing import Annotated, Any, NamedTuple, NoReturn, TypeVar, Union, get_args, get_origin, get_type_hints

import cbor2

from tinyship_protocol.failures import Failure, ProtocolError

T = TypeVar("T")
Convert = Callable[[Any], Any]

MAX_DEPTH = 12
# One-byte keys only: for these, every definition of canonical key order agrees.
KEYS = range(-24, 24)


class Within(NamedTuple):
    """Bounds on an integer's value, or on the length of bytes or of a tuple."""

    low: int
    high: int


class Matches(NamedTuple):
    """A pattern that all of a text must match."""

    pattern: str


U32 = Annotated[int, Within(0, 2**32 - 1)]
I64 = Annotated[int, Within(-(2**63), 2**63 - 1)]
Digest = Annotated[bytes, Within(32, 32)]
Random128 = Annotated[bytes, Within(16, 16)]


def key(number: int, default: Any = dataclasses.MISSING) -> Any:
    """Declare the map key of a dataclass field."""
    return dataclasses.field(default=default, metadata={"key": number})


def encode(value: Any) -> bytes:
    hint: Any = type(value)
    return dumps(_writer(hint)(value))


def decode(kind: type[T], data: bytes) -> T:
    hint: Any = kind
    value: T = _reader(hint, kind.__name__)(loads(data))
    return value


def dumps(plain: Any) -> bytes:
    return cbor2.dumps(plain, canonical=True)


def loads(data: bytes) -> Any:
    """Plain values from canonical, tag-free CBOR."""
    try:
        plain = cbor2.loads(
            data, semantic_decoders=defaultdict(lambda: _no_tag), max_depth=MAX_DEPTH, allow_indefinite=False
        )
        canonical = dumps(plain) == data
    except cbor2.CBORError as error:
        _refuse(f"not plain CBOR: {error}")
    if not canonical:
        _refuse("the CBOR is not in canonical form")
    return plain


def _refuse(why: str) -> NoReturn:
    raise ProtocolError(Failure.MALFORMED, why)


def _no_tag(*_: Any) -> NoReturn:
    raise ValueError("tags are not allowed")


def _is_key(number: Any) -> bool:
    return type(number) is int and number in KEYS


def _can_be_skipped(item: Any) -> bool:
    """An extension keeps to the types of the known fields, so firmware needs no other rule to pass it."""
    if type(item) is dict:
        return all(map(_is_key, item)) and all(map(_can_be_skipped, item.values()))
    return all(map(_can_be_skipped, item)) if type(item) is list else type(item) in (int, bool, bytes, str)


def _parts(hint: Any) -> tuple[Any, Within | Matches | None]:
    """A field's type and its rule. `X | None` reads as X: None is only ever a default."""
    if get_origin(hint) in (Union, UnionType):
        hint = get_args(hint)[0]
    return get_args(hint) if get_origin(hint) is Annotated else (hint, None)


def _fields(kind: Any) -> list[tuple[int, dataclasses.Field[Any], Any]]:
    hints = get_type_hints(kind, include_extras=True)
    return [(field.metadata["key"], field, hints[field.name]) for field in dataclasses.fields(kind)]


@cache
def _writer(hint: Any) -> Convert:
    kind, _ = _parts(hint)
    if dataclasses.is_dataclass(kind):
        fields = [(number, f.name, f.default, _writer(inner)) for number, f, inner in _fields(kind)]
        return lambda record: {
            number: write(value)
            for number, name, default, write in fields
            if (value := getattr(record, name)) != default
        }
    if get_origin(kind) is tuple:
        write = _writer(get_args(kind)[0])
        return lambda items: [write(item) for item in items]
    convert: Convert = int if issubclass(kind, IntEnum) else kind
    return convert


@cache
def _reader(hint: Any, where: str) -> Convert:
    kind, rule = _parts(hint)
    if dataclasses.is_dataclass(kind):
        return _record_reader(kind, where)
    if isinstance(rule, Matches):
        matches = re.compile(rule.pattern).fullmatch
        return lambda v: v if type(v) is str and matches(v) else _refuse(f"{where} must match {rule.pattern}")
    if kind is bool:
        return lambda v: v if type(v) is bool else _refuse(f"{where} must be true or false")
    if rule is None:
        members = {member.value: member for member in kind}
        return lambda v: members[v] if type(v) is int and v in members else _refuse(f"{where} is unknown")
    low, high = rule
    wrong = f"{where} must be {kind.__name__} within {low}..{high}"
    if kind is int:
        return lambda v: v if type(v) is int and low <= v <= high else _refuse(wrong)
    if kind is bytes:
        return lambda v: v if type(v) is bytes and low <= len(v) <= high else _refuse(wrong)
    read = _reader(get_args(kind)[0], where)
    return lambda v: tuple(map(read, v)) if type(v) is list and low <= len(v) <= high else _refuse(wrong)


def _record_reader(kind: Any, where: str) -> Convert:
    fields = {
        number: (field.name, field.default, _reader(hint, f"{where}.{field.name}"))
        for number, field, hint in _fields(kind)
    }
    required = {name for name, default, _ in fields.values() if default is dataclasses.MISSING}

    def read_record(plain: Any) -> Any:
        if type(plain) is not dict:
            _refuse(f"{where} must be a map")
        values = {}
        for number, item in plain.items():
            if not _is_key(number) or (number >= 0 and number not in fields):
                _refuse(f"{where} has an unknown key")
            if number in fields:
                name, default, read = fields[number]
                values[name] = value = read(item)
                if value == default:
                    _refuse(f"{where}.{name} must be left out when it holds its default")
            elif not _can_be_skipped(item):
                _refuse(f"{where} has a float, a null or a long map key under key {number}")
        if not required <= values.keys():
            _refuse(f"{where} lacks {', '.join(sorted(required - values.keys()))}")
        return kind(**values)

    return read_record
