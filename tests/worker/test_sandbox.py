"""The tasks here run in the sandbox, which imports this module to warm up."""

import ctypes
import errno
import os
import signal
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests import needs
from tinyship_worker.sandbox import confinement
from tinyship_worker.sandbox.client import SandboxError, borrowed

if sys.platform != "linux":
    needs.missing("Linux")

left_behind = []


def warm_up(without=None):
    if without:
        setattr(confinement, f"_{without}", lambda: False)


def run(task, *arguments, cpu_seconds=30, without=()):
    with borrowed(__name__, *without) as sandbox:
        return sandbox.run(task, *arguments, cpu_seconds=cpu_seconds)


def attempt(action, *arguments):
    try:
        action(*arguments)
        yield "allowed"
    except OSError as error:
        yield errno.errorcode[error.errno]


def look_around():
    left_behind.append(1)
    yield {"environment": list(os.environ), "modules": list(sys.modules), "tasks": len(left_behind)}


def end_by(action, *arguments):
    yield "so far"
    os.write(2, b"last words\n")
    action(*arguments)


def spin():
    while True:
        pass


def idle():
    yield os.getpid()
    spin()


def test_the_outcome_names_the_layers():
    assert run(look_around).layers == ("rlimits", "landlock", "seccomp")


def test_a_child_inherits_no_secret_no_celery_and_nothing_of_the_last_task(monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
    for _ in range(2):
        (seen,) = run(look_around, without=[""]).answers
        assert "AWS_SECRET_ACCESS_KEY" not in seen["environment"]
        assert "celery" not in seen["modules"]
        assert seen["tasks"] == 1


@pytest.mark.parametrize(("without", "refusal"), [("landlock", "EPERM"), ("seccomp", "EACCES")])
def test_either_layer_alone_keeps_files_away(tmp_path, without, refusal):
    secret = tmp_path / "secret"
    secret.write_text("key")
    for action in (secret.read_bytes, secret.unlink, (tmp_path / "new").touch):
        outcome = run(attempt, action, without=[without])
        assert without not in outcome.layers
        assert outcome.answers == [refusal]
    assert list(tmp_path.iterdir()) == [secret]


@pytest.mark.parametrize("action", [socket.socket, socket.socketpair, os.fork])
def test_sockets_and_processes_cannot_be_made(action):
    assert run(attempt, action).answers == ["EPERM"]


def test_other_processes_cannot_be_signalled():
    assert run(attempt, os.kill, os.getpid(), 0).answers == ["EPERM"]


@pytest.mark.parametrize(("action", "name"), [((ctypes.string_at, 0), "SIGSEGV"), ((os.abort,), "SIGABRT")])
def test_a_crash_keeps_what_was_answered_and_printed(action, name):
    outcome = run(end_by, *action)
    assert (outcome.ending, outcome.signal) == ("crashed", name)
    assert (outcome.answers, outcome.printed) == (["so far"], ("last words",))
    assert run(look_around).ending == "returned"


def test_time_and_memory_are_limited():
    assert run(end_by, spin, cpu_seconds=1).ending == "out of time"
    assert run(end_by, bytearray, confinement.MEMORY_BYTES).ending == "out of memory"


def test_a_fault_in_the_task_is_no_outcome():
    with pytest.raises(SandboxError, match="ValueError"):
        run(end_by, int, "x")


@pytest.mark.parametrize("victim", ["child", "server"])
def test_a_kill_from_outside_is_no_outcome(victim):
    with pytest.raises(SandboxError), ThreadPoolExecutor(1) as pool, borrowed(__name__) as sandbox:
        running, server = pool.submit(sandbox.run, idle, cpu_seconds=30), sandbox.process.pid
        children = Path(f"/proc/{server}/task/{server}/children")
        while not (child := children.read_text().strip()) or "Seccomp:\t2" not in status(child):
            time.sleep(0.01)
        os.kill(server if victim == "server" else int(child), signal.SIGKILL)
        running.result()
    assert run(look_around).ending == "returned"


def test_a_fork_server_that_died_idle_is_replaced():
    with borrowed(__name__) as sandbox:
        sandbox.process.kill()
        sandbox.process.wait()
    assert run(look_around).ending == "returned"


def status(pid):
    return Path(f"/proc/{pid}/status").read_text()
