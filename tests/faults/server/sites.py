"""The two ways to run a server. Each starts again what has died, as Docker or systemd would."""

import os
import signal
import threading
from contextlib import ExitStack, contextmanager, suppress

import psutil
import redis

from tests import servers
from tests.deploy.compose import Stack
from tests.deploy.processes import Process, send


class Site(ExitStack):
    """Has `url`, `ca`, `disk`, `data`, `blobs` and the `parts` that can be killed."""

    @property
    def token(self):
        return (self.data / "admin.token").read_text()

    def _tend(self, processes):
        stop = threading.Event()

        def tend():
            while not stop.wait(0.5):
                for process in processes:
                    process.revive()

        (thread := threading.Thread(target=tend)).start()
        self.callback(thread.join)
        self.callback(stop.set)


class Cluster(Site):
    parts = ("api", "coordinator", "worker", "redis", "postgres")

    def __init__(self, disk, logs, replicas):
        super().__init__()
        scale = dict.fromkeys(("api", "coordinator", "worker"), replicas)
        self._stack = stack = self.enter_context(Stack(disk, logs, scale, TINYSHIP_POLL_SECONDS=1))
        self.url, self.disk, self.data, self.blobs = stack.url, disk, stack.data, stack.blobs
        self.ca = servers.until(lambda: stack.ca.exists() and stack.ca.read_text())
        (logs / "ca.pem").write_text(self.ca)
        os.environ["SSL_CERT_FILE"] = str(logs / "ca.pem")
        self._tend(stack.lasting)

    def processes(self, part):
        """For each replica, its first process and then its descendants."""
        return [container.family() for container in self._stack.containers[part]]

    @contextmanager
    def killed(self, part, chance):
        replicas = self._stack.containers[part]
        with ExitStack() as stack:
            for container in chance.sample(replicas, chance.randint(1, len(replicas))):
                stack.enter_context(container.killed())
            yield

    def wipe_broker(self):
        with redis.Redis.from_url(
            self._stack.containers["worker"][0].environment["TINYSHIP_BROKER"]
        ) as broker:
            broker.flushall()

    def wait_until_serving(self):
        self._stack.wait_until_healthy([*self._stack.containers["api"], *self._stack.containers["proxy"]])

    def wait_until_healthy(self):
        self._stack.wait_until_healthy()


class SingleNode(Site):
    parts = ("api", "coordinator", "worker", "server")

    def __init__(self, disk, logs):
        super().__init__()
        port, self.ca, self.disk, self.data = servers.free_port(), None, disk, disk / "data"
        self.url, self.blobs = f"http://127.0.0.1:{port}", self.data / "blobs"
        command = [servers.PROGRAMS / "tinyship", "serve", "--data", self.data, "--port", str(port)]
        environment = servers.clean_environment(TINYSHIP_POLL_SECONDS="1")
        self._server = Process(command, logs / "serve.log", env=environment)
        self.callback(self._server.stop)
        self._tend([self._server])
        self.wait_until_healthy()

    def processes(self, part):
        word = "tinyship_worker" if part == "worker" else part
        for process in self._server.family():  # a parent comes before its children
            with suppress(psutil.NoSuchProcess):
                if word in process.cmdline():
                    return [[process, *process.children(recursive=True)]]
        return []

    @contextmanager
    def killed(self, part, chance):
        """A child is not kept down: starting it again is the supervisor's work."""
        if part == "server":
            with self._server.killed():
                yield
        else:
            for first, *_ in self.processes(part):
                send([first], signal.SIGKILL)
            yield

    def wipe_broker(self):
        for message in (self.data / "broker").glob("*/*.json"):
            message.unlink(missing_ok=True)

    def wait_until_serving(self):
        servers.until(lambda: self.processes("api"))

    def wait_until_healthy(self):
        servers.until(lambda: all(map(self.processes, ("api", "coordinator", "worker"))))
