"""The defects that any operator can have, each tried on every valid case that can show it."""

import pytest

from tests.gate.builder import constant
from tests.gate.operators.cases import subject, valid_cases
from tests.gate.operators.verdicts import codes
from tinyship_gate.operators import RULES

VARIADIC = ("ADD_N", "CONCATENATION", "IF", "PACK", "WHILE", "TFLM_DECODE")
# These size their work by the stored output, whatever it is.
FREE_OUTPUT = ("TFLite_Detection_PostProcess", "TFLM_DECODE")
SHAPES = {"operator-input-shape", "operator-output-shape", "subgraph-signature", "resource-variable"}
DEFECTS = {}


def defect(applies, *expected):
    """Registers a change to an operator, the operators that it suits, and the codes that may refuse it."""

    def register(change):
        DEFECTS[change.__name__] = applies, change, set(expected)

    return register


@defect(lambda op: op.inputs, "operator-arity", "subgraph-signature")
def no_inputs(op):
    op.inputs.clear()


@defect(lambda op: op.name not in VARIADIC, "operator-arity")
def too_many_inputs(op):
    op.inputs += [constant([0])] * 3


@defect(lambda op: op.outputs, "operator-arity", "subgraph-signature")
def no_outputs(op):
    op.outputs.clear()


@defect(lambda op: op.inputs, "operator-input-omitted")
def first_input_omitted(op):
    op.inputs[0] = None


@defect(lambda op: op.outputs and op.name not in FREE_OUTPUT, *SHAPES)
def output_too_large(op):
    *outer, last = op.outputs[0].shape or [1]
    op.outputs[0].shape = [*outer, last + 1]


@defect(lambda op: op.outputs and op.outputs[0].shape[-1:] > [1] and op.name != "TFLM_DECODE", *SHAPES)
def output_too_small(op):
    op.outputs[0].shape[-1] -= 1


@defect(lambda op: op.outputs, "operator-types", "subgraph-signature", "resource-variable")
def output_of_another_type(op):
    op.outputs[0].type = "float64"


@defect(
    lambda op: op.inputs and op.name not in ("SHAPE", "TFLM_DECODE"), "operator-types", "subgraph-signature"
)
def input_of_another_type(op):
    source = op.inputs[0]
    source.type, source.data = "float64", None if source.data is None else source.data.astype("float64")


@defect(lambda op: True, "operator-options")
def options_of_another_operator(op):
    op.table, op.options = "Gelu", {}


@defect(lambda op: RULES[op.name].options[-1:] not in ("", "?"), "operator-options")
def options_missing(op):
    op.table = None


@defect(lambda op: op.custom, "custom-options")
def custom_options_cut_short(op):
    op.custom = b"\x24\x01"


@defect(
    lambda op: op.outputs and op.outputs[0].scale and op.outputs[0].type != "float32", "operator-quantization"
)
def output_not_quantized(op):
    op.outputs[0].scale = None


@pytest.mark.parametrize("name", DEFECTS)
def test_a_broken_variant_of_every_operator_is_refused(name):
    applies, change, expected = DEFECTS[name]
    found = {}
    for case, graphs in valid_cases().items():
        operator = subject(graphs)
        for tensor in operator.outputs:
            tensor.shape = list(tensor.shape)
        if applies(operator):
            change(operator)
            found[case] = codes(graphs)
    assert len(found) > 15
    assert {case: codes for case, codes in found.items() if not codes & expected} == {}
