"""Weights that training left as NaN or infinity."""

from collections.abc import Iterator

from tinyship_gate.findings import Finding, error
from tinyship_gate.model import Model, Tensor

# Every constant of these is multiplied into the result. Any other operator may take an infinity on purpose,
# as an attention mask or an open bound.
_FILTERS = frozenset(
    {"CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "CONV_3D", "CONV_3D_TRANSPOSE", "FULLY_CONNECTED"}
    | {"BATCH_MATMUL", "PRELU", "EMBEDDING_LOOKUP", "MUL", "SVDF", "LSTM", "RNN"}
    | {f"{way}DIRECTIONAL_SEQUENCE_{cell}" for way in ("UNI", "BI") for cell in ("LSTM", "RNN")}
)
# Converters give these a NaN as a marker, for a result that is never chosen.
_MARKERS = frozenset({"SELECT", "SELECT_V2", "FILL", "BROADCAST_TO", "EQUAL", "NOT_EQUAL"})
# These hand every value on, so their constant is really that of the next operator.
_RELAYS = frozenset({"DEQUANTIZE", "CAST", "RESHAPE", "TRANSPOSE", "EXPAND_DIMS", "SQUEEZE"})
_FLOATS = frozenset({"float16", "float32", "float64"})
_DIVERGED = "Training diverged. Lower the learning rate or clip gradients, and train again."


def check_weights(model: Model) -> Iterator[Finding]:
    sources = {tensor: tensor for tensor in model.tensors if tensor.length and tensor.type in _FLOATS}
    if not sources:
        return
    seen: set[tuple[int, str, bool]] = set()  # many tensors may share one buffer
    for operator in model.operators:
        constants = [sources[tensor] for tensor in operator.inputs if tensor in sources]
        if not constants or operator.custom or operator.name in _MARKERS:
            continue
        if operator.name in _RELAYS:
            sources.update(dict.fromkeys(operator.outputs, constants[0]))
            continue
        strict = operator.name in _FILTERS
        for tensor in constants:
            if (key := (tensor.offset, tensor.type, strict)) not in seen and (count := _bad(tensor, strict)):
                message = f"{count:,} of the {tensor.elements:,} values in {tensor.where} are not finite."
                yield error("weights-not-finite", operator.where, message, _DIVERGED)
            seen.add(key)


def _bad(tensor: Tensor, infinities_too: bool) -> int:
    import numpy as np  # only float models pay for it

    if infinities_too:
        return tensor.elements - int(np.count_nonzero(np.isfinite(tensor.data)))
    return int(np.count_nonzero(np.isnan(tensor.data)))
