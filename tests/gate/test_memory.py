import struct
from importlib.util import find_spec
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import needs
from tests.gate.builder import Graph, build, constant, op, tensor
from tests.gate.models import codes, errors, profile
from tests.gate.operators.interpreters import Interpreter
from tinyship_gate.static import check


def planned(*parts, offsets, header=None):
    words = [*(header or (1, 0, len(offsets))), *offsets]
    return build(*parts, metadata={"OfflineMemoryAllocation": struct.pack(f"<{len(words)}i", *words)})


def residual(size=8):
    """Four float tensors, of which the first is read again by the last operator."""
    a, b, c, d = (tensor([size]) for _ in range(4))
    return op("RELU", [a], [b]), op("RELU", [b], [c]), op("ADD", [c, a], [d], "Add")


@pytest.mark.parametrize(
    ("offsets", "expected"),
    [
        ([0, 32, 64, 32], set()),
        ([0, -1, -1, 32], set()),
        ([0, 32, 0, 32], {"plan-overlap"}),
        ([0, 16, 64, 96], {"plan-overlap"}),
        ([16, 0, 64, 96], {"plan-overlap"}),
        ([0, 32, 64, -2], {"plan-offset"}),
        ([0, 32, 64, 2**31 - 16], {"plan-offset"}),
        ([0, 32, 64, 2**16], set()),
        ([0, 32, 64, 2**24], {"plan-offset"}),
        ([0, 32, 64, 98], {"plan-alignment"}),
    ],
)
def test_a_plan_keeps_live_tensors_apart_aligned_and_in_the_arena(offsets, expected):
    assert codes(planned(*residual(), offsets=offsets)) == expected


@given(st.lists(st.integers(0, 7).map(lambda step: 16 * step), min_size=4, max_size=4))
def test_overlap_is_found_exactly_when_two_live_tensors_share_a_byte(offsets):
    clash = any(abs(offsets[i] - offsets[j]) < 32 for i, j in combinations(range(4), 2) if (i, j) != (1, 3))
    assert bool(errors(planned(*residual(), offsets=offsets))) == clash


@pytest.mark.parametrize(
    ("header", "offsets"),
    [((2, 0, 4), [-1] * 4), ((1, 2, 4), [-1] * 4), ((1, 0, 3), [-1] * 3), ((1, 0, 4), [-1]), ((1,), [])],
)
def test_a_plan_with_a_wrong_header_is_refused(header, offsets):
    assert codes(planned(*residual(), offsets=offsets, header=header)) == {"plan-header"}


def test_an_offset_that_only_reference_kernels_take_is_a_warning():
    report = check(planned(*residual(), offsets=[0, 32, 64, 100]))
    assert report.passed
    assert [finding.code for finding in report.findings] == ["plan-alignment"]


def test_a_reshape_may_be_in_place_and_keeps_its_input_alive():
    a, b, c = tensor([8]), tensor([2, 4]), tensor([2, 4])
    operators = op("RESHAPE", [a, constant([2, 4])], [b]), op("RELU", [b], [c])
    assert not errors(planned(*operators, offsets=[0, -1, 0, 32]))
    assert codes(planned(*operators, offsets=[0, -1, 0, 0])) == {"plan-overlap"}


def test_a_variable_is_alive_throughout():
    a, state, b, c = tensor([8]), tensor([8], variable=True), tensor([8]), tensor([8])
    operators = op("ADD", [a, state], [b], "Add"), op("RELU", [b], [c])
    assert not errors(planned(*operators, offsets=[0, 32, 64, 0]))
    assert codes(planned(*operators, offsets=[0, 32, 64, 32])) == {"plan-overlap"}


@pytest.mark.parametrize(("state_at", "expected"), [(-1, set()), (0, {"plan-overlap"}), (256, set())])
def test_a_placed_variable_is_refused_exactly_when_tflm_would_lose_it(state_at, expected):
    a, state, b, c, d = (tensor([8], variable=position == 1) for position in range(5))
    operators = op("ADD", [a, state], [b], "Add"), op("RELU", [b], [c]), op("RELU", [c], [d])
    data = planned(*operators, offsets=[-1, state_at, -1, -1, -1])
    assert codes(data) == expected
    if not find_spec("tflite_micro"):
        needs.missing("the TFLM wheel")
    with Interpreter() as tflm:
        same = np.array_equal(tflm.run(data).outputs, tflm.run(build(*operators)).outputs)
    assert same == (not expected)


def test_a_resource_takes_no_room_in_a_plan():
    handle, source, result = tensor([], "resource"), tensor([8]), tensor([8])
    operators = (
        op("VAR_HANDLE", [], [handle], "VarHandle", shared_name="state"),
        op("ASSIGN_VARIABLE", [handle, source], []),
        op("READ_VARIABLE", [handle], [result]),
    )
    assert not errors(planned(*operators, offsets=[0, 0, 32]))


def test_what_a_plan_leaves_to_tflm_must_fit_the_arena_too():
    data = planned(*residual(size=1000), offsets=[-1] * 4)
    assert codes(data, profile("models.a.arena_size = 11999")) == {"activations-too-large"}


def test_a_callers_tensors_stay_alive_through_the_call():
    branch = Graph([op("RELU", [tensor([8])], [tensor([8])])])
    call = op(
        "IF",
        [tensor([1], "bool"), tensor([8])],
        [tensor([8])],
        "If",
        then_subgraph_index=1,
        else_subgraph_index=1,
    )
    assert not errors(planned(Graph([call]), branch, offsets=[0, 32, 64, 96, 128]))
    assert codes(planned(Graph([call]), branch, offsets=[0, 32, 64, 96, 64])) == {"plan-overlap"}


def test_an_accelerator_may_keep_its_operands_inside_its_scratch():
    source, scratch, result = tensor([64], "int8"), tensor([256], "uint8"), tensor([2], "int8")
    graph = Graph([op("ethos-u", [constant(np.ones(16), "uint8"), scratch, source], [result])], [source])
    assert not errors(planned(graph, offsets=[0, -1, 0, 0]), profile('custom_operators = ["ethos-u"]'))


def test_activations_that_cannot_fit_the_arena_are_refused_without_running():
    data = build(*residual(size=1000))
    assert not errors(data, profile("models.a.arena_size = 12000"))
    assert codes(data, profile("models.a.arena_size = 11999")) == {"activations-too-large"}
    assert codes(build(*residual(size=2**28))) == {"activations-too-large"}
