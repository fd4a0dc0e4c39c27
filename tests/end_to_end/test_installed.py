"""The product as users get it: installed outside the checkout, and driven only through its commands."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from tflite_micro import runtime

from tests import needs, servers

INFER = """
import json, sys, numpy, tinyship_device
with tinyship_device.Agent(sys.argv[1]) as agent:
    model = agent.model("wakeword")
    frames = numpy.array(json.loads(sys.argv[2]), "int8")
    print(json.dumps([model.infer(frame).tolist() for frame in frames]))
"""


def uv(*arguments, folder):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *arguments], cwd=folder, check=True)


def install(folder, requirement):
    """The programs of a new environment that holds only `requirement`."""
    folder.mkdir()
    uv("venv", "--python", sys.executable, folder=folder)
    pins = ["--constraint", needs.ROOT / "constraints.txt"]
    uv("pip", "install", "--python", ".venv", *pins, requirement, folder=folder)
    return folder / ".venv" / "bin"


def wheel(project, folder):
    uv("build", "--wheel", "--python", sys.executable, "--out-dir", folder, project, folder=folder.parent)
    return str(next(folder.glob("*.whl")))


def direct_outputs(file, frames):
    interpreter = runtime.Interpreter.from_file(str(file), arena_size=2**20)
    for frame in frames:
        interpreter.set_input(frame, 0)
        interpreter.invoke()
        yield interpreter.get_output(0).tolist()


@pytest.mark.parametrize("source", ["wheel", "git URL, with a slim device"])
def test_two_versions_reach_a_device_and_answer_as_tflm_does(tmp_path, monkeypatch, source):
    pair = needs.shared() / "pairs" / "mww-nabu-v2"
    monkeypatch.chdir(tmp_path)
    if source == "wheel":
        server = device = install(tmp_path / "server", wheel(needs.ROOT, tmp_path / "dist"))
    else:
        server = install(tmp_path / "server", f"git+{needs.ROOT.as_uri()}")
        device = install(tmp_path / "device", wheel(needs.ROOT / "device_agent", tmp_path / "dist"))
        installed = {path.name for path in device.parent.glob("lib/*/site-packages/*")}
        assert not installed & {"fastapi", "celery", "sqlalchemy", "tinyship_service"}

    def on_device(*arguments):
        done = servers.run(device / "tinyship-device", *arguments, "--dir", "flash", "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout.splitlines()[-1])

    banks = []
    with servers.serve(tmp_path / "data", program=server / "tinyship") as live:
        (enrolment,) = live.json("enroll-token", "create")
        on_device("enroll", "--url", live.url, "--token", enrolment["token"], "--id", "kitchen")
        for version, file in enumerate([pair / "old.tflite", pair / "new.tflite"], 1):
            (release,) = live.json("publish", file, "--name", "wakeword", "--version", version)
            live.json("rollout", "start", f"wakeword@{version}", "--stages", "100")
            on_device("sync")

            slot = on_device("status")["models"]["wakeword"]
            assert (slot["version"], slot["state"]) == (str(version), "confirmed")
            assert slot["sha256"] == release["sha256"]
            assert Path(slot["path"]).read_bytes().startswith(file.read_bytes())
            banks.append(slot["bank"])

            shape = release["report"]["summary"]["inputs"][0]["shape"]
            frames = np.random.default_rng(version).integers(-128, 128, (100, *shape), dtype=np.int8)
            done = servers.run(device / "python", "-c", INFER, "flash", json.dumps(frames.tolist()))
            assert json.loads(done.stdout) == list(direct_outputs(file, frames)), done.stderr

        story = {
            "release.uploaded",
            "release.verdict",
            "release.signed",
            "rollout.started",
            "device.confirmed",
        }
        servers.until(lambda: story <= {entry["event"] for entry in live.json("audit", "list")})
    assert sorted(banks) == ["A", "B"]
