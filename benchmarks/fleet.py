"""An idle check-in beside gooseBit's idle poll, and what 100,000 devices do to it and to operators' calls.

gooseBit needs an environment of its own: GOOSEBIT_PYTHON names a Python that has `goosebit` and, as
our own server has, `uvloop` and `httptools`.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import httpx2
import psutil
from sqlalchemy import update

from benchmarks import load, measure, population
from benchmarks.load import Process, Traffic
from tests import servers
from tests.service.bench import V2, Bench
from tinyship_service.fleet import changes, diagnosis, inventory, notebook
from tinyship_service.fleet.inventory import DeviceQuery
from tinyship_service.rollouts import coordinator, preview, progress, starting
from tinyship_service.rollouts import plan as plans
from tinyship_service.rollouts.tables import RolloutRow
from tinyship_service.server import Server
from tinyship_service.settings import Settings

SMALL, LARGE = 1000, 100_000
ROUNDS, SECONDS = 2, 4
NEW = starting.NewRollout(releases={"gesture": "2"})
DOWNLOAD_BYTES = 4 * 2**20
GOOSEBIT_TABLES = """
from goosebit.db.config import TORTOISE_CONF
from tortoise import Tortoise, run_async
async def main():
    await Tortoise.init(config=TORTOISE_CONF)
    await Tortoise.generate_schemas()
run_async(main())
"""


@contextmanager
def goosebit(python: str, folder: Path) -> Iterator[tuple[Process, Traffic]]:
    variables = {"GOOSEBIT_DB_URI": f"sqlite://{folder}/goosebit.db", "GOOSEBIT_ARTIFACTS_DIR": str(folder)}
    subprocess.run(
        [python, "-c", GOOSEBIT_TABLES], env=os.environ | variables, check=True, capture_output=True
    )
    port = servers.free_port()
    command = [
        python,
        "-m",
        "uvicorn",
        "goosebit:app",
        "--host",
        "127.0.0.1",
        "--port",
        port,
        "--no-access-log",
    ]
    paths = [f"/DEFAULT/controller/v1/{population.name(n)}" for n in range(SMALL)]
    with load.serving(command, port, **variables) as process, httpx2.Client() as http:
        for path in paths:
            config = {"data": {"hw_boardname": "board", "hw_revision": "1", "sw_version": "1.0.0"}}
            http.put(f"http://127.0.0.1:{port}{path}/configData", json=config).raise_for_status()
        assert not http.get(f"http://127.0.0.1:{port}{paths[0]}").json()["_links"], "the poll is not idle"
        yield process, Traffic(folder / "goosebit.requests", (load.request("GET", path) for path in paths))


def fleet(folder: Path, count: int) -> Path:
    """Devices on version 1, with versions 2 and 3 signed. The last is large, by data after its end."""
    with Bench(folder, poll_seconds=3600) as bench:
        first = bench.publish()
        bench.publish(V2, version="2")
        bench.work(patches=True)
        bench.publish(V2 + os.urandom(DOWNLOAD_BYTES), version="3")
        population.fill(bench.server, count, first["id"])
    return folder / "data"


def server_on(data: Path) -> closing[Server]:
    return closing(Server(Settings(data=data, poll_seconds=3600)))


def in_rollout(data: Path, share: float) -> tuple[Path, set[str]]:
    """A copy in which version 2 has reached this share of the devices, and soaks."""
    copy = Path(shutil.copytree(data, data.with_name("in-rollout"), ignore=shutil.ignore_patterns("broker")))
    with server_on(copy) as server:
        with server.write("benchmark") as tx:
            rollout = starting.start(tx, NEW)
        return copy, population.move(server, rollout.id, share)


def credential(device: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {population.secret(device).hex()}"}


@contextmanager
def tinyship(data: Path, count: int, moved: set[str]) -> Iterator[tuple[Process, Traffic]]:
    with server_on(data) as server, server.read() as session:
        old, new, _ = plans.load(session).releases.values()
    requests = (
        load.request(
            "POST", "/device/v1/check-in", credential(d), population.check_in(d, new if d in moved else old)
        )
        for d in sorted(map(population.name, range(count)), key=population.secret)
    )
    port = servers.free_port()
    command = [sys.executable, "-m", "tinyship_service", "api"]
    with load.serving(command, port, TINYSHIP_DATA=str(data), TINYSHIP_PORT=str(port)) as process:
        yield process, Traffic(data / "check-in.requests", requests)


def cpu_each(contenders: Collection[tuple[Process, Traffic]], rounds: int, seconds: int) -> list[float]:
    """Each server's CPU seconds for one request, with all that it writes behind. They take turns."""
    before = [process.cpu_seconds() for process, _ in contenders]
    runs = [
        [traffic.run(process, seconds).requests for process, traffic in contenders] for _ in range(rounds)
    ]
    time.sleep(notebook.LONGEST_WAIT + 2)
    spent = [process.cpu_seconds() - start for (process, _), start in zip(contenders, before, strict=True)]
    return [cpu / sum(requests) for cpu, requests in zip(spent, zip(*runs, strict=True), strict=True)]


def check_ins(contenders: dict[str, tuple[Process, Traffic]]) -> None:
    for process, _ in contenders.values():
        process.settle()
    cost = dict(zip(contenders, cpu_each(contenders.values(), ROUNDS, SECONDS), strict=True))
    measure.table(
        f"Server CPU for an idle check-in: one process, SQLite, wrk -c32, {ROUNDS} runs of {SECONDS} s",
        ["Server", "µs"],
        ([name, f"{seconds * 1e6:,.0f}"] for name, seconds in cost.items()),
    )
    small, large, rolling, *peer = cost.values()
    if peer:
        measure.target("Share of gooseBit's CPU (the aim is 0.05)", small / peer[0], at_most=0.1)
    else:
        print("\ngooseBit was not measured: set GOOSEBIT_PYTHON.")
    measure.target(f"Cost with {LARGE:,} devices, over that with {SMALL:,}", large / small, at_most=1.5)
    measure.target("The same during a rollout", rolling / small, at_most=1.5)


def downloads(data: Path, process: Process, traffic: Traffic) -> None:
    """Check-ins alone, and beside four devices that fetch a large model again and again."""
    device, url = population.name(0), f"http://127.0.0.1:{process.port}/device/v1"
    with server_on(data) as server, server.write("benchmark") as tx:
        old, _, large = plans.load(tx).releases.values()
        changes.pin(tx, device, {"gesture": "3"})

    def ordered() -> bool:
        httpx2.post(f"{url}/check-in", content=population.check_in(device, old), headers=credential(device))
        return httpx2.get(f"{url}/blobs/{large.sha256}", headers=credential(device)).is_success

    servers.until(ordered)
    fetch = load.request("GET", f"/device/v1/blobs/{large.sha256}", credential(device))
    fetching = Traffic(data / "blob.requests", [fetch] * 2)
    alone = traffic.run(process, 1, 4)
    with ThreadPoolExecutor() as pool:
        fetched = pool.submit(fetching.run, process, 1, 4)
        beside = traffic.run(process, 1, 4)
    measure.table(
        "Check-ins beside downloads, wrk -c4",
        ["Downloads, MB/s", "Check-ins a second", "99th percentile, ms"],
        (
            [f"{size / 1e6:,.0f}", f"{run.requests:,}", f"{run.p99_seconds * 1e3:.1f}"]
            for size, run in ((0, alone), (fetched.result().bytes, beside))
        ),
    )
    repeated = load.request(
        "POST", "/device/v1/check-in", credential(device), population.check_in(device, old)
    )
    before = process.cpu_seconds()
    run = Traffic(data / "order.requests", [repeated] * 2).run(process, 1, 1)
    each = (process.cpu_seconds() - before) / run.requests
    print(f"\nA check-in that is answered with an order takes {each * 1e3:.1f} ms of CPU.")


def operator_calls(server: Server) -> dict[str, Callable[[], object]]:
    def reading(view: Callable[..., object], *arguments: object) -> Callable[[], object]:
        def call() -> object:
            with server.read() as session:
                return view(session, *arguments)

        return call

    def start() -> None:
        with server.write("benchmark") as tx:
            starting.start(tx, NEW)
            tx.rollback()

    def step() -> None:
        with server.write("benchmark") as tx:
            tx.execute(update(RolloutRow).values(due_at=0))
        coordinator.step(server)

    return {
        "Start a rollout": start,
        "A page of devices": reading(inventory.listing, DeviceQuery()),
        "A page by label": reading(inventory.listing, DeviceQuery(label=["site=lima"])),
        "A page by version": reading(inventory.listing, DeviceQuery(model="gesture", version="2")),
        "One device": reading(diagnosis.detail, population.name(0), server.clock()),
        "Fleet summary": reading(inventory.summary),
        "Rollout progress": reading(progress.detail, 1, server.clock()),
        "Dry run": reading(preview.preview, NEW),
        "The coordinator's step": step,
    }


def operations(small: Path, large: Path) -> None:
    with server_on(small) as few, server_on(large) as many:
        calls = operator_calls(few), operator_calls(many)
        cost = {
            name: measure.medians([each[name] for each in calls], 5, time.process_time) for name in calls[0]
        }
    measure.table(
        "CPU for an operator's call during a rollout, ms",
        ["Call", f"{SMALL:,} devices", f"{LARGE:,} devices", "Ratio"],
        ([name, f"{a * 1e3:.1f}", f"{b * 1e3:.1f}", f"{b / a:.1f}"] for name, (a, b) in cost.items()),
    )
    growth = {name: b / a for name, (a, b) in cost.items()}
    flat = max(ratio for name, ratio in growth.items() if name.startswith(("Start", "A page")))
    measure.target("Worst growth of starting a rollout or listing a page", flat, at_most=1.5)
    linear = max(growth["Rollout progress"], growth["The coordinator's step"])
    measure.target("Worst growth of progress or the coordinator's step", linear, at_most=LARGE / SMALL)


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        small, large = fleet(folder / "small", SMALL), fleet(folder / "large", LARGE)
        rolling, moved = in_rollout(large, 0.25)
        operations(in_rollout(small, 0.25)[0], rolling)
        with ExitStack() as stack:
            contenders = {
                f"tinyship, {SMALL:,} devices": tinyship(small, SMALL, set()),
                f"tinyship, {LARGE:,} devices": tinyship(large, LARGE, set()),
                f"tinyship, {LARGE:,} devices, in a rollout": tinyship(rolling, LARGE, moved),
            }
            if python := os.environ.get("GOOSEBIT_PYTHON"):
                contenders[f"gooseBit, {SMALL:,} devices"] = goosebit(python, folder)
            running = {name: stack.enter_context(contender) for name, contender in contenders.items()}
            check_ins(running)
            measure.table(
                "Memory of the API process, MB",
                ["Server", "Resident"],
                (
                    [name, psutil.Process(each.pid).memory_info().rss // 10**6]
                    for name, (each, _) in running.items()
                ),
            )
            megabytes = (large / "tinyship.db").stat().st_size // 10**6
            print(f"\nThe database of {LARGE:,} devices takes {megabytes} MB.")
            downloads(small, *next(iter(running.values())))


if __name__ == "__main__":
    main()
