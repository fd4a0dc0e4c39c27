"""What can befall a real process on real files."""

import errno
import hashlib
import os
import random
import resource
import signal
import subprocess
import threading
import time
from pathlib import Path

import pytest

from tests.device.board import gesture
from tinyship_device import Agent, DeviceError
from tinyship_protocol.failures import Failure
from tinyship_protocol.messages import Phase

# Pays for its imports once, then forks an agent for each line that it reads.
FORKER = """
import os, sys, tinyship_device.runtime.tflm
from tinyship_device import Agent
for _ in sys.stdin:
    if not (child := os.fork()):
        print(os.getpid(), flush=True)
        with Agent(sys.argv[2], background=False) as agent:
            while True:
                agent.sync()
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""
# As the wheel does on a model that it cannot survive.
CRASHING = """
import ctypes
from tinyship_device import cli
from tinyship_device.runtime import tflm
allocate = tflm.allocate
tflm.allocate = lambda data, *rest: ctypes.string_at(0) if data.endswith(b"fatal") else allocate(data, *rest)
cli.main()
"""


def test_sigkill_at_random_moments_never_costs_the_model(board, server):
    board.enroll().take(board.publish(1))
    chance, asked, versions, states = random.Random(0), threading.Event(), iter(range(2, 10**6)), set()

    def keep_ordering(directive):
        if server.next_order(server.last_check_in) is None:
            number = next(versions)
            server.roll_out(server.publish(gesture(1) + number.to_bytes(4) * 9000, str(number), arena=2**16))
            asked.set()
        return directive

    server.bend["check-in"] = keep_ordering
    with board.start(python=("-c", FORKER), stdin=subprocess.PIPE) as forker:
        for _ in range(40):
            asked.clear()
            print(file=forker.stdin, flush=True)
            child = int(forker.stdout.readline())
            try:
                assert asked.wait(60)
                time.sleep(chance.uniform(0, 0.04))
            finally:
                os.kill(child, signal.SIGKILL)
            assert int(forker.stdout.readline()) == -signal.SIGKILL
            model = board.model
            assert hashlib.sha256(Path(model["path"]).read_bytes()).hexdigest() == model["sha256"]
            states.add((model["state"], model["spare"] and model["spare"]["state"]))
    server.bend.clear()
    assert len(states) > 1
    assert board.take(board.publish(2, "last")).model["version"] == "last"


def test_model_that_kills_the_process_in_its_trial_is_reverted(board, server):
    board.enroll().take(board.publish(1))
    server.roll_out(server.publish(gesture(2) + b"fatal", "2", arena=2**16))

    def no_core():
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    codes = [board.run("sync", python=("-c", CRASHING), preexec_fn=no_core).returncode for _ in range(4)]
    assert codes == [-signal.SIGSEGV] * 3 + [0]
    assert (board.model["version"], board.model["state"]) == ("1", "confirmed")
    order = server.reported().order
    assert (order.phase, order.failure) == (Phase.REVERTED, Failure.TOO_MANY_ATTEMPTS)


def test_corrupted_active_bank_falls_back_and_is_mended(board, server):
    board.enroll().take(board.publish(1)).take(board.publish(2))
    order, server.order = server.order, None
    os.truncate(board.model["path"], 1000)
    assert (board.model["state"], board.model["fault"]) == ("empty", "bank corrupt")
    assert board.json("sync")["models"]["wakeword"]["version"] == "1"
    assert server.reported().fault == Failure.BANK_CORRUPT
    server.order = order
    assert board.json("sync")["models"]["wakeword"]["version"] == "2"


def test_deleted_files_are_survived(board):
    board.enroll().take(board.publish(1)).take(board.publish(2))
    for path in [Path(board.model["path"]), *board.directory.glob("boot-*")]:
        path.unlink()
    with Agent(board.directory, background=False) as agent:
        assert agent.model("wakeword").version == "1"
        agent.sync()
        assert agent.model("wakeword").version == "2"


def test_no_room_to_grow_keeps_the_model_and_says_why(board, server):
    """The kernel refuses the write here, as on a full disk, and no privilege is needed to set that up."""
    board.enroll().take(board.publish(1))
    server.roll_out(board.publish(2))
    done = board.run("sync", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000)))
    assert (done.returncode, "File too large" in done.stderr, board.model["version"]) == (2, True, "1")
    assert server.reported().order.failure == Failure.FLASH_FAILED
    assert board.json("sync")["models"]["wakeword"]["version"] == "2"


def test_disk_that_fills_at_any_write_keeps_the_model(board, server, monkeypatch):
    """On a copy-on-write file system even a preallocated file can meet ENOSPC."""
    board.enroll().take(board.publish(1))
    pwrite, left = os.pwrite, 0

    def filling(*arguments):
        nonlocal left
        if (left := left - 1) < 0:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return pwrite(*arguments)

    monkeypatch.setattr(os, "pwrite", filling)
    for room in range(1000):
        server.roll_out(server.publish(gesture(2) + bytes([room]), f"2.{room}", arena=2**16))
        left = room
        with Agent(board.directory, background=False) as agent:
            try:
                agent.sync()
            except DeviceError as error:
                assert "No space left" in str(error)
            if agent.model("wakeword").version != "1":
                assert agent.model("wakeword").version.startswith("2.")
                break
    assert 20 < room < 999


def test_file_system_that_turned_read_only_still_boots(board, monkeypatch):
    board.enroll().take(board.publish(1))
    real_open = os.open

    def read_only(path, flags, *rest):
        if flags & os.O_RDWR:
            raise OSError(errno.EROFS, os.strerror(errno.EROFS))
        return real_open(path, flags, *rest)

    monkeypatch.setattr(os, "open", read_only)
    with Agent(board.directory, background=False) as agent:
        agent.sync()
        assert agent.model("wakeword").version == "1"


def test_one_agent_owns_a_folder_at_a_time(board):
    with Agent(board.enroll().directory), pytest.raises(DeviceError, match="another agent owns"):
        Agent(board.directory).__enter__()
