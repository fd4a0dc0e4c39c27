import numpy as np
import pytest

from tests.device.runtime.banks import ONES, install, running_total, times
from tests.gate.builder import build, constant, op, tensor
from tinyship_device.runtime import InferenceError, NoModel, TensorInfo
from tinyship_protocol.documents import Runtime
from tinyship_protocol.messages import MAX_METRICS, METRIC_SCALE

INT8 = TensorInfo("x", np.dtype("int8"), (1, 2, 3), 0.5, 10)


def relu(scale, zero_point):
    return build(
        op("RELU", [tensor([1, 4], "int8", scale, zero_point)], [tensor([1, 4], "int8", scale, zero_point)])
    )


def test_outputs_are_copies(host, stage):
    install(host, m=stage(times(2)))
    first = host.model("m").infer(ONES)
    host.model("m").infer(ONES * 5)
    host.close()
    assert first.tolist() == [[2, 2, 2, 2]]


def test_several_inputs_and_outputs(host, stage):
    a, b = tensor([2]), tensor([2])
    install(
        host, m=stage(build(op("ADD", [a, b], [tensor([2])], "Add"), op("SUB", [a, b], [tensor([2])], "Sub")))
    )
    total, difference = host.model("m").infer([5, 7], [1, 2])
    assert (total.tolist(), difference.tolist()) == ([6, 9], [4, 5])
    with pytest.raises(ValueError, match="takes 2 inputs, not 1"):
        host.model("m").infer([5, 7])


def test_scalars_go_in_and_out(host, stage):
    install(host, m=stage(build(op("NEG", [tensor([])], [tensor([])]))))
    answer = host.model("m").infer(3.0)
    assert (answer.shape, answer) == ((), -3)


def test_an_input_need_not_be_contiguous(host, stage):
    install(host, m=stage(times(2)))
    assert host.model("m").infer(np.arange(8, dtype="float32")[None, ::2]).tolist() == [[0, 4, 8, 12]]


def test_floats_follow_each_release_own_quantization(host, stage):
    model = host.model("m")
    for bank, scale, zero_point in (("a", 0.5, -10), ("b", 0.25, 3)):
        install(host, m=stage(relu(scale, zero_point), bank))
        assert model.infer([-1.0, 0.5, 2.0, 20.0]).tolist() == [[0, 0.5, 2, 20]]
        assert model.infer([0.0, 1, 1, 1], dequantize=False)[0, 0] == zero_point
        assert model.infer(np.full((1, 4), 20, "int8")).dtype == "int8"
        assert model.infer(np.full((1, 4), 20, "int8"), dequantize=True)[0, 0] == (20 - zero_point) * scale


def test_floats_saturate_instead_of_wrapping():
    assert INT8.accept([1e30, -1e300, np.inf, 0, 0.74, 0.76]).ravel().tolist() == [127, -128, 127, 10, 11, 12]


@pytest.mark.parametrize("shape", [(6,), (2, 3), (1, 2, 3, 1), (1, 6)])
def test_a_shape_with_one_reading_is_taken(shape):
    assert INT8.accept(np.zeros(shape)).shape == (1, 2, 3)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (np.zeros((1, 3, 2)), "not the shape"),
        (np.zeros(5), "not the shape"),
        (np.zeros(6, "uint8"), "pass floats"),
        (np.full(6, np.nan), "NaN"),
        (np.array(list("abcdef")), "not <U1"),
    ],
)
def test_an_ambiguous_input_is_refused(value, message):
    with pytest.raises(ValueError, match=message):
        INT8.accept(value)


def test_integers_that_do_not_fit_are_refused():
    samples = TensorInfo("x", np.dtype("int16"), (2,))
    assert samples.accept([1, -2]).tolist() == [1, -2]
    for value in ([1, 40000], [0.5, 1]):
        with pytest.raises(ValueError, match="cannot hold"):
            samples.accept(value)


def test_state_is_kept_and_holds_nothing_from_the_trial(host, stage):
    model, step = host.model("m"), np.ones((2, 3), "float32")
    load = stage(running_total())
    with host.swap(["m"]) as swap:
        swap.load({"m": load})
    untested = [model.infer(step) for _ in range(2)]
    assert np.allclose(untested[1], untested[0] + 1)

    install(host, lambda: model.infer(step * 100).any(), m=load)
    assert np.array_equal([model.infer(step) for _ in range(2)], untested)
    install(host, m=load)
    assert np.array_equal(model.infer(step), untested[0])
    model.reset()
    assert np.array_equal(model.infer(step), untested[0])


def test_a_name_with_no_model_says_so(host, stage):
    model = host.model("m")
    assert (model.version, model.wait(0)) == (None, False)
    with pytest.raises(NoModel, match="wait"):
        model.infer(ONES)
    install(host, m=stage(times(2), version="7"))
    assert (model.version, model.wait(0), model.inputs[0].shape) == ("7", True, (1, 4))


@pytest.mark.parametrize("runtime", [Runtime.LITERT], indirect=True)
def test_metrics_count_answers_errors_and_samples_since_the_swap(host, stage):
    lookup = op("GATHER", [constant([1, 2], "float32"), tensor([1], "int32")], [tensor([1])], "Gather")
    model = host.model("m")
    install(host, m=stage(build(lookup)))
    for index in (0, 1, 1):
        model.infer([index])
    with pytest.raises(InferenceError):
        model.infer([2])
    model.record("woke", 1)
    model.record("woke", 0.5)
    metrics = {metric.name: (metric.count, metric.total / METRIC_SCALE) for metric in host.metrics("m")}
    assert (metrics["errors"], metrics["woke"]) == ((4, 1), (2, 1.5))
    assert metrics["latency_ms"][0] == 3
    assert metrics["latency_ms"][1] > 0
    install(host, lambda: model.infer([0]).any(), m=stage(build(lookup), "b"))
    assert host.metrics("m") == ()


@pytest.mark.parametrize(("name", "value"), [("Woke", 1), ("errors", 1), ("woke", float("nan"))])
def test_a_metric_that_cannot_be_reported_is_refused(host, name, value):
    with pytest.raises(ValueError, match=name):
        host.model("m").record(name, value)


def test_metrics_stay_within_what_a_check_in_carries(host):
    for number in range(MAX_METRICS - 2):
        host.model("m").record(f"m{number}", 1e300)
    with pytest.raises(ValueError, match="at most"):
        host.model("m").record("another")
    assert {metric.total for metric in host.metrics("m")} == {2**63 - 1}
