"""What each operator's kernel requires of a model: one rule for each, in a file for its family.

The rules follow TFLM's kernel sources. They cover what a kernel checks, what it trusts without checking,
and what it accepts and then computes wrongly.
"""

from tinyship_gate.operators.checks import RULES, check_operators
from tinyship_gate.operators.cost import multiply_accumulates
from tinyship_gate.operators.kernel_limits import KERNEL_LIMITS
from tinyship_gate.operators.refusal import CODES

__all__ = ["CODES", "KERNEL_LIMITS", "RULES", "check_operators", "multiply_accumulates"]
