"""docker-compose.yml without Docker: each container's command and environment, as a plain process.

Only places change. A container gets a loopback address of its own, and a folder that stands for its root,
in which only its own volumes are linked. What an image brings is taken from this machine.
"""

import json
import os
import re
import shutil
import signal
import socketserver
import struct
import subprocess
import tempfile
import threading
from contextlib import ExitStack
from pathlib import Path

from tests import needs, servers
from tests.deploy.processes import Process, loopback_network

DEPLOY = needs.ROOT / "deploy"
ORDER = ("postgres", "redis", "setup", "api", "coordinator", "worker", "proxy")


def compose(folder, *arguments, files=()):
    """Compose on the project's file, with the .env in `folder`."""
    named = [part for file in (needs.ROOT / "docker-compose.yml", *files) for part in ("--file", file)]
    command = [needs.program("docker-compose"), "--project-directory", folder, *named, *arguments]
    return subprocess.run(command, env={"HOME": str(folder)}, capture_output=True, text=True)


def configuration(folder, domain="localhost", files=(), **variables):
    """The services, as Compose reads them once `make-env` has run and `variables` were added."""
    subprocess.run([DEPLOY / "make-env", domain], cwd=folder, check=True, stdout=subprocess.DEVNULL)
    with (folder / ".env").open("a") as file:
        file.writelines(f"{name}={value}\n" for name, value in variables.items())
    done = compose(folder, "config", "--format", "json", files=files)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return json.loads(done.stdout.replace("$$", "$"))


class Container(Process):
    def __init__(self, stack, name, number, address):
        self.name, self.address, self._stack = name, address, stack
        self.service = service = stack.services[name]
        self.root = stack.folder / f"{name}-{number}"
        (self.root / "tmp").mkdir(parents=True)
        for volume in service.get("volumes", ()):
            stack.volume(volume["source"]).mkdir(parents=True, exist_ok=True)
            link = Path(self.here(volume["target"]))
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(stack.volume(volume["source"]))
        given = {key: self.here(value) for key, value in service["environment"].items() if value is not None}
        self.environment = {"PATH": os.environ["PATH"], "HOME": str(self.root / "tmp"), **given}
        command, self._user = self._command(service["command"]), None
        if prepare := getattr(self, f"_prepare_{name}", None):
            command += prepare()
        log = stack.logs / f"{self.root.name}.log"
        stop_signal = signal.SIGINT if name == "postgres" else signal.SIGTERM
        super().__init__(command, log, stop_signal, env=self.environment, cwd=self.root, user=self._user)

    def here(self, text):
        """A path or an address in the container, as it is on this machine."""
        if text.startswith("/"):
            return f"{self.root}{text}"
        text = re.sub(r"(?<=@)\w+(?=:\d)", lambda host: self._stack.containers[host[0]][0].address, text)
        return re.sub(r"^0\.0\.0\.0$|\blocalhost\b", self.address, text)

    def run(self, *command, **options):
        """As `docker compose run` or `exec` would."""
        options = {"env": self.environment, "cwd": self.root, "user": self._user} | options
        return subprocess.run(self._command(command), capture_output=True, timeout=120, **options)

    def healthy(self):
        kind, *test = self.service["healthcheck"]["test"]
        return self.run(*(["sh", "-c", *test] if kind == "CMD-SHELL" else test)).returncode == 0

    def _command(self, command):
        program, *arguments = command
        ours = servers.PROGRAMS / program
        return [ours if ours.exists() else needs.program(program), *map(self.here, arguments)]

    def _prepare_redis(self):
        return ["--bind", self.address]

    def _prepare_postgres(self):
        """What the image does at its first start."""
        data, password = self._stack.volume("database"), self.root / "tmp" / "password"
        password.write_text(self.environment["POSTGRES_PASSWORD"])
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            self._user = "nobody"
            shutil.chown(data, self._user)
        user = self.environment["POSTGRES_USER"]
        options = ["-U", user, "--pwfile", "/tmp/password", "-A", "scram-sha-256", "-E", "UTF8", "--no-sync"]
        self.run("initdb", *options, check=True)
        self.run("postgres", "--single", "postgres", input=f"CREATE DATABASE {user}\n".encode(), check=True)
        return ["-h", self.address, "-k", ""]

    def _prepare_proxy(self):
        """It listens on its own address, asks the stack for the API's, and never asks a public CA."""
        text = (DEPLOY / "Caddyfile").read_text()
        for line, added in {
            "admin off": f"default_bind {self.address}\nlocal_certs",
            "versions ipv4": f"resolvers {self._stack.resolver}",
        }.items():
            assert text.count(line) == 1
            text = text.replace(line, f"{line}\n{added}")
        file = Path(self.here("/etc/caddy/Caddyfile"))
        file.parent.mkdir(parents=True)
        file.write_text(text)
        return []


class Stack(ExitStack):
    """`docker compose up --wait`, with `scale` for --scale and `variables` for .env."""

    def __init__(self, folder=None, logs=None, scale=None, files=(), **variables):
        super().__init__()
        with ExitStack() as undo:
            undo.push(self)
            self.folder = folder or Path(self.enter_context(tempfile.TemporaryDirectory(prefix="tinyship-")))
            self.folder.chmod(0o755)
            self.logs, network = logs or self.folder, loopback_network()
            self.services = configuration(self.folder, f"{network}.1", files, **variables)["services"]
            self.resolver = self._resolve_api(f"{network}.53")
            self.containers, addresses = {}, (f"{network}.{number}" for number in range(2, 53))
            for name in ORDER:
                self.containers[name] = [
                    Container(self, name, number, f"{network}.1" if name == "proxy" else next(addresses))
                    for number in range((scale or {}).get(name, 1))
                ]
            self._start()
            undo.pop_all()
        self.url = f"https://{network}.1:8443"
        self.ca = self.volume("certificates") / "caddy/pki/authorities/local/root.crt"
        self.data, self.blobs = self.volume("data"), self.volume("blobs")

    def volume(self, name):
        return self.folder / "volumes" / name

    @property
    def lasting(self):
        return [c for name in ORDER for c in self.containers[name] if c.service["restart"] != "no"]

    def wait_until_healthy(self, containers=None):
        for container in self.lasting if containers is None else containers:
            try:
                servers.until(container.healthy, pause=0.3)
            except AssertionError:
                raise AssertionError(
                    f"{container.name} is not healthy: {container.log.read_text()[-4000:]}"
                ) from None

    def _start(self):
        for name in ORDER:
            for other, need in self.services[name].get("depends_on", {}).items():
                assert ORDER.index(other) < ORDER.index(name)
                if need["condition"] == "service_healthy":
                    self.wait_until_healthy(self.containers[other])
                if need["condition"] == "service_completed_successfully":
                    (first,) = self.containers[other]
                    assert first.wait() == 0, first.log.read_text()
            for container in self.containers[name]:
                container.start()
                self.callback(container.stop)
        self.wait_until_healthy()

    def _resolve_api(self, address):
        """Docker's name server gives an address for each replica that runs. This one does so for any name."""

        def answer(request, sender, _):
            query, socket = request
            question = query[12 : query.index(b"\0", 12) + 5]
            running = [api.address for api in self.containers["api"] if api.running]
            header = query[:2] + struct.pack("!5H", 0x8180, 1, len(running), 0, 0)
            record = struct.pack("!3HIH", 0xC00C, 1, 1, 0, 4)
            records = b"".join(record + bytes(map(int, each.split("."))) for each in running)
            socket.sendto(header + question + records, sender)

        server = self.enter_context(socketserver.UDPServer((address, 0), answer))
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        self.callback(server.shutdown)
        return "{}:{}".format(*server.server_address)
