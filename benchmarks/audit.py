"""The audit log on SQLite at two sizes: appending, proving, searching, export and verify."""

import hashlib
import json
import math
import multiprocessing
import random
import re
import shutil
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

from sqlalchemy import insert, text

from benchmarks import measure
from tinyship.exported import ExportedLog
from tinyship_protocol.log import entries
from tinyship_protocol.log.entries import Event
from tinyship_service import setup
from tinyship_service.audit import exporting, proofs, search, sequencer, tracing
from tinyship_service.audit.log import record
from tinyship_service.audit.tables import PendingRow
from tinyship_service.server import Server
from tinyship_service.settings import Settings

SIZES = (100_000, 1_000_000)
DEVICES = 50_000
ROUNDS = 41


def digest(version: int) -> str:
    return hashlib.sha256(b"%d" % version).hexdigest()


def report(number: int, now: float) -> bytes:
    """The fleet confirms one version after another, each in the same scattered order. A few revert."""
    version, device = number // DEVICES + 1, f"dev-{number * 7919 % DEVICES:06}"
    details = {"device": device, "model": "wakeword", "version": f"1.{version}", "profile": "default"}
    details |= {"release": version, "sha256": digest(version), "order": f"{number:032x}", "rollout": version}
    event = Event.DEVICE_CONFIRMED if number % 5003 else Event.DEVICE_REVERTED
    return entries.encode(now, f"device:{device}", event, details)


def grow(server: Server, size: int) -> None:
    """The sequencer's own batches and checkpoints, but with no queue and one commit, to save time."""
    with server.write("benchmark") as tx:
        tx.execute(text("PRAGMA cache_size=-500000"))
        log = sequencer.Appender(server, tx)
        for first in range(search.size(tx), size, sequencer.BATCH):
            log.extend(report(n, tx.now) for n in range(first, min(first + sequencer.BATCH, size)))
            log.sign()
    server.close()  # what is measured gets connections with the usual cache


def append_batch(server: Server, size: int) -> float:
    """The sequencer's CPU seconds for each entry of a full batch."""
    with server.write("benchmark") as tx:
        rows = [{"entry": report(size + n, tx.now)} for n in range(sequencer.BATCH)]
        tx.connection().execute(insert(PendingRow), rows)
    began = time.process_time()
    sequencer.step(server)
    return (time.process_time() - began) / sequencer.BATCH


def append_one(server: Server) -> None:
    with server.write("benchmark") as tx:
        record(tx, Event.DEVICE_LABELLED, device="dev-000001", labels={"site": "a"})
    sequencer.step(server)


def read(server: Server, size: int, question: Callable[..., object]) -> None:
    with server.read() as session:
        question(session, size)


def listing(**filters: object) -> Callable[..., object]:
    return lambda session, _: search.listing(session, search.EntryQuery.model_validate(filters))


QUESTIONS: dict[str, Callable[..., object]] = {
    "Inclusion proof": lambda session, size: proofs.inclusion(session, random.randrange(size)),
    "Consistency proof": lambda session, size: proofs.consistency(session, random.randrange(1, size)),
    "Newest 100 entries": listing(),
    "100 of one family and model": listing(event="device", model="wakeword"),
    "A rare event of the only model": listing(event="release.uploaded", model="wakeword"),
    "Trace a model, 100 runs": lambda session, size: tracing.of_model(session, digest(size // DEVICES)),
    "Trace a device": lambda session, _: tracing.of_device(session, "dev-000777", time.time()),
}


def export(data: Path) -> None:
    with closing(Server(Settings(data=data))) as server, (data / "log.jsonl").open("wb") as file:
        with server.read() as session:
            size = proofs.head(session).size
        file.writelines(exporting.log(server, size))


def verify(data: Path) -> None:
    ExportedLog(data / "log.jsonl").verify(data / "root.pub")


def parse_and_hash(data: Path) -> None:
    with (data / "log.jsonl").open("rb") as file:
        for line in file:
            json.loads(line)
            hashlib.sha256(line).digest()


def costs(job: Callable[[Path], None], data: Path) -> tuple[float, float]:
    """CPU seconds, and the peak resident megabytes of this process."""
    began = time.process_time()
    job(data)
    peak = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    return time.process_time() - began, int(peak) / 1024


def alone(job: Callable[[Path], None], data: Path) -> tuple[float, float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(costs, job, data).result()


def main() -> None:
    random.seed(0)
    with tempfile.TemporaryDirectory() as folder:
        small, large = (Path(folder) / str(size) for size in SIZES)
        with closing(Server(Settings(data=small))) as server:
            setup.prepare(server)
            grow(server, SIZES[0])
        shutil.copytree(small, large)
        with closing(Server(Settings(data=small))) as one, closing(Server(Settings(data=large))) as other:
            grow(other, SIZES[1])
            compare_calls(list(zip((one, other), SIZES, strict=True)))
        compare_streams(small, large)


def compare_calls(logs: list[tuple[Server, int]]) -> None:
    calls = {"Append one entry and sign": [partial(append_one, server) for server, _ in logs]}
    calls |= {name: [partial(read, *log, question) for log in logs] for name, question in QUESTIONS.items()}
    seconds = {name: measure.medians(pair, ROUNDS, time.process_time) for name, pair in calls.items()}
    rows = {**seconds, "Append in a batch, each entry": [append_batch(*log) for log in logs]}
    measure.table(
        "Audit log: CPU ms for one call",
        ["", *(f"{size:,} entries" for size in SIZES), "Growth"],
        ((name, f"{a * 1e3:.3f}", f"{b * 1e3:.3f}", f"{b / a:.2f}x") for name, (a, b) in rows.items()),
    )
    growth = max(b / a for name, (a, b) in seconds.items() if re.search("Append|proof", name))
    logarithmic = math.log(SIZES[1]) / math.log(SIZES[0])
    measure.target("Worst growth of appending and proving; linear would be 10", growth, at_most=logarithmic)


def compare_streams(small: Path, large: Path) -> None:
    spent = {job: (alone(job, small), alone(job, large)) for job in (export, verify, parse_and_hash)}
    measure.table(
        f"Audit log: whole files ({(large / 'log.jsonl').stat().st_size / 1e6:.0f} MB at the larger size)",
        ["", *(f"{what}, {size:,}" for size in SIZES for what in ("CPU s", "Peak MB"))],
        (
            (
                job.__name__.replace("_", " ").capitalize(),
                *(f"{figure:.2f}" for cost in pair for figure in cost),
            )
            for job, pair in spent.items()
        ),
    )
    memory = max(spent[job][1][1] / spent[job][0][1] for job in (export, verify))
    measure.target("Peak memory of export and verify, larger log to smaller", memory, at_most=1.1)
    ratio = max(ours[0] / bare[0] for ours, bare in zip(spent[verify], spent[parse_and_hash], strict=True))
    measure.target("Verify, to only parsing and hashing the same file", ratio, at_most=3)


if __name__ == "__main__":
    main()
