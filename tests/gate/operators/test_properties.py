"""A short, seeded form of the fuzzer, and properties of the trickier rules."""

from collections import Counter
from contextlib import suppress
from random import Random

import numpy as np
import pytest
from flatbuffers import flexbuffers
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.gate.builder import constant, op
from tests.gate.operators.cases import movement, valid_cases
from tests.gate.operators.cases.parts import activation
from tests.gate.operators.interpreters import fits
from tests.gate.operators.mutations import mutate
from tests.gate.operators.verdicts import LITERT, codes, model
from tinyship_gate.operators.options_map import parse_options
from tinyship_gate.operators.refusal import Refusal
from tinyship_gate.reader import read
from tinyship_gate.static import check

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=100)
options_maps = st.dictionaries(
    st.text("abcT_", min_size=1), st.integers(-(2**63), 2**63 - 1) | st.floats(allow_nan=False, width=32)
)


@pytest.mark.parametrize("seed", range(4))
def test_no_mutant_breaks_the_gate_or_passes_it_and_crashes_tflm(tflm, seed):
    random, verdicts = Random(seed), Counter()
    for name, graphs in valid_cases().items():
        data = mutate(model(graphs), random)
        report = check(data)
        found = report.findings + check(data, LITERT).findings
        assert "gate-failed" not in {finding.code for finding in found}, name
        verdict = tflm.judge(data, report).verdict if report.passed and fits(read(data)) else "not run"
        assert verdict != "crashed", name
        verdicts[verdict] += 1
    assert min(verdicts["ran"], verdicts["not run"]) > 50


@seeded
@given(st.lists(st.tuples(st.integers(1, 5), st.slices(5)), min_size=1, max_size=4))
def test_a_strided_slice_passes_with_the_shape_that_numpy_gives(tflm, dimensions):
    shape, slices = zip(*dimensions, strict=True)
    source = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    assume((expected := source[slices]).size)
    parameters = [
        [s.start or 0 for s in slices],
        [s.stop or 0 for s in slices],
        [s.step or 1 for s in slices],
    ]
    masks = {
        "begin_mask": sum((s.start is None) << i for i, s in enumerate(slices)),
        "end_mask": sum((s.stop is None) << i for i, s in enumerate(slices)),
    }
    operator = movement.move(
        "float32", "STRIDED_SLICE", shape, parameters, [expected.shape], "StridedSlice", masks
    )
    operator.inputs[0].data = source
    assert not codes(operator)
    assert np.array_equal(*tflm.run(model(operator)).outputs, expected)


@seeded
@given(st.lists(st.floats(2**-9, 0.5), min_size=3, max_size=3), st.integers(-128, 127), st.integers(1, 127))
def test_an_int8_division_that_passes_is_right_for_all_its_operands(tflm, scales, least, most):
    dividends, divisors = np.arange(least, 128)[:, None], np.arange(1, most + 1)
    inputs = [constant(dividends, "int8", scales[0]), constant(divisors, "int8", scales[1])]
    operator = op("DIV", inputs, [activation([len(dividends), most], "int8", scales[2])])
    assume(not codes(operator))
    expected = np.clip(dividends / divisors * scales[0] / scales[1] / scales[2], -128, 127)
    assert np.abs(tflm.run(model(operator)).outputs[0] - expected).max() <= 1


@seeded
@given(options_maps)
def test_custom_options_are_read_as_the_library_wrote_them(options):
    assert parse_options(bytes(flexbuffers.Dumps(options))) == options


@seeded
@given(options_maps, st.integers(0), st.binary(max_size=2))
def test_damaged_custom_options_are_refused_or_read_as_the_library_reads_them(options, position, damage):
    data = flexbuffers.Dumps(options)
    position %= len(data)
    data[position : position + 1] = damage
    with suppress(Refusal):
        assert len(parse_options(bytes(data))) == len(flexbuffers.GetRoot(data).AsMap)
