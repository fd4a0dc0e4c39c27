"""The self-test against docs/self-test.md: its vectors, its C, and its promise about rounding."""

import json
import re
import struct
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from tests import needs
from tests.device.runtime.banks import release_of
from tinyship_device.runtime import InferenceError, NoOutputYet, TensorInfo, builder, self_test
from tinyship_protocol import cbor, documents
from tinyship_protocol.documents import Runtime
from tinyship_protocol.failures import Failure, ProtocolError
from tinyship_protocol.p256 import P256Signer
from tinyship_protocol.self_test import (
    MAX_EXPECTATIONS,
    MAX_RANGES,
    MAX_SAMPLES,
    Expectation,
    Range,
    SelfTest,
)
from tinyship_worker.smoke.inside import Specimen

PAGE = (needs.ROOT / "docs" / "self-test.md").read_text()
WORDS, VECTOR = map(json.loads, re.findall(r"```json\n(.*?)```", PAGE, re.DOTALL))
TEST = cbor.decode(SelfTest, bytes.fromhex(VECTOR["cbor"]))
GESTURE = (needs.DEMO_MODELS / "gesture-v1.tflite").read_bytes()


class Echo:
    """The model of the page's vector, with a kernel that a test can bend."""

    inputs = (TensorInfo("", np.dtype("int8"), (3,)), TensorInfo("", np.dtype("float32"), (2,)))
    outputs = inputs[:1]

    def __init__(self, kernel=lambda values: values):
        self.kernel, self.given = kernel, []

    def run(self, inputs):
        self.given.append([values.tolist() for values in inputs])
        return [self.kernel(inputs[0])]


def passes(test, adapter):
    try:
        self_test.verify(test, adapter)
    except ProtocolError as error:
        assert error.code == Failure.SELF_TEST_FAILED
        return False
    return True


def raising(error):
    def kernel(_):
        raise error

    return kernel


def test_the_vectors_hold():
    assert self_test.words(WORDS["seed"], 4).tolist() == WORDS["words"]
    assert passes(TEST, echo := Echo())
    assert echo.given == VECTOR["inputs"]
    assert (TEST.seed, TEST.runs) == (VECTOR["seed"], VECTOR["runs"])
    assert [[bounds.low, bounds.high] for bounds in TEST.ranges] == VECTOR["ranges"]
    assert TEST.expectations == (
        Expectation(
            output=0,
            positions=tuple(VECTOR["positions"]),
            values=struct.pack("<3f", *VECTOR["values"]),
            tolerance=struct.pack("<f", VECTOR["tolerance"]),
        ),
    )


def test_the_c_on_the_page_draws_the_same_inputs(tmp_path):
    ranges = [(-(2**31), 2**31 - 1), (-128, 127), (5, 5)]
    test = SelfTest(
        seed=2**32 - 9, runs=4, ranges=tuple(Range(low=a, high=b) for a, b in ranges), expectations=()
    )
    fills = "".join(f"fill(0, {run}, {low}LL, {high}LL, 7);" for run in range(4) for low, high in ranges)
    source = "".join(f"#include <{name}.h>\n" for name in ("math", "stdbool", "stdint", "stdio"))
    source += 'void store(int input, size_t i, long long value) { printf("%lld ", value); }\n'
    source += re.search(r"```c\n(.*?)```", PAGE, re.DOTALL)[1]
    source += f"int main(void) {{ counter = {test.seed}u; {fills} }}"
    subprocess.run(
        [needs.program("cc"), "-xc", "-", "-o", tmp_path / "draw"], input=source.encode(), check=True
    )
    drawn = self_test.draws(test, [TensorInfo("", np.dtype("int32"), (7,))] * 3)
    assert (
        list(map(int, subprocess.check_output([tmp_path / "draw"]).split())) == np.ravel(list(drawn)).tolist()
    )


@pytest.mark.parametrize(("off", "verdict"), [(2.0, True), (2.1, False), (np.nan, False)])
def test_the_tolerance_bounds_the_sum_of_differences(off, verdict):
    assert passes(TEST, Echo(lambda values: values + off)) == verdict


def test_decisions_are_counted():
    counted = replace(TEST.expectations[0], decisions=True)
    assert self_test.difference(counted, self_test.answers(TEST, Echo(lambda values: values + 900.0))) == 3


def test_a_run_that_fails_or_an_output_that_is_missing_fails_the_test():
    assert not passes(TEST, Echo(raising(InferenceError("no kernel"))))
    assert not passes(TEST, Echo(lambda values: values[:1]))


def test_a_run_that_stops_early_counts_as_zeros():
    assert not np.any(self_test.answers(TEST, Echo(raising(NoOutputYet()))))


def test_the_largest_self_test_fits_a_release():
    share, most = MAX_SAMPLES // MAX_EXPECTATIONS, 2**32 - 1
    expectation = Expectation(
        output=most, positions=(most,) * share, values=bytes(4 * share), tolerance=bytes(4), decisions=True
    )
    ranges = (Range(low=-(2**31), high=2**31 - 1),) * MAX_RANGES
    test = SelfTest(
        seed=most, runs=16, ranges=ranges, expectations=(expectation,) * MAX_EXPECTATIONS, stateful=True
    )
    longest = dict.fromkeys(["model", "version", "profile"], "x" * 63)
    numbers = dict.fromkeys(["epoch", "security_version", "size", "arena"], most)
    release = replace(release_of(GESTURE, Runtime.TFLM), self_test=test, **longest, **numbers)
    assert len(documents.sign(release, P256Signer())) <= 2048


def test_another_model_fails():
    other = (needs.DEMO_MODELS / "gesture-bad.tflite").read_bytes()
    release = release_of(GESTURE, Runtime.TFLM)
    assert not passes(release.self_test, builder(Runtime.TFLM)(Specimen(other, Runtime.TFLM), release.arena))


@pytest.mark.parametrize(
    "name", ["kws_ref_model", "pretrainedResnet_quant", "vww_96_float", "okay_nabu", "trained_lstm_int8"]
)
@pytest.mark.parametrize(
    ("recorded", "run"), [(Runtime.TFLM, Runtime.LITERT), (Runtime.LITERT, Runtime.TFLM)]
)
def test_kernels_that_round_differently_pass(name, recorded, run):
    data = (needs.shared() / "models" / "good" / f"{name}.tflite").read_bytes()
    assert passes(release_of(data, recorded).self_test, builder(run)(Specimen(data, run), 2**20))
