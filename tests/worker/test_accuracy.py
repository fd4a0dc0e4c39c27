import io
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.device.runtime.banks import running_total, times
from tests.gate.builder import build, constant, op, tensor
from tests.worker.models import GESTURE, GESTURE_2, GESTURE_BAD, GESTURE_SET, LITERT, codes, unary
from tinyship_gate import evaluation
from tinyship_gate.evaluation import EvaluationError, read_evaluation
from tinyship_gate.profile import DEFAULT
from tinyship_gate.reader import read
from tinyship_gate.smoke import Thresholds
from tinyship_worker.smoke.accuracy import Exam
from tinyship_worker.smoke.procedure import smoke_test

X = np.eye(4)  # `times` of a positive number puts row n in class n
Y = np.arange(4)


def npz(*unnamed, save=np.savez, **arrays):
    file = io.BytesIO()
    save(file, *unnamed, **arrays)
    return file.getvalue()


def examine(data, samples, baseline=None, profile=DEFAULT, **thresholds):
    return smoke_test(data, profile, None, Exam(read_evaluation(samples), Thresholds(**thresholds), baseline))


@pytest.mark.parametrize(
    "samples",
    [
        npz(x=X, y=Y),
        npz(X=X, Y=Y, save=np.savez_compressed),
        npz(X, Y),
        npz(x_test=X, y_test=Y, x_train=X[:2], y_train=Y[:2]),
        npz(inputs=X, labels=Y, class_names=np.array(["a", None])),
        npz(x=X.astype(">f4"), y=Y.astype(">i2")),
        npz(x=np.asfortranarray(X, "float16"), y=Y.astype(float)),
        npz(x=X[:, None, :], y=Y[:, None]),
        npz(x=X.astype(bool), y=np.eye(4)),
    ],
    ids=range(9),
)
def test_a_set_scores_the_same_however_it_was_saved(samples):
    score = examine(times(2), samples).smoke.score
    assert (score.samples, score.accuracy) == (4, 1)


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        (b"", "not a readable .npz"),
        (b"x,y\n1,2\n", "not a readable .npz"),
        (npz(x=X, y=Y)[:-30], "not a readable .npz"),
        (npz(x=X, y=np.array([{}] * 4)), "cannot be read"),
        (npz(x=X, y=np.array(list("abcd"))), "class indices"),
        (npz(a=X, b=Y), "found 'a', 'b'"),
        (npz(x_test=X, y_test=Y, x_val=X, y_val=Y), "not clear"),
        (npz(x=X, y=Y[:3]), "x has 4, y has 3"),
        (npz(x=X[:0], y=Y[:0]), "no samples"),
        (npz(x=X * np.nan, y=Y), "NaN"),
    ],
    ids=range(10),
)
def test_an_unusable_set_is_refused_with_the_reason(samples, message):
    with pytest.raises(EvaluationError, match=message):
        read_evaluation(samples)


def test_a_set_that_unpacks_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(evaluation, "MAX_EVALUATION_BYTES", 10_000)
    with pytest.raises(EvaluationError, match="larger"):
        read_evaluation(npz(x=np.zeros((4, 1000)), y=Y, save=np.savez_compressed))


def test_a_header_that_claims_more_than_the_file_holds_is_refused():
    header, file = io.BytesIO(), io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (10**14,)})
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("x.npy", header.getvalue())
        archive.writestr("y.npy", header.getvalue())
    with pytest.raises(EvaluationError, match="cannot be read"):
        read_evaluation(file.getvalue())


@given(st.sampled_from([np.savez, np.savez_compressed]), st.integers(0, 10_000), st.integers(1, 255))
def test_a_damaged_set_is_refused_or_unchanged(save, position, flip):
    damaged = bytearray(npz(x=X, y=Y, save=save))
    damaged[position % len(damaged)] ^= flip
    try:
        samples = read_evaluation(bytes(damaged))
    except EvaluationError:
        return
    assert np.array_equal(samples.inputs[0], X)
    assert np.array_equal(samples.targets, Y)


@pytest.mark.parametrize("profile", [DEFAULT, LITERT], ids=["tflm", "litert"])
def test_floats_are_quantized_and_a_minimum_accuracy_holds(profile):
    samples = GESTURE_SET.read_bytes()
    assert codes(examine(GESTURE, samples, profile=profile, min_accuracy=0.75)) == []
    verdict = examine(GESTURE, samples, profile=profile, min_accuracy=0.99)
    assert (codes(verdict), verdict.self_test) == (["accuracy-low"], None)


def test_a_drop_from_the_deployed_release_is_rejected():
    samples = GESTURE_SET.read_bytes()
    assert codes(examine(GESTURE_2, samples, GESTURE, max_drop=0)) == []
    verdict = examine(GESTURE_BAD, samples, GESTURE_2, max_drop=0.05)
    assert codes(verdict) == ["accuracy-drop"]
    assert verdict.smoke.baseline.accuracy - verdict.smoke.score.accuracy > 0.05


def test_target_values_have_a_mean_absolute_error():
    samples = npz(x=X, y=X * 2)
    assert examine(times(3), samples, max_error=0.25).smoke.score.error == 0.25
    assert codes(examine(times(4), samples, max_error=0.25)) == ["accuracy-error"]
    assert codes(examine(times(4), samples, times(3), max_drop=0.5)) == ["accuracy-drop"]
    assert codes(examine(times(4), samples, times(3), max_drop=1)) == []


@pytest.mark.parametrize(("name", "y"), [("LOGISTIC", [0, 0, 1, 1]), ("NEG", [1, 1, 0, 0])])
def test_a_single_score_or_logit_is_a_yes_or_no(name, y):
    assert examine(unary(name, (1, 1)), npz(x=[-3, -0.2, 0.2, 3], y=y)).smoke.score.accuracy == 1


def test_a_model_may_choose_the_class_itself():
    best = op("ARG_MAX", [tensor([1, 4]), constant(1)], [tensor([1], "int32")], "ArgMax", output_type=2)
    assert examine(build(best), npz(x=X, y=[0, 1, 2, 0])).smoke.score.accuracy == 0.75


def test_several_inputs_and_a_fixed_batch():
    subtract = build(op("SUB", [tensor([3, 4]), tensor([3, 4])], [tensor([3, 4])], "Sub"))
    assert examine(subtract, npz(x1=X, x0=X * 2, y=Y)).smoke.score.accuracy == 1


def test_a_streaming_model_starts_afresh_on_each_recording():
    (start,) = (t.data for graph in read(running_total()).subgraphs for t in graph.tensors if t.constant)
    recordings = np.ones((3, 5, 2, 3))
    assert examine(running_total(), npz(x=recordings, y=[start + 5] * 3)).smoke.score.error < 1e-5


@pytest.mark.parametrize(
    ("samples", "thresholds", "message"),
    [
        (npz(x=np.eye(5), y=np.arange(5)), {}, "not the shape [5]"),
        (npz(x=X, y=Y + 1), {}, "has the label 4"),
        (npz(x0=X, x1=X, y=Y), {}, "takes 1 inputs"),
        (npz(x=X, y=X[:, :3] + 0.5), {}, "gives 4 values"),
        (npz(x=X, y=X + 0.5), {"min_accuracy": 0}, "needs class labels"),
        (npz(x=X, y=Y), {"max_error": 9}, "needs targets"),
    ],
    ids=range(6),
)
def test_a_set_that_does_not_fit_signs_nothing(samples, thresholds, message):
    verdict = examine(times(2), samples, **thresholds)
    assert (codes(verdict), verdict.self_test) == (["evaluation-mismatch"], None)
    assert message in verdict.findings[0].message


def test_a_deployed_release_that_cannot_be_scored_does_not_block_its_successor():
    verdict = examine(times(2), npz(x=X, y=Y), unary("LOG", (1, 4)), max_drop=0)
    assert (codes(verdict), codes(verdict, "warning")) == ([], ["accuracy-no-baseline"])


def test_real_samples_vouch_for_a_model_that_is_not_finite_on_noise():
    x, negated = tensor([1, 4]), tensor([1, 4])
    root = [op("NEG", [x], [negated]), op("SQRT", [negated], [tensor([1, 4])])]
    assert codes(smoke_test(build(*root), DEFAULT, None)) == ["output-not-finite"]
    verdict = examine(build(*root), npz(x=-X, y=Y), min_accuracy=1)
    assert (codes(verdict), verdict.self_test.expectations) == ([], ())
    root_second = build(op("ABS", [x], [tensor([1, 4])]), *root)
    assert codes(examine(root_second, npz(x=X, y=Y))) == ["smoke-invoke"]
