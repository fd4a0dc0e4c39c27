"""A server that has been in use for a while, and the files that its operators bring to it."""

import shutil
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sqlalchemy import update

from benchmarks import population
from tests.delta.models import convert, trained, tuned
from tests.gate.builder import build, op, tensor
from tests.service.bench import V1, V2, Bench
from tinyship_service.rollouts.tables import CoverageRow, RolloutRow, State

DAY = 86400
RECOUNT_SECONDS = 15  # between two old rollouts, as the coordinator spreads them for a large fleet


class Size(NamedTuple):
    devices: int
    labelled: int  # rows in the label sheet
    releases: int  # each with its rollout
    layers: tuple[int, ...]  # the widths of the model `dense`
    samples: int  # in the evaluation set of `gesture`

    def __str__(self) -> str:
        model = sum(a * b for a, b in zip(self.layers, self.layers[1:], strict=False))
        return (
            f"{self.devices:,} devices, {self.releases} releases and rollouts, {model:,} weights, "
            f"{self.samples:,} samples, {self.labelled:,} rows of labels"
        )


SMALL = Size(100, 100, 2, (24, 24, 8), 100)
LARGE = Size(100_000, 25_000, 200, (2048,) * 6, 10_000)


def write_files(folder: Path, size: Size) -> None:
    """Those that a command uses up come twice, numbered 1 and 2."""
    weights, rng = trained(0, *size.layers), np.random.default_rng(0)
    accelerated = op("ethos-u", [tensor([4], "int8", 0.1)], [tensor([4], "int8", 0.1)], custom=b"\x01")
    (folder / "npu.tflite").write_bytes(build(accelerated))
    (folder / "gesture.tflite").write_bytes(V1)
    with np.load(Path(__file__).parents[1] / "cli/tinyship/demo/models/gesture-eval.npz") as known:
        rows = rng.integers(len(known["y"]), size=size.samples)
        np.savez(folder / "set.npz", x=known["x"][rows], y=known["y"][rows])
    for n in (1, 2):
        (folder / f"dense{n}.tflite").write_bytes(convert(tuned(weights, n / 1000)))
        (folder / f"npu{n}.toml").write_text(f'name = "npu{n}"\ncustom_operators = ["ethos-u"]')
        lines = (f"{population.name(d)},batch-{(d + n) % 50}\n" for d in range(size.labelled))
        (folder / f"labels{n}.csv").write_text("device,batch\n" + "".join(lines))


def write_history(folder: Path, size: Size) -> None:
    """A rollout of `gesture` every day. The fleet runs the last, and next1 and next2 are signed."""
    with Bench(folder, poll_seconds=3600) as bench:
        bench.clock.advance(-DAY * size.releases)
        for version in range(size.releases):
            release = bench.publish(V1, version=str(version))
            bench.call("POST", "/rollouts", json={"releases": {"gesture": str(version)}})
            bench.clock.advance(DAY)
        for n in (1, 2):
            bench.publish(V2, version=f"next{n}")
        bench.work(patches=True)
        bench.clock.now = time.time()
        with bench.server.write("benchmark") as tx:
            recount = tx.now + RECOUNT_SECONDS * (size.releases - RolloutRow.id)
            tx.execute(update(RolloutRow).values(state=State.COMPLETE, stage=2, due_at=recount))
            tx.execute(update(CoverageRow).values(proven=True))
        population.fill(bench.server, size.devices, release["id"])
    shutil.rmtree(bench.server.settings.broker)  # its jobs are done
