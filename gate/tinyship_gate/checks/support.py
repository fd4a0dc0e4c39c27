"""Whether the firmware has a kernel for each operator, and room for the model."""

from collections.abc import Iterator

from tinyship_gate import runtimes
from tinyship_gate.findings import CONVERT_AGAIN, Finding, error, warning
from tinyship_gate.model import Model, Operator
from tinyship_gate.profile import Profile
from tinyship_gate.resolver import resolver_call

_RUNTIME_NAMES = {"tflm": "TFLM", "litert": "LiteRT"}
_SUBSTITUTES = {
    "GELU": "Train with ReLU or hard swish instead.",
    "TILE": "Use broadcasting instead; for UpSampling2D, call tf.image.resize with the nearest method.",
    "POW": "Write small powers as products.",
    "REDUCE_PROD": "Convert with a fixed batch size, so that no shape is computed on the device.",
    "RELU_N1_TO_1": "Use ReLU or ReLU6, or clip with a MINIMUM and a MAXIMUM.",
    "RELU_0_TO_1": "Use ReLU or ReLU6, or clip with a MINIMUM and a MAXIMUM.",
    "SELECT": "Avoid tf.where. For an Embedding layer, call tf.gather on its weights instead.",
    "TOPK_V2": "Output the scores, and pick the best in the application.",
}


def check_slot(size: int, profile: Profile, model: str | None) -> Iterator[Finding]:
    slot = profile.slot(model)
    if slot is None:
        names = ", ".join(profile.models)
        if model is None:
            message = f"The profile {profile.name!r} has several models, and this one has no name."
            yield error("profile-model", "model", message, f"Say which it is: {names}.")
        else:
            message = f"The profile {profile.name!r} has no room for a model named {model!r}."
            yield error(
                "profile-model", "model", message, f"Use one of its names ({names}), or add this one."
            )
    elif slot.bank_size and size > slot.bank_size:
        message = f"It is {size:,} bytes, {size - slot.bank_size:,} more than the bank of {slot.bank_size:,}."
        fix = "Quantize the model, make it smaller, or strip its names and metadata."
        yield error("profile-bank-size", "file", message, fix)


def check_kernels(model: Model, profile: Profile) -> Iterator[Finding]:
    uses: dict[tuple[str, bool, int], list[Operator]] = {}
    for operator in model.operators:
        uses.setdefault((operator.name, operator.custom, operator.version), []).append(operator)
    for first, *others in uses.values():
        if finding := (_custom if first.custom else _builtin)(first, profile):
            yield (
                finding.model_copy(update={"where": f"{first.where} and {len(others)} more"})
                if others
                else finding
            )
    if profile.runtime == "tflm":
        yield from _tflm_blind_spots(model)


def _builtin(operator: Operator, profile: Profile) -> Finding | None:
    name, runtime = operator.name, _RUNTIME_NAMES[profile.runtime]
    stock = runtimes.builtin_versions(profile.runtime).get(name)
    listed = profile.operators is not None and name in profile.operators
    if stock is None:
        if listed:
            return _unchecked(operator, runtime)
        fix = _SUBSTITUTES.get(name, f"Rebuild this layer from operators that {runtime} has.")
        return error("operator-unsupported", operator.where, f"{runtime} has no kernel for {name}.", fix)
    if profile.operators is not None and not listed:
        return _not_in_profile(operator, profile, f"{name} = {operator.version} under [operators]")
    highest = (profile.operators or {}).get(name) or stock
    if operator.version < 1:
        return error("operator-version", operator.where, f"Its version is {operator.version}.", CONVERT_AGAIN)
    if operator.version > highest:
        owner = runtime if highest == stock else f"the profile {profile.name!r}"
        message = f"It is version {operator.version}, and {owner} stops at {highest}."
        fix = "Convert with the converter and the settings that made the model now in use."
        if operator.version <= stock:
            fix += f" If the firmware's kernel is new enough, set {name} = {operator.version} in the profile."
        return error("operator-version", operator.where, message, fix)
    return None


def _custom(operator: Operator, profile: Profile) -> Finding | None:
    name, runtime = operator.name, _RUNTIME_NAMES[profile.runtime]
    stock = name in runtimes.custom_operators(profile.runtime)
    if name in profile.custom_operators:
        return None if stock else _unchecked(operator, runtime)
    if stock:
        if profile.operators is None:
            return None
        return _not_in_profile(operator, profile, f"{name!r} to custom_operators")
    if name.startswith("Flex"):
        message = "It is a Flex operator, which needs the whole TensorFlow runtime."
        fix = "Convert without SELECT_TF_OPS, and rebuild the layers that the converter then names."
        return error("operator-flex", operator.where, message, fix)
    message = (
        f"It is a custom operator that {runtime} lacks, and the profile {profile.name!r} does not list it."
    )
    fix = f"If the firmware has this kernel, add {name!r} to custom_operators in its profile."
    return error("operator-not-in-profile", operator.where, message, fix)


def _not_in_profile(operator: Operator, profile: Profile, entry: str) -> Finding:
    message = f"The firmware of profile {profile.name!r} has no {operator.name} kernel."
    step = "Ship firmware that has it"
    if profile.runtime == "tflm":
        step = f"Add `{resolver_call(operator.name, operator.custom)}` to the resolver, ship that firmware"
    fix = f"{step}, and add {entry} in its profile. Or build the model without this operator."
    return error("operator-not-in-profile", operator.where, message, fix)


def _unchecked(operator: Operator, runtime: str) -> Finding:
    message = (
        f"The profile lists it, but {runtime}'s reference build lacks it, so its operands went unchecked."
    )
    return warning("operator-unchecked", operator.where, message, "Try the model on a real device first.")


def _tflm_blind_spots(model: Model) -> Iterator[Finding]:
    if any(name == "COMPRESSION_METADATA" for name, _ in model.metadata):
        message = "Its weights are compressed, and TFLM's reference build would read them as they are."
        yield error("tensor-compressed", "model", message, "Publish the model from before compression.")
    if len(model.subgraphs) > 1:
        # The planner reads only the newer field, so it misses the call and overlaps the callee's tensors.
        for operator in model.operators:
            if operator.legacy_code and operator.callees:
                message = (
                    "Its code is in the deprecated field only, so TFLM plans no memory for its subgraphs."
                )
                yield error(
                    "operator-legacy-code", operator.where, message, "Convert with TensorFlow 2.4 or later."
                )
