"""A device folder with the real command, the real interpreter and a mock server on loopback."""

import json
import subprocess
import sys

from tests import needs
from tests.servers import clean_environment
from tinyship_device import Agent, enrolment
from tinyship_device.folder import Folder, Settings
from tinyship_protocol.documents import Runtime


def gesture(number):
    return (needs.DEMO_MODELS / f"gesture-v{number}.tflite").read_bytes()


class Board:
    def __init__(self, server, url, directory):
        self.server, self.url, self.directory = server, url, directory

    def enroll(self):
        folder, settings = Folder(self.directory), Settings(self.url)
        folder.create()
        with folder.storage(settings) as storage:
            enrolment.enroll(storage, self.server, self.server.token, "board", [*Runtime])
        folder.save(settings)
        return self

    def publish(self, number, version=None, **options):
        return self.server.publish(gesture(number), version or str(number), arena=2**16, **options)

    def take(self, published):
        self.server.roll_out(published)
        with Agent(self.directory, background=False) as agent:
            agent.sync()
        return self

    def start(self, *arguments, python=("-m", "tinyship_device"), **options):
        line = [sys.executable, *python, *map(str, arguments), "--dir", self.directory]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(line, env=clean_environment(), text=True, **pipes | options)

    def run(self, *arguments, **options):
        with self.start(*arguments, **options) as process:
            stdout, stderr = process.communicate(timeout=300)
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)

    def json(self, *arguments):
        done = self.run(*arguments, "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    @property
    def model(self):
        return Folder(self.directory).status()["models"]["wakeword"]
