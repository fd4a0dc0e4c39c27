"""Fused activations."""

from tinyship_gate.operators.node import Node
from tinyship_gate.operators.refusal import Refusal

NONE, RELU, RELU_N1_TO_1, RELU6, TANH, SIGN_BIT = range(6)
CLAMPS = (NONE, RELU, RELU_N1_TO_1, RELU6)
_NAMES = dict(enumerate(["NONE", "RELU", "RELU_N1_TO_1", "RELU6", "TANH", "SIGN_BIT"]))


def check_activation(node: Node, applied: tuple[int, ...] = CLAMPS) -> None:
    """Most kernels skip an activation that they do not implement, and say nothing."""
    activation = node.options["fused_activation_function"]
    if activation in applied:
        return
    if activation not in _NAMES:
        raise Refusal(
            "option-value", f"Its fused activation is {activation}, which the schema does not define."
        )
    names = ", ".join(_NAMES[code] for code in applied)
    message = f"Its fused activation is {_NAMES[activation]}, but the kernel implements only {names}."
    raise Refusal("option-value", message, "Apply the activation as a layer of its own, and convert again.")
