import csv
import lzma
import statistics

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import needs
from tests.delta.models import convert, trained, tuned
from tests.gate.builder import build, constant, op, tensor
from tinyship_protocol.delta import apply
from tinyship_worker.delta import make

LAYERS = trained(1, 128, 96, 96, 64)
WEIGHTS = sum(weights.size for weights in LAYERS)
INTERVALS = st.sampled_from([64, 1024, 65536])


def patch(old, new, **options):
    made = make(old, new, **options)
    assert apply(old or b"", made.data, max_size=len(new)) == new
    return made


def bits_per_weight(old, new):
    made = patch(old, new)
    assert made.related
    return 8 * len(made.data) / WEIGHTS


def edited(data, edits):
    for place, dropped, added in edits:
        place %= len(data) + 1
        data = data[:place] + added + data[place + dropped :]
    return data


@given(st.binary(max_size=300), st.binary(max_size=300), st.sampled_from([1, 16, 65536]))
def test_any_two_byte_strings_round_trip(old, new, interval):
    patch(old, new, restart_interval=interval)


@given(
    st.lists(st.tuples(st.binary(min_size=1, max_size=40), st.integers(1, 20)), max_size=10),
    st.lists(st.tuples(st.integers(0, 5000), st.integers(0, 50), st.binary(max_size=20)), max_size=10),
    INTERVALS,
)
def test_edited_bytes_round_trip(pieces, edits, interval):
    old = b"".join(piece * times for piece, times in pieces)
    patch(old, edited(old, edits), restart_interval=interval)


@settings(max_examples=60)
@given(
    st.sampled_from(["int8", "int16", "float16", "float32"]),
    st.lists(st.tuples(st.integers(0, 9000), st.just(4), st.binary(min_size=4, max_size=4)), max_size=3),
    st.tuples(st.integers(1, 20), st.integers(1, 20)),
    st.booleans(),
    INTERVALS,
)
def test_resized_and_damaged_models_round_trip(type, edits, kept, backwards, interval):
    layers = trained(2, 20, 20, 5)
    pair = convert(layers, type), edited(convert([layers[0][: kept[0], : kept[1]], layers[1]], type), edits)
    patch(*(reversed(pair) if backwards else pair), restart_interval=interval)


@settings(max_examples=60)
@given(st.sampled_from(["int4", "uint8", "int32", "int64", "float16", "float32"]), st.data())
def test_any_values_round_trip_even_infinite_ones(type, data):
    def model():
        words = st.sampled_from(
            [0, 1, 0x7F800000, 0x7FA00000, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFF, 0x7D007C00]
        )
        raw = np.array(
            data.draw(st.lists(words | st.integers(0, 2**32 - 1), min_size=32, max_size=32)), "<u4"
        )
        values = raw.view("int8" if type == "int4" else type).reshape(2, -1)
        return build(op("ABS", [constant(values, type)], [tensor(list(values.shape), type)]))

    patch(model(), model())


def test_same_inputs_give_the_same_patch():
    old, new = convert(LAYERS), convert(tuned(LAYERS, 1e-3))
    assert make(old, new) == make(old, new)


def test_unchanged_model_costs_a_header_and_a_copy():
    assert len(patch(convert(LAYERS), convert(LAYERS)).data) < 30


def test_recalibration_does_not_resend_the_scales():
    assert bits_per_weight(convert(LAYERS), convert(LAYERS, input_scale=0.0537)) < 0.1


@pytest.mark.parametrize(("type", "bits"), [("int8", 2), ("int16", 9), ("float16", 7), ("float32", 22)])
def test_fine_tuned_weights_cost_only_their_change(type, bits):
    assert bits_per_weight(convert(LAYERS, type), convert(tuned(LAYERS, 5e-4), type)) < bits


def test_added_layer_leaves_the_others_paired():
    new = [LAYERS[0], *trained(3, 96, 96), *LAYERS[1:]]
    assert len(patch(convert(LAYERS), convert(tuned(new, 5e-4))).data) < 96 * 96 + WEIGHTS / 3


@pytest.mark.parametrize("wider", [False, True])
def test_resized_layer_inherits_its_weights(wider):
    narrow = [LAYERS[0], LAYERS[1][:92], LAYERS[2][:, :92]]
    old, new = (narrow, LAYERS) if wider else (LAYERS, narrow)
    assert bits_per_weight(convert(old), convert(tuned(new, 5e-4))) < 2.5


def test_dense_layer_follows_the_channels_of_a_flattened_input():
    (weights,) = trained(4, 9 * 32, 96)
    narrow = weights.reshape(96, 9, 32)[..., :28].reshape(96, -1)
    assert bits_per_weight(convert([weights]), convert(tuned([narrow], 5e-4))) < 2.5


@pytest.mark.parametrize("type", ["int8", "float32"])
def test_pruning_costs_about_a_bit_for_each_weight(type):
    pruned = [np.where(np.abs(weights) < 0.07, 0, weights) for weights in LAYERS]
    assert bits_per_weight(convert(LAYERS, type), convert(pruned, type)) < 1.3


def test_change_to_a_scale_for_each_channel_is_predicted():
    layers = [weights * np.linspace(0.5, 1, len(weights))[:, None] for weights in LAYERS]
    assert bits_per_weight(convert(layers, per_channel=False), convert(layers)) < 3


def test_small_steps_are_cheap_in_a_file_that_is_no_model():
    rng = np.random.default_rng(0)
    old = rng.integers(0, 256, WEIGHTS, np.uint8)
    assert bits_per_weight(old.tobytes(), (old + (rng.random(WEIGHTS) < 0.1)).tobytes()) < 0.6


def test_weights_are_found_in_a_base_that_is_no_model():
    assert bits_per_weight(b"firmware" + convert(LAYERS), convert(LAYERS)) < 0.1


@pytest.mark.parametrize("type", ["int8", "float16", "float32"])
def test_retrained_model_is_called_unrelated_and_costs_no_more_than_xz(type):
    new = convert(trained(5, 128, 96, 96, 64), type)
    made = patch(convert(LAYERS, type), new)
    assert not made.related
    assert len(made.data) < 1.02 * len(lzma.compress(new))


def test_compressed_model_needs_no_base():
    new = convert(LAYERS, "float32")
    made = patch(None, new)
    assert not made.related
    assert len(made.data) < len(lzma.compress(new))
    assert apply(b"whatever the bank holds", made.data, max_size=len(new)) == new


def test_noise_hardly_grows():
    new = np.random.default_rng(0).bytes(200_000)
    assert len(patch(new[::-1], new).data) < len(new) + 50


@pytest.mark.parametrize("interval", [0, -4, 1000, 2**17])
def test_restart_interval_must_divide_the_longest(interval):
    with pytest.raises(ValueError, match="must divide"):
        make(b"", b"new", restart_interval=interval)


def test_published_pairs_meet_the_size_targets():
    pairs = needs.shared() / "pairs"
    gains = []
    for row in csv.DictReader((pairs / "baselines.tsv").read_text().splitlines(), delimiter="\t"):
        made = make(*((pairs / row["pair"] / f"{age}.tflite").read_bytes() for age in ("old", "new")))
        gain = int(row["best_general_bytes"]) / len(made.data)
        assert 1 / gain <= 1.05, row["pair"]
        assert made.related == (row["related"] == "yes"), row["pair"]
        gains += [gain] * made.related
    assert statistics.geometric_mean(gains) >= 2
