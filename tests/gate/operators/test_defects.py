"""The defects that are particular to one operator. Each is one change to a valid case."""

import math
from copy import deepcopy

import numpy as np
import pytest

from tests.gate.builder import Graph, constant, op, tensor
from tests.gate.operators.cases import custom, stateful, subject, valid_cases
from tests.gate.operators.cases.parts import activation
from tests.gate.operators.verdicts import codes

CASES = valid_cases()
OPTION, VALUE, SHAPE = "option-value", "parameter-value", "operator-input-shape"
SCALES, UNSUPPORTED = "operator-quantization", "kernel-unsupported"
LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"


def case(name):
    graphs = deepcopy(CASES[name])
    return graphs, subject(graphs)


@pytest.mark.parametrize(
    ("name", "option", "value"),
    [
        ("ADD-1", "fused_activation_function", 4),
        ("ARG_MAX-1", "output_type", 4),
        ("AVERAGE_POOL_2D-1", "filter_width", 0),
        ("CONCATENATION-1", "axis", 3),
        ("CONCATENATION-1", "fused_activation_function", 1),
        ("CONV_2D-2", "dilation_w_factor", 0),
        ("CONV_2D-2", "fused_activation_function", 9),
        ("CONV_2D-2", "padding", 2),
        ("CONV_2D-2", "quantized_bias_type", 100),
        ("CONV_2D-2", "stride_h", 2**16 + 1),
        ("DEPTH_TO_SPACE-1", "block_size", 0),
        ("DEPTHWISE_CONV_2D-2", "depth_multiplier", 1),
        ("FULLY_CONNECTED-2", "weights_format", 1),
        ("GATHER-1", "axis", -4),
        ("GATHER-1", "batch_dims", 3),
        ("LEAKY_RELU-1", "alpha", math.nan),
        ("MIRROR_PAD-1", "mode", 2),
        ("PACK-1", "values_count", 2),
        ("RESIZE_BILINEAR-1", "align_corners", True),
        ("SHAPE-1", "out_type", 4),
        ("SOFTMAX-1", "beta", 0.0),
        ("SPLIT-1", "num_splits", 3),
        ("SQUEEZE-1", "squeeze_dims", [1]),
        ("SVDF-1", "rank", 3),
        ("TRANSPOSE_CONV-1", "stride_w", 0),
        (f"{LSTM}-1", "cell_clip", -1.0),
        (f"{LSTM}-1", "fused_activation_function", 1),
        ("UNPACK-1", "num", 4),
        ("SignalEnergy-1", "end_index", 5),
        ("SignalFramer-1", "frame_step", 0),
        ("SignalRfft-1", "T", 7),
        ("SignalRfft-1", "fft_length", 14),
        ("SignalStacker-1", "stacker_step", 4),
        ("SignalWindow-1", "shift", 32),
        ("TFLite_Detection_PostProcess-1", "nms_iou_threshold", 0.0),
    ],
)
def test_an_impossible_option_is_refused(name, option, value):
    graphs, operator = case(name)
    (operator.custom or operator.options)[option] = value
    assert codes(graphs) == {OPTION}


@pytest.mark.parametrize(
    ("name", "position", "values", "code"),
    [
        ("ARG_MIN-1", 1, 3, VALUE),
        ("BATCH_TO_SPACE_ND-1", 1, [0, 2], VALUE),
        ("BATCH_TO_SPACE_ND-1", 1, [3, 2], SHAPE),
        ("BROADCAST_ARGS-1", 0, [3, 3], SHAPE),
        ("CUMSUM-1", 1, -4, VALUE),
        ("DIV-2", 1, [1, 0, 1, 1], VALUE),
        ("EMBEDDING_LOOKUP-1", 0, [5, 0], VALUE),
        ("EXPAND_DIMS-1", 1, 4, VALUE),
        ("GATHER-1", 1, [[3, 0]], VALUE),
        ("GATHER_ND-1", 1, [[1, 2], [0, -1], [0, 0]], VALUE),
        ("MEAN-1", 1, [0, 3], VALUE),
        ("PAD-1", 1, [[0, 0], [4, -1], [0, 1]], VALUE),
        ("MIRROR_PAD-1", 1, [[0, 0], [3, 0], [0, 1]], VALUE),
        ("RESHAPE-1", 1, [4, 6], "operator-output-shape"),
        ("RESIZE_NEAREST_NEIGHBOR-1", 1, [7, 8], "operator-output-shape"),
        ("REVERSE_V2-1", 1, [1, -2], VALUE),
        ("REVERSE_V2-1", 1, [0, 2], UNSUPPORTED),
        ("SLICE-1", 1, [0, 1, 3], SHAPE),
        ("SLICE-1", 2, [1, -2, 2], VALUE),
        ("SPLIT_V-1", 1, [1, 2], SHAPE),
        ("STRIDED_SLICE-1", 3, [1, 0, 2], VALUE),
        ("STRIDED_SLICE-2", 1, [1, 3, 0], VALUE),
        ("TRANSPOSE-1", 1, [2, 0, 0], VALUE),
        ("TRANSPOSE_CONV-1", 0, [1, 5, 6, 4], "operator-output-shape"),
        ("BasicClassifier-1", 1, [5, 0], VALUE),
        ("SignalFilterBank-1", 5, [1, 1, 3], VALUE),
        ("TFLite_Detection_PostProcess-1", 2, np.zeros((6, 4)), VALUE),
    ],
)
def test_an_impossible_constant_is_refused(name, position, values, code):
    graphs, operator = case(name)
    parameter = operator.inputs[position]
    parameter.data = np.asarray(values, parameter.type)
    assert codes(graphs) == {code}


@pytest.mark.parametrize(
    "name", ["BROADCAST_TO", "EXPAND_DIMS", "MEAN", "PAD", "RESIZE_BILINEAR", "STRIDED_SLICE", "TRANSPOSE"]
)
def test_a_parameter_that_decides_the_shape_must_be_constant(name):
    graphs, operator = case(f"{name}-1")
    operator.inputs[1].data = None
    assert codes(graphs) == {"parameter-not-constant"}


@pytest.mark.parametrize(
    ("name", "position", "shape"),
    [
        ("ADD-1", 1, [3, 2]),
        ("ADD_N-1", 1, [2, 3, 1]),
        ("BATCH_MATMUL-1", 1, [3, 5, 5]),
        ("CONCATENATION-1", 1, [2, 1, 3]),
        ("CONV_2D-1", 0, [5, 7, 6]),
        ("CONV_2D-1", 1, [4, 3, 2, 4]),
        ("CONV_2D-1", 2, [3]),
        ("DEPTHWISE_CONV_2D-1", 1, [2, 3, 2, 4]),
        ("DYNAMIC_UPDATE_SLICE-1", 1, [1, 4, 2]),
        ("FULLY_CONNECTED-1", 1, [5, 5]),
        ("MAX_POOL_2D-1", 0, [1, 1, 7, 2]),
        ("PACK-1", 2, [4, 2]),
        ("PADV2-1", 2, [2]),
        ("PRELU-1", 1, [3]),
        ("SPACE_TO_DEPTH-1", 0, [1, 5, 6, 4]),
        ("SVDF-1", 4, [2, 19]),
        ("TRANSPOSE_CONV-1", 1, [4, 3, 3, 3]),
        (f"{LSTM}-1", 6, [5, 4]),
        (f"{LSTM}-1", 19, [1, 5]),
        ("SignalPCAN-1", 2, [124]),
        ("SignalWindow-1", 1, [3]),
    ],
)
def test_an_input_that_does_not_fit_the_others_is_refused(name, position, shape):
    graphs, operator = case(name)
    operand = operator.inputs[position]
    operand.shape, operand.data = shape, None if operand.data is None else np.resize(operand.data, shape)
    assert codes(graphs) == {SHAPE}


@pytest.mark.parametrize(
    ("name", "position", "changes"),
    [
        ("ADD-2", -1, {"scale": 1e-9}),
        ("ADD-3", 0, {"zero_point": 1}),
        ("ADD-4", 0, {"scale": 0.5}),
        ("CONCATENATION-2", 1, {"scale": 0.0500001}),
        ("CONV_2D-2", 1, {"zero_point": 1}),
        ("CONV_2D-2", 1, {"scale": [0.01] * 3, "axis": 1}),
        ("CONV_2D-2", 2, {"scale": [0.5] * 4}),
        ("CONV_2D-2", 2, {"zero_point": 1}),
        ("CONV_2D-4", -1, {"scale": 1e-9}),
        ("FULLY_CONNECTED-2", 2, {"scale": 0.002}),
        ("HARD_SWISH-2", -1, {"scale": 1e-4}),
        ("LESS-2", 0, {"scale": 1.5}),
        ("LOG_SOFTMAX-2", -1, {"zero_point": 0}),
        ("LOGISTIC-2", -1, {"scale": 2**-7}),
        ("MAX_POOL_2D-2", -1, {"zero_point": 3}),
        ("PRELU-2", 1, {"scale": [0.1] * 4}),
        ("REDUCE_MAX-2", -1, {"scale": 0.1}),
        ("RESHAPE-3", -1, {"scale": 0.1}),
        ("SOFTMAX-2", 0, {"scale": 1e-9}),
        ("SOFTMAX-2", -1, {"zero_point": 0}),
        ("SVDF-2", 3, {"scale": 0.002}),
        ("TANH-2", -1, {"zero_point": -128}),
        (f"{LSTM}-2", 19, {"scale": 0.0003}),
    ],
)
def test_quantization_that_the_kernel_cannot_honour_is_refused(name, position, changes):
    graphs, operator = case(name)
    vars((operator.inputs + operator.outputs)[position]).update(changes)
    assert codes(graphs) == {SCALES}


@pytest.mark.parametrize("name", ["CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV"])
def test_quantized_weights_under_float_activations_are_named_as_hybrid(name):
    graphs, operator = case(f"{name}-1")
    operator.inputs[1] = constant(operator.inputs[1].data * 8, "int8", 0.125)
    assert codes(graphs) == {"hybrid-model"}


@pytest.mark.parametrize(("name", "position"), [("SVDF", 4), (LSTM, 18), (LSTM, 19)])
def test_state_must_be_a_variable(name, position):
    graphs, operator = case(f"{name}-1")
    operator.inputs[position].variable = False
    assert codes(graphs) == {"state-not-variable"}


def test_an_lstm_with_peepholes_is_refused():
    operator = stateful.lstm()
    operator.inputs[9:12] = [constant(np.ones(5), "float32")] * 3
    assert UNSUPPORTED in codes(operator)


def test_independent_faults_of_two_operators_are_both_reported():
    wrong_shape = op("NEG", [activation([2])], [activation([3])])
    wrong_type = op("EXP", [activation([2], "int8")], [activation([2], "int8")])
    assert codes([wrong_shape, wrong_type]) == {"operator-output-shape", "operator-types"}


def test_a_branch_must_give_what_its_caller_expects():
    graphs = stateful.branch()
    graphs[2] = Graph([op("TRANSPOSE", [activation((2, 3)), constant([1, 0])], [activation((3, 2))])])
    assert codes(graphs) == {"subgraph-signature"}


@pytest.mark.parametrize("verdict", [constant(True, "bool"), constant(0), constant([False] * 2, "bool")])
def test_a_loop_needs_one_bool_that_can_end_it(verdict):
    graphs = stateful.loop()
    graphs[1].outputs = [verdict]
    assert codes(graphs) == {"subgraph-signature"}


def test_a_variable_that_is_never_assigned_is_refused():
    _, handle, read, *_ = stateful.accumulator()
    assert codes([handle, read]) == {"resource-variable"}


def test_a_variable_that_is_assigned_at_two_sizes_is_refused():
    call, handle, read, _, _, initializer = stateful.accumulator()
    larger = op("ASSIGN_VARIABLE", [*handle.outputs, activation((2, 4))], [])
    assert codes([Graph([call, handle, read, larger]), initializer]) == {"resource-variable"}


def test_a_variable_is_followed_through_a_loop():
    def looping(shape):
        call, handle, *_, initializer = stateful.accumulator()
        main, condition, body = stateful.loop(lambda: tensor([], "resource"))
        main.ops[0].inputs[1] = handle.outputs[0]
        main.ops[:0], call.options["init_subgraph_index"] = [call, handle], 3
        body.ops.append(op("READ_VARIABLE", body.inputs[1:], [activation(shape)]))
        return [main, condition, body, initializer]

    assert (codes(looping((2, 3))), codes(looping((2, 2)))) == (set(), {"resource-variable"})


@pytest.mark.parametrize(
    "operator",
    [
        custom.decode(0, [0xF2, 3], np.float32([1, 2, 3]), [0b11000000, 0], activation((2, 3))),
        custom.decode(0, [0xF2, 4], np.float32([1, 2, 3]), [0, 0], activation((2, 3))),
        custom.decode(1, [0], np.uint16([0x8805, 0x8807]), [0], tensor([3, 3], "int8")),
        custom.decode(1, [0], np.uint16([0x0005, 0x8807]), [0, 0, 0, 0], tensor([2, 3], "int8")),
        custom.decode(2, [], np.int16([4, 5]), [0b10100100], tensor([2, 3], "int16")),
        custom.decode(3, [], np.int16([4, 5, 6]), [0b10100100], tensor([2, 3], "int16")),
    ],
    ids=["index", "short-table", "short-stream", "wild-jump", "few-values", "method"],
)
def test_compressed_data_that_leads_outside_its_table_is_refused(operator):
    assert codes(operator) == {VALUE}


def test_a_constant_of_a_packed_type_is_refused_for_its_type_in_every_position():
    for name in CASES.keys() - {"TFLM_DECODE-1", "TFLM_DECODE-2", "TFLM_DECODE-3"}:
        for position, operand in enumerate(subject(CASES[name]).inputs):
            if operand and operand.data is not None and operand.type not in ("int4", "int8"):
                graphs, operator = case(name)
                operator.inputs[position] = constant(np.ones(operand.shape), "int4")
                found = codes(graphs)
                assert found & {"operator-types", "hybrid-model"}, (name, position, found)
