import json
import os
import shlex
import signal
import sys
import time
from pathlib import Path

import psutil
import pytest

from tests.device.board import gesture
from tests.servers import until
from tinyship_protocol.failures import Failure

IMPORTS = """
import atexit, sys
from tinyship_device import cli
atexit.register(lambda: print(*sys.modules, file=sys.stderr))
cli.main()
"""


def test_enroll_sync_and_status(board, server):
    assert (
        board.json("enroll", "--url", board.url, "--token", server.token, "--id", "a")["profile"] == "default"
    )
    published = board.publish(1)
    server.roll_out(published)
    assert "wakeword: 1, confirmed in bank A" in board.run("sync").stdout
    files = {path: path.stat().st_mtime_ns for path in board.directory.iterdir()}
    model = board.json("status")["models"]["wakeword"]
    assert (model["version"], model["sha256"], model["bank"]) == ("1", published.release.sha256.hex(), "A")
    assert (model["state"], Path(model["path"]).read_bytes()) == ("confirmed", gesture(1))
    assert files == {path: path.stat().st_mtime_ns for path in board.directory.iterdir()}
    assert not any(path.stat().st_mode & 0o077 for path in board.directory.glob("identity-*"))


@pytest.mark.parametrize("arguments", [["status"], ["sync", "--help"]])
def test_status_and_help_import_nothing_heavy(board, arguments):
    done = board.enroll().take(board.publish(1)).run(*arguments, python=("-c", IMPORTS))
    heavy = {"numpy", "cryptography", "ssl", "http", "tflite_micro", "ai_edge_litert"}
    assert (done.returncode, heavy & set(done.stderr.split())) == (0, set())


def test_reverted_release_is_a_no(board, server):
    server.roll_out(server.publish(b"not a model", "1"))
    done = board.enroll().run("sync", "--json")
    assert (done.returncode, json.loads(done.stdout)["models"]["wakeword"]["state"]) == (1, "empty")
    assert "did not load" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("status", "run `tinyship-device enroll`"),
        ("enroll --url {url} --token tsa_123 --id a", "not an enrolment token"),
        ("enroll --url {url} --token {token} --id ../a", "cannot be a device id"),
        ("enroll --url {url} --token {token} --id a --wipe", "add --yes"),
        ("run --program listen", "is not MODEL=COMMAND"),
    ],
)
def test_bad_input_gets_one_clear_message(board, server, arguments, words):
    done = board.run(*arguments.format(url=board.url, token=server.token).split())
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr
    assert "Traceback" not in done.stderr


def test_install_needs_no_server(board, server, tmp_path):
    (tmp_path / "release.zip").write_bytes(server.bundle(board.publish(1)))
    model = board.json("install", tmp_path / "release.zip")["models"]["wakeword"]
    assert (model["version"], model["state"], server.requests) == ("1", "confirmed", [])


def test_run_stops_on_a_signal_that_another_thread_receives(board):
    board.enroll().take(board.publish(1))
    with board.start("run", "--json") as process:
        try:
            process.stdout.readline()
            time.sleep(0.2)
            other = max(thread.id for thread in psutil.Process(process.pid).threads())
            os.kill(other, signal.SIGTERM)  # Linux prefers the thread whose id is given
            assert process.wait(30) == 0
        finally:
            process.kill()


def test_run_restarts_an_external_program_on_each_new_bank(board, server, tmp_path):
    seen = tmp_path / "seen"
    seen.touch()
    program = shlex.join(["sh", "-c", f'echo "$0" >> {seen}; exec sleep 600', "{path}"])
    health = shlex.join(
        [sys.executable, "-S", "-c", f"import sys; assert sys.argv[1] in open('{seen}').read()", "{path}"]
    )
    board.enroll().take(board.publish(1))
    old = board.model["path"]
    with board.start(
        "run", "--json", f"--program=wakeword={program}", f"--health=wakeword={health}"
    ) as process:
        try:
            assert json.loads(process.stdout.readline())["models"]["wakeword"]["version"] == "1"
            until(seen.read_text)
            server.roll_out(board.publish(2))
            new = json.loads(process.stdout.readline())["models"]["wakeword"]
        finally:
            process.terminate()
        assert process.wait(60) == 0
    assert (new["version"], seen.read_text().split()) == ("2", [old, new["path"]])


@pytest.mark.parametrize(("program", "why"), [("/no/such/program", "cannot start"), ("false", "status 1")])
def test_a_confirmed_model_whose_program_does_not_start_is_not_running(board, server, program, why):
    board.enroll().take(board.publish(1))
    done = board.run("sync", f"--program=wakeword={program}")
    assert (done.returncode, why in done.stderr) == (1, True)
    assert "not running" in board.run("status").stdout
    assert board.json("status")["models"]["wakeword"]["fault"] == "load failed"
    [report] = server.last_check_in.models
    assert (report.active, report.fault) == (None, Failure.LOAD_FAILED)

    assert board.json("sync", "--program=wakeword=sleep 600")["models"]["wakeword"]["fault"] is None
    assert server.last_check_in.models[0].active


def test_enrolling_under_another_id_names_the_one_left_behind(board, server):
    enroll = ["enroll", "--url", board.url, "--token", server.token, "--id"]
    assert [board.run(*enroll, "a").stderr for _ in range(2)] == ["", ""]
    assert "tinyship device retire a" in board.run(*enroll, "b").stderr


def test_a_mistyped_program_or_profile_is_pointed_out(board):
    board.enroll().take(board.publish(1))
    assert "has no model wakewrd" in board.run("sync", "--program=wakewrd=sleep 600").stderr
    assert "not signed for defualt" in board.run("sync", "--profile=defualt").stdout
