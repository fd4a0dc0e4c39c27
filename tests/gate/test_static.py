import hashlib
import math

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.gate.builder import Graph, add_buffer, assemble, build, constant, op, serialize, tensor
from tests.gate.models import codes, edited, errors, network, profile
from tinyship_gate import static
from tinyship_gate.limits import MAX_CALL_DEPTH, MAX_FINDINGS_PER_CODE, MAX_INTERFACE_TENSORS
from tinyship_gate.reader import Malformed, read
from tinyship_gate.report import Report
from tinyship_gate.static import check

LITERT = profile('runtime = "litert"')
PER_CHANNEL = {"tensors.1.quantization.scale": [0.01] * 4, "tensors.2.quantization.scale": [0.001] * 4}
BLOCKWISE = {
    "tensors.1.quantization.detailsType": schema.QuantizationDetails.BlockwiseQuantization,
    "tensors.1.quantization.details": schema.BlockwiseQuantizationT(),
}
CUSTOM = {
    "tensors.1.quantization.detailsType": schema.QuantizationDetails.CustomQuantization,
    "tensors.1.quantization.details": schema.CustomQuantizationT(),
}
FAULTS = [
    ("schema-version", {"version": 2}),
    ("structure-missing", {"subgraphs": []}),
    ("structure-missing", {"buffers": None}),
    ("structure-missing", {"tensors": None}),
    ("structure-missing", {"inputs": None}),
    ("structure-union", {"operators.0.customOptions": [1]}),
    ("index-out-of-range", {"tensors.1.buffer": 5}),
    ("index-out-of-range", {"inputs": [-1]}),
    ("index-out-of-range", {"outputs": [7]}),
    ("index-out-of-range", {"operators.0.inputs": [0, 1, -2]}),
    ("index-out-of-range", {"operators.0.outputs": [-1]}),
    ("index-out-of-range", {"operators.0.intermediates": [7]}),
    ("index-out-of-range", {"operators.0.opcodeIndex": 1}),
    ("index-out-of-range", {"metadataBuffer": [5]}),
    ("index-out-of-range", {"metadata": [schema.MetadataT(buffer=5)]}),
    ("index-out-of-range", {"signatureDefs": [schema.SignatureDefT(subgraphIndex=1)]}),
    (
        "index-out-of-range",
        {"signatureDefs": [schema.SignatureDefT(inputs=[schema.TensorMapT(tensorIndex=7)])]},
    ),
    ("operator-unknown", {"operatorCodes.0.builtinCode": 5000}),
    ("operator-unknown", {"operatorCodes.0.deprecatedBuiltinCode": 127}),
    ("operator-unknown", {"operatorCodes.0.builtinCode": schema.BuiltinOperator.CUSTOM}),
    ("operator-version", {"operatorCodes.0.version": 0}),
    ("data-outside-model", {"buffers.1.offset": 4096, "buffers.1.size": 32, "buffers.1.data": None}),
    ("data-outside-model", {"tensors.1.externalBuffer": 1, "tensors.1.buffer": 0}),
    ("data-outside-model", {"operators.0.largeCustomOptionsOffset": 4096}),
    ("data-outside-model", {"externalBuffers": [schema.ExternalBufferT(id=1, length=4)]}),
    ("buffer-sentinel", {"buffers.0.data": [1] * 8}),
    ("tensor-sparse", {"tensors.1.sparsity": schema.SparsityParametersT()}),
    ("tensor-compressed", {"metadata": [schema.MetadataT(name="COMPRESSION_METADATA")]}),
    ("tensor-type", {"tensors.3.type": 100}),
    ("tensor-type", {"tensors.3.type": schema.TensorType.STRING}),
    ("tensor-shape", {"tensors.3.shape": [-1, -4]}),
    ("tensor-shape", {"operators.0.intermediates": [3]}),
    ("tensor-overflow", {"tensors.3.shape": [2**16, 2**15]}),
    ("tensor-overflow", {"tensors.3.shape": [2**30, 2**30, 0]}),
    ("tensor-size", {"buffers.1.data": [1] * 31}),
    ("tensor-size", {"buffers.1.data": [1] * 33}),
    ("tensor-variable", {"tensors.1.isVariable": True}),
    ("tensor-dynamic", {"tensors.0.shape": [1, 1, 8], "tensors.0.shapeSignature": [-1, -1, 8]}),
    ("limit-exceeded", {"tensors.3.shape": [1] * 8 + [4]}),
    *(("quantization-scale", {"tensors.3.quantization.scale": [s]}) for s in (0, -1, math.nan, math.inf)),
    ("quantization-scale", PER_CHANNEL | {"tensors.1.quantization.scale": [0.01, 0, 0.01, 0.01]}),
    ("quantization-scale", PER_CHANNEL | {"tensors.1.quantization.scale": [0.01, math.nan, 0.01, 0.01]}),
    ("quantization-zero-point", {"tensors.3.quantization.zeroPoint": [-129]}),
    ("quantization-zero-point", {"tensors.2.quantization.zeroPoint": [2**32]}),
    ("quantization-zero-point", {"tensors.3.quantization.zeroPoint": None}),
    ("quantization-zero-point", PER_CHANNEL | {"tensors.1.quantization.zeroPoint": [0, 0]}),
    ("quantization-channels", {"tensors.1.quantization.scale": [0.01] * 3}),
    ("quantization-channels", PER_CHANNEL | {"tensors.1.quantization.quantizedDimension": 2}),
    (
        "quantization-channels",
        {"tensors.6.quantization.scale": [1, 2], "tensors.6.quantization.quantizedDimension": 1},
    ),
    ("quantization-kind", BLOCKWISE),
    ("quantization-kind", CUSTOM),
    ("topology-writes-constant", {"inputs": [0, 1]}),
    ("topology-two-writers", {"inputs": [0, 3]}),
    ("topology-two-writers", {"inputs": [0, 0]}),
    ("topology-no-producer", {"inputs": []}),
    ("topology-no-producer", {"tensors.1.buffer": 0}),
    ("topology-no-output", {"outputs": []}),
    ("topology-no-output", {"outputs": [1]}),
    ("topology-no-output", {"outputs": [0]}),
]
ODDITIES = {
    "a dynamic batch": {"tensors.0.shapeSignature": [-1, 8]},
    "a dynamic dimension that was since fixed": {"tensors.0.shapeSignature": [-1, -1]},
    "an activation on an empty buffer": {
        "buffers.2.data": [],
        "operators.0.inputs": [0, 1, -1],
        "tensors.3.buffer": 2,
    },
    "one zero point for all channels": PER_CHANNEL,
    "a bias with its filter's axis": PER_CHANNEL | {"tensors.2.quantization.quantizedDimension": 3},
    "a dead channel with no scale": {
        "buffers.1.data": [0] * 8 + [1] * 24,
        "buffers.2.data": [0] * 16,
        "tensors.1.quantization.scale": [0, 0.01, 0.01, 0.01],
        "tensors.2.quantization.scale": [0, 0.001, 0.001, 0.001],
    },
    "the code only in the deprecated field": {"operatorCodes.0.builtinCode": 0},
    "an output given twice, beside a constant and an input": {"outputs": [6, 6, 2, 0]},
    "a name that is not UTF-8": {"tensors.0.name": b"\xff\xfe"},
}


@pytest.mark.parametrize(("code", "changes"), FAULTS)
def test_one_fault_gives_its_own_code_and_no_echo(code, changes):
    assert codes(edited(network(), changes)) == {code}


@pytest.mark.parametrize("oddity", ODDITIES)
def test_an_odd_but_sound_model_passes(oddity):
    assert check(edited(network(), ODDITIES[oddity])).findings == []


def test_unused_operator_codes_need_no_kernel():
    model = network()
    model.operatorCodes += [schema.OperatorCodeT(builtinCode=code, version=99) for code in (150, 5000)]
    assert not errors(serialize(model))


def test_the_report_describes_the_model_and_survives_json():
    data = serialize(network())
    report = check(data, model="wakeword")
    assert (report.sha256, report.size) == (hashlib.sha256(data).hexdigest(), len(data))
    assert [str(spec) for spec in report.summary.inputs] == ["int8 [1, 8], scale 0.1, zero point 0"]
    assert [(use.name, use.count) for use in report.summary.operators] == [("FULLY_CONNECTED", 2)]
    assert (report.summary.multiply_accumulates, report.summary.constant_bytes) == (40, 40 + 24)
    assert Report.model_validate_json(report.model_dump_json()) == report


def test_independent_faults_are_reported_together():
    changes = {
        "tensors.0.quantization.scale": [math.nan],
        "operators.0.opcodeIndex": 9,
        "operators.1.builtinOptions.fusedActivationFunction": 9,
        "operatorCodes.0.version": 99,
    }
    found = codes(edited(network(), changes), profile("[models.a]\nbank_size = 100"))
    assert found == {
        "quantization-scale",
        "index-out-of-range",
        "option-value",
        "operator-version",
        "profile-bank-size",
    }


def test_a_bad_index_hides_no_fault_in_the_flow_elsewhere():
    found = codes(edited(network(), {"operators.0.opcodeIndex": 9, "inputs": [0, 6]}))
    assert found == {"index-out-of-range", "topology-two-writers"}


def test_a_flood_of_one_finding_is_cut_short():
    model = network()
    model.subgraphs[0].tensors += [schema.TensorT(shape=[-1])] * 100
    *listed, last = check(serialize(model)).findings
    assert len(listed) == MAX_FINDINGS_PER_CODE
    assert last.message.startswith("80 more tensor-shape")


def test_a_fault_in_the_gate_refuses_the_model(monkeypatch):
    monkeypatch.setattr(static, "check_operators", lambda *_: 1 / 0)
    assert codes(serialize(network())) == {"gate-failed"}


def test_the_reader_alone_raises_on_a_bad_index():
    with pytest.raises(Malformed, match="tensor 7, but there are 7"):
        read(edited(network(), {"outputs": [7]}))


def test_an_operator_that_runs_too_early_is_told_from_a_cycle():
    a, b, c = (tensor([4]) for _ in range(3))
    assert codes(build(op("RELU", [b], [c]), op("RELU", [a], [b]))) == {"topology-order"}
    assert codes(build(op("RELU", [b], [a]), op("RELU", [a], [b]), op("RELU", [b], [c]))) == {
        "topology-cycle"
    }
    assert codes(build(Graph([op("RELU", [a], [a])], [], [a]))) == {"topology-cycle"}


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
def test_a_weight_that_is_not_finite_is_refused(value):
    weights = np.array([1] * 31 + [value], "float32").view("uint8")
    assert codes(edited(network("float32"), {"buffers.1.data": weights})) == {"weights-not-finite"}


@pytest.mark.parametrize(("value", "expected"), [(-math.inf, set()), (math.nan, {"weights-not-finite"})])
def test_a_mask_may_be_infinite_but_not_nan(value, expected):
    mask = constant([0, value], "float32")
    assert codes(build(op("ADD", [tensor([2]), mask], [tensor([2])], "Add"))) == expected


def test_a_weight_is_followed_through_operators_that_only_pass_it_on():
    half, wide, turned = constant([[1, math.inf]], "float16"), tensor([1, 2]), tensor([2, 1])
    data = build(
        op("DEQUANTIZE", [half], [wide]),
        op("TRANSPOSE", [wide, constant([1, 0])], [turned]),
        op("FULLY_CONNECTED", [tensor([1, 1]), turned, None], [tensor([1, 2])], "FullyConnected"),
    )
    assert codes(data, LITERT) == {"weights-not-finite"}


def test_a_nan_is_refused_in_any_operator_but_as_a_marker():
    nan = constant([0, math.nan], "float32")
    joined = op("CONCATENATION", [tensor([2]), nan], [tensor([4])], "Concatenation")
    assert codes(build(joined)) == {"weights-not-finite"}
    assert not errors(build(op("SELECT_V2", [tensor([2], "bool"), tensor([2]), nan], [tensor([2])])))


@pytest.mark.parametrize(
    ("words", "sound"),
    [
        ([2, 16, 17, 20], True),
        ([3, 16, 17, 20], False),
        ([2, 16, 17, 21], False),
        ([2, 18, 17, 20], False),
        ([2], False),
    ],
)
def test_a_buffer_of_strings_must_hold_its_strings(words, sound):
    model = network()
    buffer = add_buffer(model, np.array(words, "<i4").tobytes() + b"abcd")
    model.subgraphs[0].tensors.append(schema.TensorT([2], schema.TensorType.STRING, buffer))
    assert codes(serialize(model), LITERT) == (set() if sound else {"tensor-size"})


def test_an_empty_input_and_too_many_inputs_are_refused():
    assert "tensor-shape" in codes(build(op("RELU", [tensor([0])], [tensor([0])])))
    many = [op("RELU", [tensor([1])], [tensor([1])]) for _ in range(MAX_INTERFACE_TENSORS // 2 + 1)]
    assert codes(build(*many)) == {"limit-exceeded"}


def calling(*callees):
    """One subgraph for each list of callees; the first also computes something."""
    graphs = [Graph([op("CALL_ONCE", [], [], "CallOnce", init_subgraph_index=i) for i in c]) for c in callees]
    graphs[0].ops.append(op("RELU", [tensor([4])], [tensor([4])]))
    return assemble(*graphs)


def test_calls_may_share_a_subgraph_but_not_recur():
    assert not errors(serialize(calling([1, 2], [2], [])))
    assert codes(serialize(calling([1], [2], [1]))) == {"topology-recursion"}
    assert codes(serialize(calling([2], []))) == {"index-out-of-range"}


def test_recursion_hides_no_fault_of_an_operator():
    data = edited(calling([1], [1]), {"tensors.1.shape": [5]})
    assert codes(data) == {"topology-recursion", "operator-output-shape"}


def test_only_a_subgraph_that_is_given_arguments_needs_its_list_of_inputs():
    branch = Graph([op("RELU", [constant([1, 2], "float32")], [tensor([2])])])
    call = op("IF", [tensor([1], "bool")], [tensor([2])], "If", then_subgraph_index=1, else_subgraph_index=1)
    assert not errors(build(Graph([call]), branch))
    assert codes(edited(assemble(Graph([call]), branch), {"subgraphs.1.inputs": None})) == {
        "structure-missing"
    }
    assert not errors(edited(calling([1], []), {"subgraphs.1.inputs": None, "subgraphs.1.outputs": None}))


def test_a_second_signature_draws_a_warning():
    report = check(build(*(Graph([op("RELU", [tensor([4])], [tensor([4])])]) for _ in range(2))))
    assert report.passed
    assert [(finding.code, finding.where) for finding in report.findings] == [
        ("subgraph-unused", "subgraph 1")
    ]


def test_one_huge_buffer_under_very_many_tensors_is_refused():
    model = network()
    model.subgraphs[0].tensors += [schema.TensorT([2**20], buffer=add_buffer(model, bytes(2**22)))] * 1025
    assert codes(serialize(model)) == {"limit-exceeded"}


def test_calls_that_nest_too_deep_or_multiply_are_refused():
    assert codes(serialize(calling(*([i + 1] for i in range(MAX_CALL_DEPTH + 1)), []))) == {"limit-exceeded"}
    assert codes(serialize(calling(*([i + 1] * 4 for i in range(20)), []))) == {"limit-exceeded"}


def test_one_huge_constant_used_very_often_is_refused():
    table = constant(np.zeros(2**18), "int64")
    uses = [op("ADD_N", [table] * 1025, [tensor(table.shape, "int64")]) for _ in range(2)]
    assert codes(build(*uses)) == {"limit-exceeded"}


def test_litert_is_not_held_to_what_only_tflm_lacks():
    words = network()
    words.subgraphs[0].tensors.append(schema.TensorT(shape=[1], type=schema.TensorType.STRING))
    old_call = edited(
        calling([1], []), {"operatorCodes.0.builtinCode": 0, "operatorCodes.0.deprecatedBuiltinCode": 118}
    )
    assert "operator-legacy-code" in codes(old_call) - codes(old_call, LITERT)
    for data in (
        serialize(words),
        build(op("GELU", [tensor([4])], [tensor([4])], "Gelu")),
    ):
        assert errors(data)
        assert not errors(data, LITERT)


INDICES = st.lists(st.integers(-2, 7), max_size=4)
CHANGES = st.one_of(
    st.tuples(st.from_regex(r"(operators\.[01]\.)?(inputs|outputs)", fullmatch=True), INDICES),
    st.tuples(st.from_regex(r"tensors\.[0-6]\.shape", fullmatch=True), INDICES),
    st.tuples(st.from_regex(r"tensors\.[0-6]\.(type|buffer)", fullmatch=True), st.integers(0, 23)),
    st.tuples(st.from_regex(r"tensors\.[0-6]\.isVariable", fullmatch=True), st.booleans()),
    st.tuples(
        st.from_regex(r"tensors\.[0-6]\.quantization\.scale", fullmatch=True),
        st.lists(st.floats(width=32), max_size=4),
    ),
    st.tuples(st.just("operatorCodes.0.builtinCode"), st.integers(0, 210)),
)


@settings(max_examples=400)
@given(st.lists(CHANGES, max_size=3), st.sampled_from(["tflm", "litert"]))
def test_a_well_formed_file_of_nonsense_never_breaks_the_gate(changes, runtime):
    report = check(edited(network(), dict(changes)), profile(f'runtime = "{runtime}"'))
    assert [finding for finding in report.findings if finding.code == "gate-failed"] == []
    assert Report.model_validate_json(report.model_dump_json()) == report
