import pytest

from tests.gate.operators.cases import subject, valid_cases
from tests.gate.operators.verdicts import LITERT, codes, model
from tinyship_gate.operators import RULES

CASES = valid_cases()
BUILTIN = [name for name, graphs in CASES.items() if not RULES[subject(graphs).name].custom]
# By name and the types of the inputs: what LiteRT lacks, or computes in another way.
NOT_COMPARABLE = {
    "ADD_N int8 int8 int8",
    "CONV_2D int8 int8",
    "CUMSUM int8 int32",
    "RSQRT int16",
    "SQUARED_DIFFERENCE int16 int16",
    "SVDF int8 int8 int8 int32 int8",
}


def comparable(operator):
    if operator.name == "UNIDIRECTIONAL_SEQUENCE_LSTM":
        return operator.inputs[0].type == "float32"
    return " ".join([operator.name, *(tensor.type for tensor in operator.inputs)]) not in NOT_COMPARABLE


@pytest.mark.parametrize("name", CASES)
def test_a_valid_model_passes_and_runs_on_tflm(tflm, name):
    assert not codes(CASES[name])
    outcome = tflm.run(model(CASES[name]))
    assert outcome.verdict == "ran", outcome.log


@pytest.mark.parametrize("name", [name for name in BUILTIN if comparable(subject(CASES[name]))])
def test_a_valid_model_passes_for_litert_and_gives_the_same_outputs_there(tflm, litert, name):
    assert not codes(CASES[name], LITERT)
    inputs = "positive" if name.startswith("RSQRT") else "signed"
    ours, theirs = (interpreter.run(model(CASES[name]), inputs) for interpreter in (tflm, litert))
    assert (ours.verdict, theirs.verdict) == ("ran", "ran"), ours.log + theirs.log
    assert ours.agrees(theirs)
