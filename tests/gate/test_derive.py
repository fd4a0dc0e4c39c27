import json

import pytest
from click.testing import CliRunner

from tests.gate.builder import build, op, serialize, tensor
from tests.gate.models import codes, dense, edited, errors, network
from tinyship.commands.profile_derive import command
from tinyship.errors import TinyshipError
from tinyship_gate import runtimes
from tinyship_gate.profile import parse_profile
from tinyship_gate.resolver import read_resolver, resolver_call

MODEL = edited(network(), {"operatorCodes.0.version": 4})
SOURCE = r"""
const char* kHelp = "see http://example.org or call AddTanh()";  resolver.AddRelu();
// resolver.AddMul();
/* resolver.AddSub();
   resolver.AddDiv(); */
#if 0
resolver.AddPad();
#ifdef X
resolver.AddPack();
#endif
#else
TF_LITE_ENSURE_STATUS(resolver->AddSoftmax ());
#endif
if (c == '"') resolver.AddFullyConnected(
    tflite::Register_FULLY_CONNECTED_INT8());
resolver.AddBuiltin(tflite::BuiltinOperator_RESHAPE, Register_RESHAPE());
resolver.AddCustom("my//op", &registration); resolver.AddEthosU();
queue.AddEvent(1); list.AddRange(items);
"""


@pytest.fixture
def derive(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "Wake Word.tflite").write_bytes(MODEL)
    (tmp_path / "main.cc").write_text(SOURCE)
    return lambda *arguments: CliRunner().invoke(
        command, ["Wake Word.tflite", *arguments], catch_exceptions=False
    )


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_only_live_calls_in_a_resolver_count(line_end):
    found = read_resolver(SOURCE.replace("\n", line_end))
    assert found.builtin == {"RELU", "SOFTMAX", "FULLY_CONNECTED", "RESHAPE"}
    assert found.custom == {"my//op", "ethos-u"}
    for doubted in "AddEvent", "Register_FULLY_CONNECTED_INT8", "#ifdef":
        assert doubted in " ".join(found.doubts)


def test_a_header_guard_raises_no_doubt_but_a_condition_does():
    assert not read_resolver("#ifndef OPS_H\n#define OPS_H\nr.AddMul();\n#endif").doubts
    assert read_resolver("#ifndef TINY\nr.AddMul();\n#endif").doubts


def test_every_kernels_call_reads_back_as_that_kernel():
    builtin, custom = set(runtimes.builtin_versions("tflm")), {*runtimes.custom_operators("tflm"), "mine"}
    calls = [resolver_call(name, name in custom) for name in builtin | custom]
    found = read_resolver("".join(f"resolver.{call};" for call in calls))
    assert (found.builtin, found.custom) == (builtin, custom)
    assert {"AddConv2D()", "AddBatchMatMul()", "AddL2Pool2D()", "AddPadV2()", "AddPCAN()"} < set(calls)


def test_a_derived_profile_takes_a_retrained_model_and_nothing_new(derive):
    board = parse_profile(derive("--bank-size", "64KiB").stdout_bytes)
    assert (board.operators, board.slot("wake-word").bank_size) == ({"FULLY_CONNECTED": 4}, 65536)
    source, hidden = tensor([1, 8], "int8", 0.1), tensor([1, 2], "int8", 0.1)
    assert not errors(build(dense(source, hidden)), board)
    assert codes(serialize(network("float32")), board) == {"contract-type"}
    assert codes(edited(network(), {"operatorCodes.0.version": 5}), board) == {"operator-version"}
    grown = build(dense(source, hidden), op("RELU", [hidden], [tensor([1, 2], "int8", 0.1)]))
    assert codes(grown, board) == {"operator-not-in-profile"}


def test_the_resolver_adds_operators_that_the_model_does_not_use(derive):
    record = json.loads(
        derive("--resolver", "main.cc", "--name", "kitchen", "--model", "wake", "--json").stdout
    )
    assert set(record["operators"]) == {"RELU", "SOFTMAX", "FULLY_CONNECTED", "RESHAPE"}
    assert (record["name"], list(record["models"]), record["operators"]["FULLY_CONNECTED"]) == (
        "kitchen",
        ["wake"],
        4,
    )


def test_an_existing_file_is_never_overwritten(derive, tmp_path):
    derive("-o", "board.toml")
    with pytest.raises(TinyshipError, match="exists"):
        derive("-o", "board.toml", "--name", "other")
    assert parse_profile((tmp_path / "board.toml").read_bytes()).name == "firmware"


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--resolver", "other.cc"], r"AddFullyConnected\(\)"),
        (["--resolver", "Wake Word.tflite"], "Found no call"),
        (["--bank-size", "100"], "more than the bank"),
        (["--name", "No Name"], "is no name"),
        (["main.cc"], "cannot be read"),
    ],
)
def test_what_cannot_describe_a_firmware_is_an_error(derive, tmp_path, arguments, said):
    (tmp_path / "other.cc").write_text("resolver.AddConv2D();")
    with pytest.raises(TinyshipError, match=said):
        derive(*arguments)
