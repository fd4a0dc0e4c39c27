"""What a profile's kernel limits rule out, and what layers cost."""

import pytest

from tests.gate.operators.cases import layers, stateful
from tests.gate.operators.verdicts import codes, model
from tinyship_gate.operators import KERNEL_LIMITS
from tinyship_gate.profile import Profile
from tinyship_gate.static import check

RULED_OUT = {
    "no_per_channel_fully_connected": layers.dense(per_channel=True),
    "no_grouped_convolution": layers.convolution(filter_shape=(4, 3, 2, 3)),
    "no_dilation": layers.convolution(dilation_w_factor=2),
    "no_int4_weights": layers.convolution(layers.INT4),
    "no_int16_layers": layers.dense(layers.INT16),
    "no_float_layers": layers.depthwise(layers.FLOAT),
}


@pytest.mark.parametrize("limit", KERNEL_LIMITS)
def test_a_kernel_limit_refuses_its_own_case_and_no_other(limit):
    profile = Profile(name="old", kernel_limits=(limit,))
    found = {name: codes(operator, profile) for name, operator in RULED_OUT.items()}
    assert found == {name: set() for name in RULED_OUT} | {limit: {"kernel-limit"}}


@pytest.mark.parametrize(
    ("operator", "count"),
    [
        (layers.convolution(), (5 * 7 * 4) * (3 * 2 * 6)),
        (layers.depthwise(), (3 * 6 * 4) * (3 * 2)),
        (layers.transposed(), (2 * 3) * (4 * 3 * 3 * 2)),
        (layers.dense(), 6 * 5 * 4),
        (stateful.svdf("float32", "float32", "float32"), 2 * (4 * 3 + 4 * 5)),
        (stateful.lstm(), (2 * 3) * 4 * (5 * 4 + 5 * 5)),
        (layers.pool("MAX_POOL_2D", "int8"), 0),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_multiply_accumulates_are_counted(operator, count):
    assert check(model(operator)).summary.multiply_accumulates == count
