"""A `tinyship serve` of the demo's own, whatever server the environment names."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tinyship.client import Client
from tinyship.errors import TinyshipError


@contextmanager
def serving(data: Path) -> Iterator[Client]:
    """An admin's client. The server stops with the block, or when this process dies."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TINYSHIP_")}
    log = data / "serve.log"
    with (
        log.open("w") as errors,
        subprocess.Popen(
            [sys.executable, "-P", "-m", "tinyship_service.tether", "tinyship", "serve", "--json"],
            env={
                **environment,
                "TINYSHIP_DATA": str(data),
                "TINYSHIP_PORT": "0",
                "TINYSHIP_POLL_SECONDS": "1",
            },
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            start_new_session=True,  # so that Ctrl-C stops the devices first
        ) as process,
    ):
        assert process.stdout
        if not (started := process.stdout.readline()):
            raise TinyshipError(f"The demo's server did not start. {log.read_text().strip()}")
        with Client(json.loads(started)["url"], (data / "admin.token").read_text()) as client:
            yield client
