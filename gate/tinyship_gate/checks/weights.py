"""Weights that training left as NaN or infinity."""

from collections.abc import Iterator

from tinyship_gate.findings import Finding, error
from tinyship_gate.model import Model, Tensor

# Every constant of these is multiplied into the result.
_FILTERS = frozenset(
    {"CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "CONV_3D", "CONV_3D_TRANSPOSE", "FULLY_CONNECTED"}
    | {"BATCH_MATMUL", "SVDF", "LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM", "PRELU", "EMBEDDING_LOOKUP", "MUL"}
)
# These take an infinity on purpose, as an attention mask or an open bound, but never a NaN.
_ARITHMETIC = frozenset({"ADD", "SUB", "DIV", "SQUARED_DIFFERENCE", "MAXIMUM", "MINIMUM", "GATHER"})
_CHECKED = _FILTERS | _ARITHMETIC


def check_weights(model: Model) -> Iterator[Finding]:
    seen: set[tuple[int, str, bool]] = set()  # many tensors may share one buffer
    for operator in model.operators:
        if operator.name not in _CHECKED:
            continue
        strict = operator.name in _FILTERS
        for tensor in operator.inputs:
            if tensor and tensor.length and tensor.type in ("float32", "float16"):
                if (key := (tensor.offset, tensor.type, strict)) not in seen and (
                    count := _bad(tensor, strict)
                ):
                    message = (
                        f"{count:,} of the {tensor.elements:,} values in {tensor.where} are NaN or infinite."
                    )
                    fix = "Training diverged. Lower the learning rate or clip gradients, and train again."
                    yield error("weights-not-finite", operator.where, message, fix)
                seen.add(key)


def _bad(tensor: Tensor, infinities_too: bool) -> int:
    import numpy as np  # only float models pay for it

    if infinities_too:
        return tensor.elements - int(np.count_nonzero(np.isfinite(tensor.data)))
    return int(np.count_nonzero(np.isnan(tensor.data)))
