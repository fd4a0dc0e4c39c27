"""A command that is cut short has given no answer, so it must not exit 1."""

import os
import signal
import subprocess

from tests.needs import DEMO_MODELS
from tests.servers import PROGRAMS

CHECK = [PROGRAMS / "tinyship", "check", "--static"]


def test_closed_pipe_exits_2_in_silence():
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as pipe:
        done = subprocess.run(
            [*CHECK, DEMO_MODELS / "gesture-v1.tflite"], stdout=pipe, stderr=subprocess.PIPE
        )
    assert (done.returncode, done.stderr) == (2, b"")


def test_ctrl_c_exits_2(tmp_path):
    os.mkfifo(model := tmp_path / "model.tflite")
    with subprocess.Popen([*CHECK, model], stderr=subprocess.PIPE) as process, model.open("wb"):
        process.send_signal(signal.SIGINT)
        assert (process.wait(60), process.stderr.read().strip()) == (2, b"Interrupted.")
