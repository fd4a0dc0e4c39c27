import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

import tinyship
from tests import needs
from tests.gate.builder import build, op, tensor
from tests.servers import run
from tinyship.main import cli
from tinyship_worker.smoke import procedure

GOOD, HYBRID = (needs.DEMO_MODELS / f"gesture-{name}.tflite" for name in ("v1", "hybrid"))
SAMPLES = needs.DEMO_MODELS / "gesture-eval.npz"
TWO_MODELS = b'name = "board"\n[models.small]\narena_size = 1024\n[models.large]\narena_size = "64 KiB"\n'


def check(*arguments):
    return CliRunner().invoke(cli, ["check", *map(str, arguments)], catch_exceptions=False)


def test_json_is_one_object_for_each_file_and_any_rejection_exits_1(tmp_path):
    (empty := tmp_path / "empty.tflite").touch()
    done = run("tinyship", "check", HYBRID, GOOD, empty, "--json")
    records = [json.loads(line) for line in done.stdout.splitlines()]
    assert (done.returncode, done.stderr) == (1, "")
    verdicts = [(str(HYBRID), "reject"), (str(GOOD), "pass"), (str(empty), "reject")]
    assert [(record["file"], record["verdict"]) for record in records] == verdicts
    assert set(records[0]["findings"][0]) == {"code", "severity", "where", "message", "fix"}


def test_the_text_tells_a_firmware_engineer_what_the_model_needs():
    done = check(GOOD, "--eval", SAMPLES)
    assert done.exit_code == 0
    for fact in ("int8 [1, 64, 3]", "CONV_2D", "multiply-accumulates", "arena", "rlimits", "accuracy"):
        assert fact in done.stdout


def test_a_finding_is_printed_with_its_fix():
    finding = tinyship.check(HYBRID).findings[0]
    assert f"[{finding.code}] {finding.where}: {finding.message}\n    {finding.fix}" in check(HYBRID).stdout


def test_a_name_in_a_model_cannot_drive_the_terminal(tmp_path):
    (path := tmp_path / "m.tflite").write_bytes(
        build(op("\x1b[2J", [tensor([1], name="\x1b[H")], [tensor([1])]))
    )
    assert "\x1b" not in run("tinyship", "check", "--static", path).stdout


def test_static_loads_no_interpreter():
    script = f"import sys, tinyship; print(tinyship.check({str(GOOD)!r}, static=True).passed, *sys.modules)"
    passed, *modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert passed == "True"
    assert not {"tflite_micro", "ai_edge_litert", "tinyship_worker", "celery"} & set(modules)


def test_paths_and_bytes_give_the_same_report():
    assert tinyship.check(GOOD) == tinyship.check(str(GOOD)) == tinyship.check(bytearray(GOOD.read_bytes()))


def test_the_name_picks_the_slot():
    assert tinyship.check(GOOD, TWO_MODELS, name="large").passed
    assert not tinyship.check(GOOD, TWO_MODELS, name="small").passed


def test_a_minimum_accuracy_decides_the_exit_code():
    assert [check(GOOD, "--eval", SAMPLES, "--min-accuracy", least).exit_code for least in (0.5, 1)] == [0, 1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"path_or_bytes": "absent.tflite"}, "Cannot read absent.tflite"),
        ({"profile": b'name = "board"\nruntme = "tflm"'}, "runtme"),
        ({"profile": TWO_MODELS}, "--name: small, large"),
        ({"min_accuracy": 0.5}, "needs an evaluation set"),
        ({"evaluation": SAMPLES, "static": True}, "leave out --static"),
        ({"evaluation": SAMPLES, "min_accuracy": 90}, "from 0 to 1"),
        ({"evaluation": GOOD}, "not a readable .npz"),
    ],
)
def test_wrong_usage_is_an_error_and_no_verdict(arguments, message):
    with pytest.raises(tinyship.TinyshipError, match=message):
        tinyship.check(**{"path_or_bytes": GOOD} | arguments)


def test_a_machine_without_the_runtime_names_the_ways_out(monkeypatch):
    monkeypatch.setattr(procedure, "available", lambda: ["litert"])
    with pytest.raises(tinyship.TinyshipError, match=r"--static.*litert.*Linux"):
        tinyship.check(GOOD)
    assert tinyship.check(GOOD, static=True).passed
