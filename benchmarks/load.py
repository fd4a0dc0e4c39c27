"""HTTP servers under wrk, with the CPU time that each spends on a request."""

import os
import re
import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tests import servers

# Sends the requests in a file, one a line in hex, in turn from an offset.
SCRIPT = """
local file
function init(args) file = assert(io.open(args[1])); file:seek("set", tonumber(args[2])); file:read() end
local bytes = {}
for n = 0, 255 do bytes[string.format("%02x", n)] = string.char(n) end
function request()
  local line = file:read()
  if not line then file:seek("set", 0); line = file:read() end
  return (line:gsub("..", bytes))
end
function done(summary, latency)
  local e = summary.errors
  local errors = e.status + e.connect + e.read + e.write
  print("result", summary.requests, errors, latency:percentile(99), summary.bytes)
end
"""


class Run(NamedTuple):
    requests: int
    p99_seconds: float
    bytes: int


def request(method: str, path: str, headers: Mapping[str, str] | None = None, body: bytes = b"") -> bytes:
    fields = {"Host": "127.0.0.1", "Content-Length": len(body), **(headers or {})}
    lines = [f"{method} {path} HTTP/1.1", *(f"{name}: {value}" for name, value in fields.items()), "", ""]
    return "\r\n".join(lines).encode() + body


class Process(NamedTuple):
    pid: int
    port: int

    def cpu_seconds(self) -> float:
        """Of all its threads, in user and kernel mode."""
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def settle(self) -> None:
        """Wait until it has loaded what it loads at its start."""
        readings = [-1.0]

        def quiet() -> bool:
            readings.append(self.cpu_seconds())
            return readings[-1] - readings[-2] < 0.025

        servers.until(quiet, pause=0.5)


@contextmanager
def serving(command: Sequence[object], port: int, **variables: str) -> Iterator[Process]:
    environment = servers.clean_environment(**variables)
    with subprocess.Popen(list(map(str, command)), env=environment, stderr=subprocess.DEVNULL) as process:
        try:
            servers.until(lambda: servers.listening(port))
            yield Process(process.pid, port)
        finally:
            process.terminate()


class Traffic:
    """Requests for one server. Each run goes on where the last one stopped."""

    def __init__(self, file: Path, requests: Iterable[bytes]) -> None:
        lines = [each.hex() + "\n" for each in requests]
        self._file, self._script = file, file.with_suffix(".lua")
        self._file.write_text("".join(lines))
        self._script.write_text(SCRIPT)
        self._count, self._sent = len(lines), 0

    def run(self, server: Process, seconds: int, connections: int = 32) -> Run:
        offset = self._file.stat().st_size * (self._sent % self._count) // self._count
        options = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=30s", f"-s{self._script}"]
        command = ["wrk", *options, f"http://127.0.0.1:{server.port}", "--", self._file, str(offset)]
        printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        requests, errors, p99, size = (float(n) for n in re.search(r"^result(.*)", printed, re.M)[1].split())
        assert not errors, printed
        self._sent += int(requests)
        return Run(int(requests), p99 / 1e6, int(size))
