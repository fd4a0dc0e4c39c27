"""The ways in which an operator can be at fault: each code, what it means, and its usual fix."""

from tinyship_gate.findings import Finding, error

_CONVERT_AGAIN = (
    "The converter does not write this, so the file was edited or damaged. Convert the model again."
)
_QUANTIZE_AGAIN = "Quantize the model again with the converter and a representative dataset."

_CODES = {
    "operator-arity": ("An operator has too few or too many inputs or outputs.", _CONVERT_AGAIN),
    "operator-input-omitted": ("An input that the kernel reads is marked as omitted.", _CONVERT_AGAIN),
    "operator-options": ("The options are missing, or are those of another operator.", _CONVERT_AGAIN),
    "option-value": ("An option has a value that makes no sense for the operator.", _CONVERT_AGAIN),
    "custom-options": (
        "A custom operator's options are not the flexbuffer map that its kernel reads.",
        "Convert the model again with the operator's own Python wrapper, which writes every option.",
    ),
    "operator-types": ("The kernel does not take this combination of tensor types.", _CONVERT_AGAIN),
    "hybrid-model": (
        "An operator has float activations and quantized weights, which TFLM does not run.",
        "Convert with a representative dataset, so that activations are quantized too, "
        "or with no optimizations for a float32 model.",
    ),
    "operator-input-shape": ("The shapes of an operator's inputs do not fit together.", _CONVERT_AGAIN),
    "operator-output-shape": (
        "An output's stored shape is not the one that the operator produces.",
        "Convert the model again with every input dimension fixed, the batch size included.",
    ),
    "parameter-value": ("A constant axis, size, index or table holds an impossible value.", _CONVERT_AGAIN),
    "parameter-not-constant": (
        "A value that TFLM needs when it loads the model is only computed as the model runs.",
        "Convert with every input dimension fixed, the batch size included, so that it becomes a constant.",
    ),
    "operator-quantization": ("A tensor is not quantized as the kernel requires.", _QUANTIZE_AGAIN),
    "state-not-variable": ("A recurrent operator's state is not a variable tensor.", _CONVERT_AGAIN),
    "subgraph-signature": ("A subgraph does not take or give what its caller expects.", _CONVERT_AGAIN),
    "resource-variable": (
        "A resource variable is unnamed, never assigned or used in two ways.",
        _CONVERT_AGAIN,
    ),
    "kernel-unsupported": (
        "The operator is valid, but uses a rank, size or feature that TFLM's kernel lacks.",
        "Rewrite the layer to stay within that limit, or publish for a `litert` profile.",
    ),
    "kernel-wrong-result": (
        "TFLM runs the operator without complaint, and computes the wrong result.",
        "Rewrite the layer to avoid this case, or publish for a `litert` profile.",
    ),
    "kernel-limit": (
        "The operator needs something that the profile's `kernel_limits` rule out.",
        "Update the firmware's kernels and remove the limit from the profile.",
    ),
    "unchecked-operand": (
        "A warning: the kernel fails on some values of an index, divisor or score that is not constant.",
        "Make sure that the application never feeds the model an input that leads to such a value.",
    ),
}
CODES = {code: meaning for code, (meaning, _) in _CODES.items()}


class Refusal(Exception):
    """Raised by a rule at an operator's first fault, since what follows would only be its echo."""

    def __init__(self, code: str, message: str, fix: str | None = None) -> None:
        super().__init__(message)
        self.code, self.message, self.fix = code, message, fix or _CODES[code][1]

    def at(self, where: str) -> Finding:
        return error(self.code, where, self.message, self.fix)


class Undecidable(Exception):
    """Raised by a rule that needs a value which only LiteRT, at run time, will have."""
