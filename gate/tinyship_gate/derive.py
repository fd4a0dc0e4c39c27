"""A profile for a firmware, worked out from the models that it runs today, and written as TOML."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from tinyship_gate import runtimes, static
from tinyship_gate.contract import Contract
from tinyship_gate.operators import KERNEL_LIMITS
from tinyship_gate.profile import Profile, ProfileError, validated
from tinyship_gate.reader import Malformed, read
from tinyship_gate.resolver import Registered
from tinyship_gate.summary import TensorSpec, operator_uses


def derive(
    models: Mapping[str, bytes], registered: Registered | None, settings: dict[str, Any], slot: dict[str, Any]
) -> Profile:
    """`settings` are the profile's own keys, and `slot` those of each model.

    Without a resolver's list the profile claims only what the models prove that the firmware has.
    """
    stock = runtimes.builtin_versions(validated(settings).runtime)
    operators: dict[str, int] = {}
    custom: set[str] = set()
    for name, data in models.items():
        try:
            uses = operator_uses(read(data))
        except Malformed as malformed:
            raise ProfileError(f"{name} cannot be read. {malformed}") from None
        custom.update(use.name for use in uses if use.custom and not use.name.startswith("Flex"))
        for use in uses:
            if not use.custom and use.name in stock:
                operators[use.name] = max(min(use.version, stock[use.name]), operators.get(use.name, 1))
    if registered:
        operators = {name: operators.get(name) or stock.get(name, 1) for name in registered.builtin}
        custom = registered.custom
    settings = settings | {"operators": dict(sorted(operators.items())), "custom_operators": sorted(custom)}

    draft = validated(settings | {"models": dict.fromkeys(models, slot)})
    slots = {}
    for name, data in models.items():
        report = static.check(data, draft, name)
        if errors := [f"  {f.where}: {f.message} {f.fix}" for f in report.findings if f.severity == "error"]:
            raise ProfileError(
                "\n".join([f"This cannot be a model that the firmware runs. {name}:", *errors])
            )
        slots[name] = slot | {"contract": report.contract}
    return validated(settings | {"models": slots})


def to_toml(profile: Profile) -> str:
    """A file that `parse_profile` reads back as the same profile, with hints for what is not yet set."""
    return "\n".join(_lines(profile)) + "\n"


def _lines(profile: Profile) -> Iterator[str]:
    for key in ("name", "runtime", "replaces", "together", "custom_operators", "arena_margin"):
        if getattr(profile, key) != ():
            yield f"{key} = {_value(getattr(profile, key))}"
    yield ""
    yield "# What this firmware's kernels cannot do, though the reference kernels can:"
    yield from (f"#   {name}: {meaning}" for name, meaning in KERNEL_LIMITS.items())
    yield f"kernel_limits = {_value(profile.kernel_limits)}"
    if profile.operators is not None:
        stock = runtimes.builtin_versions(profile.runtime)
        yield from ("", "# The highest version of each operator in the firmware's resolver.", "[operators]")
        yield from (
            f"{name} = {version or stock.get(name, 1)}" for name, version in profile.operators.items()
        )
    for name, slot in profile.models.items():
        table = f"models.{_value(name) if '.' in name else name}"
        yield from ("", f"[{table}]")
        for key, size in ("bank_size", slot.bank_size), ("arena_size", slot.arena_size):
            yield f"{key} = {size}" if size else f'# {key} = "128 KiB"  # unchecked until you set it'
        yield f"quantization_from_model = {_value(slot.quantization_from_model)}"
        if slot.contract:
            yield from ("", f"[{table}.contract]", *_contract(slot.contract))


def _contract(contract: Contract) -> Iterator[str]:
    for side, specs in ("inputs", contract.inputs), ("outputs", contract.outputs):
        yield from (f"{side} = [", *map(_spec, specs), "]")


def _spec(spec: TensorSpec) -> str:
    fields = spec.model_dump(exclude_defaults=True) | ({"zero_point": spec.zero_point} if spec.scale else {})
    return "  { " + ", ".join(f"{key} = {_value(value)}" for key, value in fields.items()) + " },"


def _value(value: object) -> str:
    """TOML spells strings, numbers, booleans and arrays as JSON does, but for the delete character."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
