import csv

import numpy as np
import pytest

import tinyship
from tests import needs
from tests.gate.builder import build, constant, op, tensor
from tests.gate.operators.cases import valid_cases
from tests.gate.operators.cases.custom import detection
from tests.worker.models import GESTURE, LITERT, codes, endless, unary
from tinyship_gate.profile import DEFAULT, Profile, Slot
from tinyship_gate.reader import read
from tinyship_worker.sandbox.client import borrowed
from tinyship_worker.smoke import arena, inside, stimulus, subject
from tinyship_worker.smoke.procedure import smoke_test


def smoke(data, profile=DEFAULT):
    """With no static gate before it, so that the run-time checks meet the faults that they back it up on."""
    return smoke_test(data, profile, None)


def test_every_shared_model_gets_its_verdict():
    folder = needs.shared() / "models"
    with (folder / "expected.tsv").open() as file:
        expected = {row["file"]: row["verdict"] for row in csv.DictReader(file, delimiter="\t")}
    assert {
        name: "pass" if tinyship.check(folder / name).passed else "reject" for name in expected
    } == expected


def test_a_valid_model_of_every_operator_passes():
    cases = valid_cases()
    cases["CIRCULAR_BUFFER-1"][0].ops[0].outputs[0].variable = True  # or nothing initializes its history
    errors = {
        name: f
        for name, graphs in cases.items()
        for f in smoke(build(*graphs)).findings
        if f.severity == "error"
    }
    # The widest int8 SOFTMAX is sound on noise, and TFLM aborts on its even scores.
    assert [
        name for name, f in errors.items() if not (name.startswith("SOFTMAX") and "silent" in f.message)
    ] == []


@pytest.mark.parametrize("profile", [DEFAULT, LITERT], ids=["tflm", "litert"])
def test_a_good_model_gets_the_same_self_test_each_time(profile):
    verdict = smoke(GESTURE, profile)
    assert verdict.findings == []
    assert verdict.self_test.expectations
    assert (verdict.smoke.runtime, verdict.smoke.stateful) == (profile.runtime, False)
    assert verdict == smoke(GESTURE, profile)


def test_litert_is_not_held_to_the_limits_of_tflm():
    gelu = build(op("GELU", [tensor([1, 8])], [tensor([1, 8])], "Gelu"))
    assert not tinyship.check(gelu).passed
    report = tinyship.check(gelu, LITERT)
    assert (report.passed, report.smoke.arena) == (True, None)


def test_the_arena_is_the_smallest_that_works():
    found = smoke(GESTURE)
    with borrowed(inside.__name__, "tflm") as sandbox:
        model = subject.Subject(sandbox, read(GESTURE), "tflm")
        assert model.observe(found.self_test, found.smoke.smallest_arena).varied
        with pytest.raises(subject.Failed):
            model.observe(found.self_test, found.smoke.smallest_arena - inside.ARENA_STEP)


def test_an_arena_that_loads_but_does_not_run_is_searched_past():
    assert arena.smallest_that_works(lambda size: size >= 9000, 4096, 2**21) == 9024


def test_the_arena_with_its_margin_must_fit_the_firmware():
    smallest = smoke(GESTURE).smoke.smallest_arena
    models = {"m": Slot(arena_size=smallest)}
    assert codes(smoke(GESTURE, Profile(name="exact", arena_margin=0.0, models=models))) == []
    verdict = smoke(GESTURE, Profile(name="tight", models=models))
    assert (codes(verdict), verdict.self_test) == (["profile-arena-size"], None)


def test_a_hang_is_a_verdict(monkeypatch):
    monkeypatch.setattr(subject, "CPU_SECONDS", 1)
    assert codes(smoke(endless())) == ["smoke-timeout"]


def test_a_crash_is_a_verdict():
    one_input = op("MAXIMUM", [tensor([2]), None], [tensor([2])])
    assert codes(smoke(build(one_input))) == ["smoke-crash"]


def test_a_refusal_quotes_the_runtime():
    assert codes(smoke(build(op("LOGISTIC", [tensor([2])], [tensor([2], "int8", 0.1)])))) == ["smoke-load"]
    (finding,) = smoke(unary("NEG", (1, 8), "int64")).findings
    assert finding.code == "smoke-invoke"
    assert "INT64" in finding.message


def test_a_model_that_writes_into_itself_is_rejected():
    weights = constant(np.ones(4), "float32")
    negate, add = op("NEG", [tensor([4])], [weights]), op("ADD", [weights, weights], [tensor([4])], "Add")
    assert codes(smoke(build(negate, add))) == ["model-rewritten"]


def test_a_model_that_reads_stale_memory_is_rejected():
    padded = (needs.shared() / "models/unsupported/dilated_conv_static_batch.tflite").read_bytes()
    assert codes(smoke(padded)) == ["output-stale-memory"]


def test_random_outputs_are_rejected():
    noise = op("RANDOM_UNIFORM", [constant([8])], [tensor([8])], "Random")
    assert codes(smoke(build(noise), LITERT)) == ["output-unrepeatable"]


def test_a_crash_on_silence_alone_is_found():
    logits, scores = tensor([1, 1000], "int8", 0.5), tensor([1, 1000], "int8", 1 / 256, -128)
    data = build(op("SOFTMAX", [logits], [scores], "Softmax", beta=1.0))
    (finding,) = smoke(data).findings
    assert finding.code == "smoke-crash"
    assert "silent" in finding.message


def test_outputs_that_are_never_finite_are_rejected():
    negate = op("NEG", [tensor([40])], [tensor([40])])
    assert codes(smoke(build(negate, op("SQRT", negate.outputs, [tensor([40])])))) == ["output-not-finite"]


@pytest.mark.parametrize("data", [unary("LOG"), unary("RSQRT", (1, 8), "int8", 0.05)], ids=["log", "rsqrt"])
def test_a_model_for_positive_inputs_passes_with_a_warning(data):
    verdict = smoke(data)
    assert (codes(verdict), codes(verdict, "warning")) == ([], ["input-range"])
    assert verdict.self_test.ranges[0].low > 0


def test_the_narrow_inputs_are_probabilities_short_of_certainty():
    rest = op("SUB", [constant([1], "float32"), tensor([4000])], [tensor([4000])], "Sub")
    root = op("SQRT", [rest.inputs[1]], [tensor([4000])])
    assert codes(smoke(build(rest, root, op("LOG", rest.outputs, [tensor([4000])])))) == []


def shifted(type, follower):
    subtract = op("SUB", [tensor([1, 6], type), constant([1], type)], [tensor([1, 6], type)], "Sub")
    return build(subtract, follower(subtract.outputs[0]))


@pytest.mark.parametrize(
    "data",
    [
        shifted("float32", lambda x: op("SQRT", [x], [tensor([1, 6])])),
        shifted(
            "int32", lambda i: op("GATHER", [constant([1, 2], "float32"), i], [tensor([1, 6])], "Gather")
        ),
    ],
    ids=["root of pixels", "index from 1"],
)
def test_a_model_for_larger_inputs_passes_with_a_warning(data):
    verdict = smoke(data)
    assert (codes(verdict), codes(verdict, "warning")[0]) == ([], "input-range")


def test_a_fed_slice_stays_within_its_input():
    verdict = smoke(build(op("SLICE", [tensor([10]), tensor([1], "int32"), constant([4])], [tensor([4])])))
    assert verdict.findings == []
    assert (verdict.self_test.ranges[1].low, verdict.self_test.ranges[1].high) == (0, 6)


def test_an_input_is_not_taken_for_an_index_because_its_shape_is_one():
    size = op("SHAPE", [tensor([2])], [tensor([1], "int32")], "Shape", out_type=2)
    pick = op("GATHER", [constant(np.arange(3), "float32"), *size.outputs], [tensor([1])], "Gather")
    assert not stimulus.plan(read(build(size, pick)), seed=0).has_indices


@pytest.mark.parametrize("profile", [DEFAULT, LITERT], ids=["tflm", "litert"])
def test_detection_rows_that_were_never_written_are_not_stale_memory(profile):
    assert codes(smoke(build(detection(nms_score_threshold=0.9)), profile)) == []


def test_constant_outputs_are_a_warning():
    nothing = op("MUL", [tensor([4]), constant(np.zeros(4), "float32")], [tensor([4])], "Mul")
    assert codes(smoke(build(nothing)), "warning") == ["output-constant"]


@pytest.mark.parametrize(("type", "highest"), [("int32", 4), ("float32", 4 * 1024)])
def test_an_index_stays_within_its_table(type, highest):
    cast = op("CAST", [tensor([1, 6], type)], [tensor([1, 6], "int32")])
    table = constant(np.arange(15).reshape(5, 3), "float32")
    verdict = smoke(build(cast, op("GATHER", [table, *cast.outputs], [tensor([1, 6, 3])], "Gather")))
    assert verdict.findings == []
    assert [(bounds.low, bounds.high) for bounds in verdict.self_test.ranges] == [(0, highest)]


def test_many_inputs_and_outputs_fit_one_self_test():
    verdict = smoke(build(*(op("NEG", [tensor([50])], [tensor([50])]) for _ in range(40))))
    assert (len(verdict.self_test.ranges), len(verdict.self_test.expectations)) == (24, 4)


def test_a_class_output_is_judged_as_a_decision():
    best = op("ARG_MAX", [tensor([1, 8]), constant(1)], [tensor([1], "int32")], "ArgMax", output_type=2)
    assert stimulus.plan(read(build(best)), seed=0).decisions == {0}
    assert smoke(build(best)).self_test.expectations[0].decisions


def test_a_string_input_is_refused_by_name():
    shape = op("SHAPE", [tensor([2], "string")], [tensor([1], "int32")], "Shape", out_type=2)
    assert codes(smoke(build(shape), LITERT)) == ["smoke-interface"]


def test_an_operator_that_no_worker_has_is_not_run():
    accelerated = build(op("ethos-u", [tensor([4], "int8", 0.1)], [tensor([4], "int8", 0.1)], custom=b"\x01"))
    verdict = smoke(accelerated, Profile(name="npu", custom_operators=["ethos-u"]))
    assert (verdict.smoke.not_run, verdict.smoke.runs, verdict.self_test) == (("ethos-u",), 0, None)
    assert codes(verdict, "warning") == ["smoke-not-run"]
