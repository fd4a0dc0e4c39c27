"""Sound models that TFLM cannot run, or gets wrong. Each test shows the fault on the installed wheel.

When one fails because a new wheel has mended the kernel, the rule can be relaxed.
"""

import numpy as np
import pytest

from tests.gate.builder import constant, op, tensor
from tests.gate.operators.cases import layers, movement, stateful
from tests.gate.operators.cases.parts import activation
from tests.gate.operators.verdicts import LITERT, codes, model

WRONG_RESULTS = {
    "int32 ADD skips its activation": op(
        "ADD",
        [tensor([2], "int32"), constant([-5, 1])],
        [tensor([2], "int32")],
        "Add",
        fused_activation_function=1,
    ),
    "int8 DIV wraps small quotients": op(
        "DIV", [constant([-1, 1, 50], "int8", 0.05), constant([100], "int8", 0.05)], [activation([3], "int8")]
    ),
    "RELU6 does not rescale": op(
        "RELU6", [activation([8], "int8", 0.1)], [activation([8], "int8", 6 / 255, -128)]
    ),
    "SPACE_TO_BATCH_ND sets no pad value": op(
        "SPACE_TO_BATCH_ND",
        [activation([1, 2, 2, 1], "int8", 0.1, -5), constant([2, 2]), constant(np.ones((2, 2)))],
        [activation([4, 2, 2, 1], "int8", 0.1, -5)],
    ),
}


def same(name, shape, type="float32", *parameters):
    return op(name, [activation(shape, type), *parameters], [activation(shape, type)])


def sliced(shape, begin, end, output, **masks):
    parameters = [begin, end, [1] * len(begin)]
    return movement.move("float32", "STRIDED_SLICE", shape, parameters, [output], "StridedSlice", masks)


def without(operator, position):
    operator.inputs[position] = None
    return operator


def softmax(scores):
    return op("SOFTMAX", [scores], [activation(scores.shape, "int8", 2**-8, -128)], "Softmax", beta=1.0)


ONLY_ON_LITERT = {
    "ellipsis": sliced((2, 3, 4), [0, 1], [0, 2], (2, 3), ellipsis_mask=1, shrink_axis_mask=2),
    "new axis": sliced((2, 3), [0] * 3, [0] * 3, (2, 1, 3), new_axis_mask=2, begin_mask=5, end_mask=5),
    "slice of rank 5": sliced([2] * 5, [1] * 5, [2] * 5, [1] * 5),
    "float PRELU of rank 5": same("PRELU", [2] * 5, "float32", activation([2])),
    "eleven parts": op(
        "CONCATENATION", [activation([2]) for _ in range(11)], [activation([22])], "Concatenation"
    ),
    "int8 EXP": same("EXP", [4], "int8"),
    "int32 GATHER": movement.move("int32", "GATHER", [4], [[1]], [[1]], "Gather"),
    "int64 ARG_MAX": op(
        "ARG_MAX", [activation([4]), constant(0)], [tensor([], "int64")], "ArgMax", output_type=4
    ),
    "computed permutation": same("TRANSPOSE", [1], "float32", tensor([1], "int32")),
    "coarse comparison": op("LESS", [activation([4], "int8", 2.0)] * 2, [tensor([4], "bool")]),
    "SVDF with no bias": without(stateful.svdf("float32", "float32", "float32"), 3),
}


@pytest.mark.parametrize("name", WRONG_RESULTS)
def test_what_tflm_computes_wrongly_is_refused_for_tflm_only(tflm, litert, name):
    operator = WRONG_RESULTS[name]
    assert (codes(operator), codes(operator, LITERT)) == ({"kernel-wrong-result"}, set())
    ours, theirs = tflm.run(model(operator)), litert.run(model(operator))
    assert (ours.verdict, theirs.verdict) == ("ran", "ran")
    assert not ours.agrees(theirs)


@pytest.mark.parametrize("name", ONLY_ON_LITERT)
def test_litert_is_not_held_to_the_limits_of_tflm(tflm, litert, name):
    operator = ONLY_ON_LITERT[name]
    assert codes(operator)
    assert tflm.run(model(operator), "peaked").verdict != "ran"
    assert not codes(operator, LITERT)
    assert litert.run(model(operator), "peaked").verdict == "ran"


@pytest.mark.parametrize(
    ("operator", "code"),
    [
        (without(layers.depthwise(), 2), "operator-input-omitted"),
        (softmax(activation([1, 1000], "int8", 0.001)), "kernel-unsupported"),
        (op("DIV", [constant([-(2**31)]), constant([-1])], [tensor([1], "int32")]), "kernel-unsupported"),
    ],
    ids=["depthwise bias omitted", "softmax that is always even", "quotient that overflows"],
)
def test_what_always_crashes_tflm_is_refused(tflm, operator, code):
    assert codes(operator) == {code}
    assert tflm.run(model(operator), "peaked").verdict == "crashed"


@pytest.mark.parametrize(
    "operator",
    [
        op("BROADCAST_ARGS", [tensor([2], "int32"), constant([3, 4])], [tensor([2], "int32")]),
        op("SLICE", [activation([4, 4]), constant([0, 0]), tensor([2], "int32")], [activation([1, 1])]),
        op("SLICE", [activation([4, 4]), tensor([2], "int32"), constant([-1, -1])], [activation([1, 1])]),
    ],
    ids=["fed shapes", "fed size", "the rest from a fed begin"],
)
def test_a_shape_that_depends_on_the_input_is_refused_for_tflm_only(operator):
    assert (codes(operator), codes(operator, LITERT)) == ({"parameter-not-constant"}, set())


def after_shape(shape, follower):
    size = tensor([len(shape)], "int32")
    return [op("SHAPE", [activation(shape)], [size], "Shape", out_type=2), follower(size)]


def test_a_size_that_comes_from_a_shape_passes(tflm):
    case = after_shape(
        [2], lambda size: op("SLICE", [activation([4]), constant([1]), size], [activation([2])])
    )
    assert not codes(case)
    assert tflm.run(model(case)).verdict == "ran"


def test_measured_shapes_that_cannot_be_broadcast_are_refused(tflm):
    case = after_shape([2], lambda size: op("BROADCAST_ARGS", [size, constant([3])], [tensor([1], "int32")]))
    assert codes(case) == {"operator-input-shape"}
    assert tflm.run(model(case)).verdict == "crashed"


@pytest.mark.parametrize(
    "operator",
    [
        op("GATHER", [activation([4]), tensor([1], "int32")], [activation([1])], "Gather"),
        op("SLICE", [activation([4]), tensor([1], "int32"), constant([2])], [activation([2])]),
        same("DIV", [4], "int32", tensor([4], "int32")),
        softmax(activation([1, 1000], "int8", 0.1)),
    ],
    ids=lambda operator: operator.name,
)
def test_what_fails_only_on_some_inputs_passes_with_a_warning(tflm, operator):
    assert (codes(operator), codes(operator, severity="warning")) == (set(), {"unchecked-operand"})
    assert tflm.run(model(operator)).verdict == "ran"


def batched(operator):
    for activations in (operator.inputs[0], operator.outputs[0]):
        activations.signature = [-1, *activations.shape[1:]]
    return operator


def test_litert_works_out_a_dynamic_batch_that_tflm_would_take_as_stored(litert):
    rows = batched(op("RESHAPE", [activation([1, 10, 8]), constant([-1, 8])], [activation([1, 8])]))
    assert (codes(rows), codes(rows, LITERT)) == ({"operator-output-shape"}, set())
    assert litert.run(model(rows)).outputs[0].shape == (10, 8)


def test_what_neither_runtime_can_run_is_refused_for_litert_too():
    misfit, unscaled = batched(layers.convolution(filter_shape=(4, 3, 2, 4))), layers.dense()
    unscaled.outputs[0].scale = None
    assert codes(misfit, LITERT) == {"operator-input-shape"}
    assert codes(unscaled, LITERT) == {"operator-quantization"}


def test_a_bias_that_contradicts_its_layer_is_refused_for_litert_too():
    rescaled, narrow = layers.dense(), layers.dense()
    rescaled.inputs[2].scale = (10 * np.array(rescaled.inputs[2].scale)).tolist()
    narrow.inputs[2].type, narrow.inputs[2].data = "int8", narrow.inputs[2].data.astype("int8")
    assert (codes(rescaled, LITERT), codes(narrow, LITERT)) == ({"operator-quantization"}, {"operator-types"})


def test_a_dynamic_batch_excuses_no_other_dimension_on_litert():
    wider = batched(op("RELU", [activation([1, 8])], [activation([1, 9])]))
    assert codes(wider, LITERT) == {"operator-output-shape"}


@pytest.mark.parametrize(
    "operator",
    [
        op("RELU", [activation([4])], [tensor([4], "bool")]),
        op("ADD", [activation([4]), tensor([4], "int32")], [activation([4])], "Add"),
        op("LESS", [activation([4]), activation([4])], [activation([4])]),
        op("GATHER", [activation([4]), activation([1])], [activation([1])], "Gather"),
    ],
    ids=lambda operator: operator.name,
)
def test_types_that_contradict_each_other_are_refused_for_litert_too(operator):
    assert codes(operator, LITERT) == {"operator-types"}
