"""Every console page with 1,000 devices and with 100,000, half-way through a rollout."""

import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from fastapi.testclient import TestClient

from benchmarks import measure, population
from tests.service.bench import V1, V2, Bench
from tinyship_service.audit import sequencer
from tinyship_service.audit.events import Event
from tinyship_service.audit.log import record

SIZES = (1_000, 100_000)
ROUNDS = 5
DEVICE = population.name(500)
PAGES = {
    "Overview": "/",
    "Releases": "/releases",
    "Upload": "/releases/new",
    "Release": "/releases/2",
    "Revoke?": "/releases/2/revoke",
    "Rollouts": "/rollouts",
    "Start a rollout": "/rollouts/new",
    "Dry run": "/rollouts/new?release=gesture@2",
    "Dry run, for one label": "/rollouts/new?release=gesture@2&where=site=lima",
    "Rollout": "/rollouts/1",
    "Roll back?": "/rollouts/1/rollback",
    "Devices": "/devices",
    "Devices, a later page": f"/devices?after={DEVICE}",
    "Devices, by label and version": "/devices?label=site=lima&runs=gesture@2",
    "Devices, a search that finds none": "/devices?search=nowhere",
    "Device": f"/devices/{DEVICE}",
    "Retire?": f"/devices/{DEVICE}/retire",
    "Audit": "/audit",
    "Audit, filtered": "/audit?event=rollout&model=gesture",
    "Log entry and proof": "/audit/entries/500",
    "Trace of a model": "/audit/trace?of=gesture@2",
    "Trace of a device": f"/audit/trace?of={DEVICE}",
}


def signed_in(bench: Bench, devices: int) -> TestClient:
    old, new = bench.publish(V1, version="1"), bench.publish(V2, version="2")
    population.fill(bench.server, devices, old["id"])
    number = bench.call("POST", "/rollouts", json={"releases": {"gesture": "2"}, "stages": [5, 60, 100]})[
        "id"
    ]
    about = {name: new[name] for name in ("model", "version", "profile", "sha256")}
    moved = population.move(bench.server, number, 0.55, failing=0.01)
    with bench.server.write("benchmark") as tx:
        for device in sorted(moved):
            record(tx, Event.DEVICE_CONFIRMED, device=device, release=new["id"], rollout=number, **about)
    while bench.call("GET", "/audit/checkpoint")["pending"]:
        sequencer.step(bench.server)
    for _ in range(5):
        bench.clock.advance(30)
        bench.step()
    bench.api.get(bench.call("POST", "/console/links")["path"])
    return bench.api


def load(browser: TestClient, path: str) -> None:
    browser.get(path, follow_redirects=False).raise_for_status()


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        benches = [stack.enter_context(Bench(Path(folder, str(size)), poll_seconds=3600)) for size in SIZES]
        browsers = list(map(signed_in, benches, SIZES))
        loads = {name: [partial(load, each, path) for each in browsers] for name, path in PAGES.items()}
        times = {name: measure.medians(both, ROUNDS) for name, both in loads.items()}
        cpu = {name: measure.medians(both[1:], ROUNDS, time.process_time)[0] for name, both in loads.items()}
    measure.table(
        "Console pages on SQLite, from request to last byte (ms)",
        ["Page", *(f"{size:,} devices" for size in SIZES), f"CPU at {SIZES[1]:,}", "Ratio"],
        (
            [name, *(f"{1e3 * seconds:.1f}" for seconds in (few, many, cpu[name])), f"{many / few:.1f}"]
            for name, (few, many) in times.items()
        ),
    )
    slowest = max((many for few, many in times.values() if many > 3 * few), default=0)
    what = "Slowest page that takes over 3x its time with 1,000 devices, ms"
    measure.target(what, 1e3 * slowest, at_most=200)


if __name__ == "__main__":
    main()
