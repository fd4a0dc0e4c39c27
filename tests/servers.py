"""Real servers for tests, each on a free loopback port and stopped by the block that started it."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import contextmanager
from pathlib import Path

import psycopg

from tests import needs

PROGRAMS = Path(sys.executable).parent
MEMORY = Path("/dev/shm")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def until(condition, seconds=90, pause=0.05):
    """The first true result of `condition`."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(pause)
    return result


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def clean_environment(**variables):
    return {name: value for name, value in os.environ.items() if not name.startswith("TINYSHIP_")} | variables


class Daemon:
    """A server process that a test may also kill and start again on the same port."""

    stop_signal = signal.SIGTERM

    def __init__(self):
        self.port = free_port()
        # In memory where there is room: each test's database is hundreds of files, which disks delete slowly.
        roomy = MEMORY.is_dir() and shutil.disk_usage(MEMORY).free > 4 * 2**30
        self.folder = Path(tempfile.mkdtemp(prefix="tinyship-test-", dir=MEMORY if roomy else None))

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def stop(self, number=None):
        self.process.send_signal(number or self.stop_signal)
        self.process.wait(60)


class Redis(Daemon):
    def start(self):
        self.url = f"redis://127.0.0.1:{self.port}"
        options = ["--bind", "127.0.0.1", "--port", str(self.port), "--save", "", "--dir", self.folder]
        self.process = subprocess.Popen([needs.program("redis-server"), *options], stdout=subprocess.DEVNULL)
        until(lambda: listening(self.port))


class Postgres(Daemon):
    stop_signal = signal.SIGINT

    def start(self):
        # PostgreSQL refuses to run as root.
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "cwd": self.folder}
        if os.geteuid() == 0:
            shutil.chown(self.folder, "nobody")
            quiet["user"] = "nobody"
        data = self.folder / "data"
        if not data.exists():
            options = ["-D", data, "-U", "tinyship", "-A", "trust", "-E", "UTF8", "--no-sync"]
            subprocess.run([needs.program("initdb"), *options], check=True, **quiet)
        options = ["-D", data, "-p", str(self.port), "-h", "127.0.0.1", "-k", self.folder, "-c", "fsync=off"]
        self.process = subprocess.Popen([needs.program("postgres"), *options], **quiet)
        ready = [needs.program("pg_isready"), "-q", "-h", "127.0.0.1", "-p", str(self.port)]
        until(lambda: subprocess.run(ready).returncode == 0)

    def new_database(self):
        address, name = f"postgresql://tinyship@127.0.0.1:{self.port}", f"t{uuid.uuid4().hex}"
        with psycopg.connect(f"{address}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{address}/{name}"


class Live:
    """A running `tinyship serve`."""

    def __init__(self, process, data, program):
        self.process, self.data, self.program = process, data, program
        self.url = json.loads(process.stdout.readline())["url"]
        self.token = (data / "admin.token").read_text().strip()

    def run(self, *arguments, **variables):
        """The `tinyship` command against this server."""
        variables = {"TINYSHIP_URL": self.url, "TINYSHIP_TOKEN": self.token} | variables
        return run(self.program, *arguments, **variables)

    def json(self, *arguments):
        """The objects that a successful command prints under `--json`."""
        done = self.run(*arguments, "--json")
        assert done.returncode == 0, done.stdout + done.stderr
        return [json.loads(line) for line in done.stdout.splitlines()]


def run(program, *arguments, **variables):
    command = [PROGRAMS / program, *map(str, arguments)]
    environment = clean_environment(**variables)
    return subprocess.run(
        command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=300
    )


def refusal(done, status):
    """The one line that a command printed as it gave up."""
    assert (done.returncode, done.stdout) == (status, ""), done.stderr
    (line,) = done.stderr.splitlines()
    return line


@contextmanager
def serve(data, program="tinyship", **variables):
    command = [PROGRAMS / program, "serve", "--data", data, "--port", "0", "--json"]
    environment = clean_environment(**{"TINYSHIP_POLL_SECONDS": "1"} | variables)
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as process:
        try:
            yield Live(process, data, program)
        finally:
            process.terminate()
