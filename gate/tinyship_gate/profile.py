"""A profile: what one firmware can run. docs/profiles.md describes the TOML file."""

import hashlib
import json
import re
from collections import Counter
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, StrictInt, ValidationError, model_validator

from tinyship_gate.contract import Contract
from tinyship_gate.limits import MAX_PROFILE_BYTES, MAX_TOGETHER
from tinyship_gate.record import LOWER_CASE, Record
from tinyship_gate.schema import BUILTIN_OPERATORS
from tinyship_gate.spelling import known, unknown
from tinyship_gate.summary import TensorSpec

_UNITS = {"": 1, "b": 1, "k": 2**10, "kb": 2**10, "kib": 2**10, "m": 2**20, "mb": 2**20, "mib": 2**20}


class ProfileError(ValueError):
    """A profile that cannot be used. The message names every mistake in it."""


def _name(name: str) -> str:
    if not re.fullmatch(r"[a-z0-9][a-z0-9_.-]{0,62}", name):
        raise ValueError(
            f"{name!r} is no name: use up to 63 of a-z, 0-9, '_', '.' and '-', a letter or digit first"
        )
    return name


def _size(size: object) -> object:
    if not isinstance(size, str):
        return size
    match = re.fullmatch(r"\s*(\d{1,10}(?:\.\d{1,2})?)\s*([a-z]*)\s*", size.lower())
    if not match or match[2] not in _UNITS or ("." in match[1] and _UNITS[match[2]] == 1):
        raise ValueError(
            f'{size!r} is no size: write a number of bytes, or text such as "256 KiB" or "1.5 MiB"'
        )
    return int(float(match[1]) * _UNITS[match[2]])


def _unquoted(number: object) -> object:
    return int(number) if isinstance(number, str) and re.fullmatch(r"[0-9]{1,9}", number) else number


def _listed(names: object) -> object:
    return [names] if isinstance(names, str) else names


def _kernel_limit(name: str) -> str:
    from tinyship_gate.operators import KERNEL_LIMITS  # the rules import this module

    return known(name, KERNEL_LIMITS, "kernel limit")


def _operator_table(operators: object) -> object:
    """A plain list of operators stands for each at any version that the runtime knows."""
    if isinstance(operators, list) and all(isinstance(name, str) for name in operators):
        return dict.fromkeys(operators)
    if isinstance(operators, dict):
        for name, count in Counter(str(name).upper() for name in operators).items():
            if count > 1:
                raise ValueError(f"{name!r} is listed twice")
    return operators


def _builtin(name: str) -> str:
    return known(name.upper(), BUILTIN_OPERATORS, "builtin operator")


def _groups(groups: object) -> object:
    """A single group needs no list around it."""
    flat = isinstance(groups, list) and groups and all(isinstance(name, str) for name in groups)
    return [groups] if flat else groups


def _fraction(margin: float) -> float:
    if not 0 <= margin <= 1:
        raise ValueError(f"{margin:g} is not a fraction from 0 to 1: write 0.1 for 10%")
    return margin


Name = Annotated[str, AfterValidator(_name)]
Size = Annotated[StrictInt, Field(gt=0, lt=2**32), BeforeValidator(_size)]
Builtin = Annotated[str, AfterValidator(_builtin)]
Version = Annotated[StrictInt, Field(ge=1, lt=2**31), BeforeValidator(_unquoted)]
Group = Annotated[tuple[Name, ...], Field(min_length=2, max_length=MAX_TOGETHER)]


class Slot(Record):
    """The room that a firmware keeps for one model, and what its application expects of it."""

    bank_size: Size | None = None
    arena_size: Size | None = None
    quantization_from_model: bool = False
    contract: Contract | None = None


class Profile(Record):
    name: Name
    runtime: Annotated[Literal["tflm", "litert"], LOWER_CASE] = "tflm"
    replaces: Annotated[tuple[Name, ...], BeforeValidator(_listed)] = ()
    # The highest version of each operator. None takes every operator that the runtime has.
    operators: Annotated[dict[Builtin, Version | None] | None, BeforeValidator(_operator_table)] = None
    custom_operators: Annotated[tuple[str, ...], BeforeValidator(_listed)] = ()
    kernel_limits: Annotated[
        tuple[Annotated[str, LOWER_CASE, AfterValidator(_kernel_limit)], ...], BeforeValidator(_listed)
    ] = ()
    arena_margin: Annotated[float, Field(strict=True), AfterValidator(_fraction)] = 0.1
    together: Annotated[tuple[Group, ...], BeforeValidator(_groups)] = ()
    # With no model listed, the profile takes any.
    models: dict[Name, Slot] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.name in self.replaces:
            raise ValueError(f"replaces: {self.name!r} cannot replace itself")
        grouped: set[str] = set()
        for model in (model for group in self.together for model in group):
            if model in grouped:
                raise ValueError(f"together: {model!r} is listed twice, but a model can be in only one group")
            if self.slot(model) is None:
                raise ValueError(f"together: {unknown(model, self.models, 'model')}")
            grouped.add(model)
        return self

    def slot(self, model: str | None) -> Slot | None:
        """The room for a model, or None if this firmware has none. No name stands for the only model."""
        if not self.models:
            return Slot()
        if model is None and len(self.models) == 1:
            return next(iter(self.models.values()))
        return self.models.get(model or "")

    def group(self, model: str) -> tuple[str, ...]:
        """The models that roll out, swap and revert as one with this one, itself included."""
        return next((group for group in self.together if model in group), (model,))

    @property
    def sha256(self) -> str:
        """Of the meaning, not the file: comments, key order and restated defaults do not change it."""
        meaning = self.model_dump(mode="json", exclude_defaults=True)
        return hashlib.sha256(json.dumps(meaning, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


DEFAULT = Profile(name="default")


def parse_profile(data: bytes) -> Profile:
    import tomllib  # most checks use the default profile

    if len(data) > MAX_PROFILE_BYTES:
        raise ProfileError(
            f"The profile is larger than {MAX_PROFILE_BYTES // 2**20} MiB. Is it the right file?"
        )
    try:
        settings = tomllib.loads(data.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise ProfileError("The profile is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as cause:
        raise ProfileError(f"The profile is not valid TOML: {cause}") from None
    return validated(settings)


def validated(settings: dict[str, Any]) -> Profile:
    try:
        return Profile.model_validate(settings)
    except ValidationError as cause:
        raise ProfileError("The profile is not valid: " + "; ".join(map(_mistake, cause.errors()))) from None


def _mistake(mistake: Any) -> str:
    path = [str(part) for part in mistake["loc"] if part != "[key]"]
    message: str = mistake["msg"].removeprefix("Value error, ").replace("Field required", "it is missing")
    if mistake["type"] == "literal_error":
        message += f", not {mistake['input']!r:.60}"
    if mistake["type"] == "extra_forbidden" or (mistake["loc"][-1:] == ("[key]",) and path[0] == "operators"):
        key = path.pop()
        # In TOML a key belongs to the last [table] above it, however it is indented.
        if key in Profile.model_fields:
            message = f"{key!r} belongs at the top of the file, above every [table]"
        elif key in Slot.model_fields:
            message = f"{key!r} belongs under [models.NAME]"
        elif mistake["type"] == "extra_forbidden":
            owners: dict[int, type[Record]] = {0: Profile, 2: Slot, 3: Contract}
            message = unknown(key, owners.get(len(path), TensorSpec).model_fields, "key")
    return f"{'.'.join(path)}: {message}" if path else message
