"""Upload to signed at a warm server, beside a fresh process that only loads and invokes the model."""

import itertools
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import measure
from benchmarks.corpus import SHARED
from tests import servers
from tinyship import Client

LOAD_AND_INVOKE = """
import sys
from tflite_micro import runtime
runtime.Interpreter.from_file(sys.argv[1], arena_size=2**21).invoke()
"""
TARGET_MODEL = "kws_ref_model"
MODELS = (TARGET_MODEL, "okay_nabu", "person_detect")
ROUNDS = 15


def compare(client: Client, name: str) -> list[float]:
    file = next((SHARED / "models" / "good").rglob(f"{name}.tflite"))
    versions = itertools.count()

    def publish() -> None:
        # New bytes each time, so that nothing is stored already. A model may carry trailing data.
        version = str(next(versions))
        release = client.publish(file.read_bytes() + version.encode(), name, version)
        assert release["status"] == "signed", release

    def peer() -> None:
        subprocess.run([sys.executable, "-c", LOAD_AND_INVOKE, file], check=True)

    def settle() -> None:
        time.sleep(0.3)  # the worker compresses each new release, which must not slow the peer

    publish()
    ours, _, theirs = measure.medians([publish, settle, peer], ROUNDS)
    return [ours, theirs]


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        servers.serve(Path(folder)) as live,
        Client(live.url, live.token) as client,
    ):
        seconds = {name: compare(client, name) for name in MODELS}
    measure.table(
        f"Upload to signed, median of {ROUNDS}",
        ["Model", "Upload to signed, ms", "Fresh load and invoke, ms", "Ratio"],
        ([name, f"{a * 1e3:.0f}", f"{b * 1e3:.0f}", f"{a / b:.2f}"] for name, (a, b) in seconds.items()),
    )
    ours, theirs = seconds[TARGET_MODEL]
    measure.target(f"Ratio for {TARGET_MODEL}", ours / theirs, at_most=1)


if __name__ == "__main__":
    main()
