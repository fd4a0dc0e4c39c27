"""Runs each operator through its rule."""

from collections.abc import Callable

from tinyship_gate.findings import Finding
from tinyship_gate.model import Model
from tinyship_gate.operators import (
    activations,
    arithmetic,
    control_flow,
    convolution,
    decoding,
    dense,
    detection,
    indexing,
    joining,
    layout,
    litert,
    recurrent,
    reduction,
    signal,
    spatial,
    variables,
)
from tinyship_gate.operators.kernel_limits import check_kernel_limits
from tinyship_gate.operators.node import Node
from tinyship_gate.operators.operands import (
    check_arity,
    check_options_table,
    check_sizes,
    has_tflm_types,
    wrong_types,
)
from tinyship_gate.operators.origins import Origins
from tinyship_gate.operators.refusal import Refusal, Undecidable
from tinyship_gate.operators.rule import Rule
from tinyship_gate.profile import Profile

RULES: dict[str, Rule] = {
    **activations.RULES,
    **arithmetic.RULES,
    **control_flow.RULES,
    **convolution.RULES,
    **decoding.RULES,
    **dense.RULES,
    **detection.RULES,
    **indexing.RULES,
    **joining.RULES,
    **layout.RULES,
    **recurrent.RULES,
    **reduction.RULES,
    **signal.RULES,
    **spatial.RULES,
    **variables.RULES,
}


def check_operators(model: Model, profile: Profile) -> list[Finding]:
    """Every independent fault of every operator that has a rule."""
    tflm = profile.runtime == "tflm"
    findings: list[Finding] = []
    sound, origins = True, Origins(model)
    for operator in model.operators:
        rule = RULES.get(operator.name)
        # A custom operator's rule describes TFLM's kernel, and LiteRT's of the same name is another.
        if rule is None or rule.custom != operator.custom or (rule.custom and not tflm):
            continue
        node = Node(model, origins, operator, rule, tflm)
        refusals = _refusals(node)
        if refusals:
            sound = False
        elif profile.kernel_limits:
            refusals = check_kernel_limits(operator, profile.kernel_limits)
        if refusals or node.warnings:
            findings += [refusal.at(operator.where) for refusal in refusals] + node.warnings
    if sound and tflm:
        findings += variables.check_variables(model)
    return findings


def _refusals(node: Node) -> list[Refusal]:
    refusals = _attempt(check_arity, node) + _attempt(check_options_table, node)
    if refusals:
        return refusals
    typed = has_tflm_types(node)
    if node.tflm:
        refusals = _attempt(check_sizes, node) or _attempt(node.rule.shape, node)
        if not typed:
            refusals.insert(0, wrong_types(node))
    else:
        refusals = [] if typed else _attempt(litert.check_types, node)
        refusals = refusals or _attempt(node.rule.shape, node)
    if typed and not refusals and node.rule.scales:
        return _attempt(node.rule.scales, node)
    if refusals and not node.tflm and litert.is_settled_at_load(node, refusals[0].code):
        return []
    return refusals


def _attempt(check: Callable[[Node], None], node: Node) -> list[Refusal]:
    try:
        check(node)
    except Refusal as refusal:
        return [refusal.with_traceback(None)]
    except Undecidable:
        pass
    return []
