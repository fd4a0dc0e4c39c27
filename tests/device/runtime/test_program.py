import os
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.device.runtime.banks import ONES, Bank, install, times
from tests.servers import until
from tinyship_device.errors import BankInUse
from tinyship_device.runtime import Host, InferenceError, Program
from tinyship_protocol.documents import Runtime
from tinyship_protocol.failures import Failure, ProtocolError

pytestmark = pytest.mark.parametrize("runtime", [Runtime.LITERT], indirect=True)


class Script:
    """A shell program that notes each start: its process, its bank and its model's version."""

    def __init__(self, folder, body="exec sleep 120", before="", **options):
        self.log = folder / "starts"
        self.log.touch()
        note = f'{before}\necho $$ "$0" $TINYSHIP_MODEL_VERSION >> {self.log}\n{body}'
        ready = ["grep", "-qF", "{path}", str(self.log)]
        self.program = Program(["sh", "-c", note, "{path}"], **{"health_command": ready} | options)

    def starts(self):
        return [line.split() for line in self.log.read_text().splitlines()]

    def host(self):
        return closing(Host(programs={"m": self.program}))


def alive(pid):
    return Path("/proc", pid).exists()


def writable(bank):
    try:
        bank.write(times(9))
    except BankInUse:
        return False
    return True


def test_the_program_has_exited_before_it_starts_on_the_new_bank(stage, tmp_path):
    overlap = f"for p in $(cut -d' ' -f1 {tmp_path}/starts); do [ -e /proc/$p ] && exit 9; done"
    script = Script(tmp_path, before=overlap)
    with script.host() as host:
        install(host, m=stage(times(2), "a", "1"))
        assert not writable(Bank(tmp_path, "a"))
        install(host, m=stage(times(3), "b", "2"))
        assert writable(Bank(tmp_path, "a"))
        with pytest.raises(InferenceError, match="external program"):
            host.model("m").infer(ONES)
    banks = [str(Bank(tmp_path, name).path) for name in "ab"]
    assert [start[1:] for start in script.starts()] == [[banks[0], "1"], [banks[1], "2"]]
    assert not any(alive(start[0]) for start in script.starts())


def test_a_program_that_ignores_sigterm_is_killed(stage, tmp_path):
    script = Script(tmp_path, before="trap '' TERM", stop_seconds=0.1)
    with script.host() as host:
        install(host, m=stage(times(2)))
    assert not alive(script.starts()[0][0])


def test_a_daemon_that_the_program_left_is_stopped_too(stage, tmp_path):
    daemon = tmp_path / "daemon"
    script = Script(tmp_path, f"setsid sh -c 'echo $$ > {daemon}; exec sleep 120' &")
    with script.host() as host:
        install(host, m=stage(times(2)))
        pid = until(lambda: daemon.exists() and daemon.read_text().strip())
    assert not alive(pid)
    assert writable(Bank(tmp_path, "a"))


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (Program(["sh", "-c", "exit 3"], settle_seconds=60), "exited with status 3"),
        (Program(["/no/such/program"], settle_seconds=60), "cannot start .*No such file"),
        (Program(["sleep", "120"], ["false"], health_seconds=0.2), "did not succeed"),
        (Program(["sleep", "120"], ["sleep", "120"], health_seconds=0.2), "did not succeed"),
        (Program(["sleep", "120"], ["/no/such/check"]), "did not start"),
    ],
)
def test_an_unhealthy_program_fails_the_trial(stage, tmp_path, program, message):
    with (
        closing(Host(programs={"m": program})) as host,
        pytest.raises(ProtocolError, match=message) as caught,
    ):
        install(host, m=stage(times(2)))
    assert caught.value.code == Failure.HEALTH_CHECK_FAILED
    assert writable(Bank(tmp_path, "a"))


def test_a_model_that_fails_its_self_test_never_reaches_the_program(stage, tmp_path):
    script = Script(tmp_path)
    with script.host() as host, pytest.raises(ProtocolError, match="self-test"):
        install(host, m=stage(times(-2), signed=times(2)))
    assert script.starts() == []


def test_a_confirmed_program_is_started_again(stage, tmp_path):
    script = Script(tmp_path)
    with script.host() as host:
        install(host, m=stage(times(2)))
        os.kill(int(script.starts()[0][0]), signal.SIGKILL)
        assert until(lambda: script.starts()[1:])[0][1] == str(Bank(tmp_path, "a").path)


def test_the_program_does_not_outlive_a_killed_agent(stage, tmp_path):
    script, load = Script(tmp_path), stage(times(2))
    agent = f"""
import time, types
from tinyship_device.flash.files import HeldFile
from tinyship_device.runtime.program import Path, Program, RunningProgram
bank = HeldFile(Path({str(Bank(tmp_path, "a").path)!r}), {load.release.size})
running = RunningProgram({script.program!r}, bank, types.SimpleNamespace(model="m", version="1"))
running.keep_running()
time.sleep(120)
"""
    with subprocess.Popen([sys.executable, "-c", agent]) as process:
        pid = until(script.starts)[0][0]
        assert not writable(Bank(tmp_path, "a"))
        process.kill()
    until(lambda: writable(Bank(tmp_path, "a")))
    assert not alive(pid)


def test_a_program_is_down_for_as_long_as_it_cannot_be_started_again(stage, tmp_path):
    broken = tmp_path / "broken"
    script = Script(tmp_path, before=f"[ -e {broken} ] && exit 3", settle_seconds=0.5)
    with script.host() as host:
        install(host, m=stage(times(2)))
        assert host.trouble("m") == ""
        broken.touch()
        os.kill(int(script.starts()[0][0]), signal.SIGKILL)
        until(lambda: host.trouble("m") == "the program exited with status 3")
        broken.unlink()
        until(lambda: not host.trouble("m"))
