import csv

import pytest

from tests import needs
from tests.gate.models import codes, errors, profile
from tinyship_gate.derive import derive, to_toml
from tinyship_gate.profile import parse_profile

# For each code, the kinds of defect that must be refused with it.
REASONS = {
    "file-empty": ["truncated_header"],
    "file-identifier": ["wrong_identifier"],
    "file-not-a-model": ["not_a_model"],
    "file-truncated": [
        "truncated",
        "buffer_length_oob",
        "root_offset_oob",
        "vector_length_oob",
        "vector_offset_oob",
    ],
    "structure-bounds": ["erased_tail"],
    "structure-alignment": ["misaligned_data", "misaligned_vector"],
    "structure-string": ["string_unterminated"],
    "structure-vtable": ["vtable_offset_oob", "truncated"],
    "schema-version": ["schema_version"],
    "index-out-of-range": [
        "buffer_index",
        "graph_io_index",
        "op_input_index",
        "opcode_index",
        "subgraph_index",
        "plan_buffer_index",
    ],
    "operator-unknown": ["unknown_opcode"],
    "tensor-type": ["unknown_tensor_type"],
    "tensor-shape": ["negative_dim"],
    "tensor-overflow": ["element_count_overflow"],
    "tensor-size": ["buffer_too_short"],
    "tensor-dynamic": ["dynamic_hw_conv"],
    "weights-not-finite": ["weights_nan"],
    "quantization-scale": ["scale_nan", "scale_zero"],
    "quantization-zero-point": ["zero_point_missing", "zero_point_range"],
    "quantization-channels": ["per_channel_count"],
    "topology-cycle": ["cycle"],
    "topology-order": ["use_before_def"],
    "topology-two-writers": ["two_writers"],
    "topology-writes-constant": ["write_to_constant"],
    "topology-no-producer": ["output_never_produced", "weights_missing"],
    "topology-recursion": ["recursive_subgraph"],
    "plan-header": ["plan_buffer_index", "plan_wrong_count"],
    "plan-offset": ["plan_offset_range"],
    "plan-alignment": ["plan_misaligned"],
    "plan-overlap": ["plan_overlap"],
    "operator-unsupported": ["missing_op_gelu"],
    "operator-flex": ["flex_op"],
    "operator-version": ["op_version_99"],
    "operator-not-in-profile": ["person_detect_vela"],
    "operator-arity": ["no_outputs", "too_few_inputs"],
    "operator-input-omitted": ["required_input_omitted"],
    "operator-options": ["options_missing", "union_type_mismatch"],
    "option-value": [
        "activation_enum",
        "axis_out_of_range",
        "depth_multiplier",
        "pool_filter_zero",
        "stride_negative",
        "stride_zero",
    ],
    "operator-types": ["output_type_mismatch", "float16_weights", "int64_cast", "uint8_conv"],
    "hybrid-model": ["hybrid_conv", "hybrid_fc", "kws_ref_model_float32", "model_ToyCar_quant"],
    "operator-input-shape": ["bias_length", "broadcast_mismatch", "filter_channel_mismatch"],
    "operator-output-shape": ["output_shape_large", "output_shape_small", "dynamic_reshape"],
    "operator-quantization": ["filter_zero_point", "quantization_missing"],
    "state-not-variable": ["state_not_variable"],
    "kernel-unsupported": ["strided_slice_ellipsis"],
    "kernel-wrong-result": ["dilated_conv_static_batch"],
}


@pytest.fixture(scope="module")
def models():
    return needs.shared() / "models"


def listed(models, verdict):
    with (models / "expected.tsv").open() as file:
        paths = [
            models / row["file"] for row in csv.DictReader(file, delimiter="\t") if row["verdict"] == verdict
        ]
    assert paths
    return paths


def test_every_good_model_passes(models):
    assert {path.name: found for path in listed(models, "pass") if (found := errors(path.read_bytes()))} == {}


def test_every_bad_model_is_refused_for_the_right_reason(models):
    for path in listed(models, "reject"):
        found = codes(path.read_bytes())
        assert any(path.stem.split("__")[0] in REASONS.get(code, ()) for code in found), (path.name, found)


def test_for_litert_too_every_broken_model_is_refused_and_no_good_one_is_called_broken(models):
    litert = profile('runtime = "litert"')
    assert [path.name for path in (models / "broken").iterdir() if not codes(path.read_bytes(), litert)] == []
    for path in listed(models, "pass"):
        assert codes(path.read_bytes(), litert) <= {"operator-not-in-profile"}, path.name


def test_every_good_model_fits_the_profile_derived_from_it(models):
    for path in (models / "good").rglob("*.tflite"):
        data = path.read_bytes()
        assert not errors(
            data, parse_profile(to_toml(derive({"model": data}, None, {"name": "a"}, {})).encode())
        )


@pytest.mark.parametrize(
    ("file", "toml", "expected"),
    [
        ("unsupported/person_detect_vela", 'custom_operators = ["ethos-u"]', set()),
        ("good/grouped_conv", 'kernel_limits = ["no_grouped_convolution"]', {"kernel-limit"}),
        ("good/per_channel_fc", 'kernel_limits = ["no_per_channel_fully_connected"]', {"kernel-limit"}),
        *(
            (f"unsupported/{name}", 'runtime = "litert"', set())
            for name in ("hybrid_fc", "float16_weights", "uint8_conv", "missing_op_gelu", "dynamic_reshape")
        ),
    ],
)
def test_the_profile_decides(models, file, toml, expected):
    assert codes((models / f"{file}.tflite").read_bytes(), profile(toml)) == expected
