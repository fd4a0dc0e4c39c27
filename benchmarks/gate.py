"""The static gate against its peers: what each refuses, how long it takes, and how it scales."""

import gc
import os
import signal
import time
import tracemalloc
from collections import Counter
from functools import partial
from statistics import geometric_mean

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from tflite_micro import runtime

from benchmarks.corpus import SHARED
from benchmarks.measure import medians, table, target
from tests.gate.builder import build, constant, op, tensor
from tinyship_gate.static import check

MODELS = SHARED / "models"
ARENA_BYTES = 2**24  # enough for every good model, so that TFLM refuses none for want of room
HANG_SECONDS = 3
LINEAR = 12.5  # ten times, and a quarter more for a model that outgrows the caches


def on_gate(data):
    if not check(data).passed:
        raise ValueError("refused")


def on_tflm(data):
    runtime.Interpreter.from_bytes(data, arena_size=ARENA_BYTES).invoke()


def on_litert(data):
    interpreter = Interpreter(model_content=data)
    interpreter.allocate_tensors()
    interpreter.invoke()


def outcome(tool, data):
    """In a child, since the peers crash on some of these."""
    if not (child := os.fork()):
        try:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            signal.alarm(HANG_SECONDS)
            tool(data)
            os._exit(0)
        finally:
            os._exit(1)
    return {0: "accepted", 1: "refused"}.get(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), "crashed")


def refusals(good, bad):
    tools = {
        "Static gate": on_gate,
        "TFLM, load and invoke": on_tflm,
        "LiteRT, allocate and invoke": on_litert,
    }
    for name, tool in tools.items():
        counts = Counter(outcome(tool, data) for data in bad)
        wrong = sum(outcome(tool, data) != "accepted" for data in good)
        yield name, counts["refused"], counts["crashed"], counts["accepted"], wrong


def compare_refusals():
    good = [path.read_bytes() for path in MODELS.glob("good/**/*.tflite")]
    bad = [
        path.read_bytes() for kind in ("broken", "unsupported") for path in MODELS.glob(f"{kind}/*.tflite")
    ]
    rows = list(refusals(good, bad))
    columns = ["Tool", "Bad refused", "Crashed or hung", "Bad accepted", "Good not run"]
    table(f"Refusals, of {len(bad)} bad and {len(good)} good models", columns, rows)
    target("Bad models that the gate refuses, %", 100 * rows[0][1] / len(bad), at_least=100)
    target("Good models that the gate refuses", rows[0][-1], at_most=0)


def parse(data):
    return schema.ModelT.InitFromPackedBuf(data, 0)


def compare_speed():
    rows, ratios = [], []
    for path in sorted(MODELS.glob("good/**/*.tflite")):
        if len(data := path.read_bytes()) > 30_000:
            ours, theirs = medians([partial(check, data), partial(parse, data)], 21, time.process_time)
            ratios.append(ours / theirs)
            rows.append(
                (
                    path.stem,
                    len(data) // 1000,
                    f"{ours * 1e3:.2f}",
                    f"{theirs * 1e3:.2f}",
                    f"{ratios[-1]:.2f}",
                )
            )
    table("The whole static gate", ["Model", "KB", "Gate, ms", "Object API's parse, ms", "Ratio"], rows)
    target("Gate / parse, geometric mean", geometric_mean(ratios), at_most=0.5)


def chain(size, width):
    """A model of about `size` bytes: per-channel int8 layers, each `width` wide."""
    weights = np.random.default_rng(0).integers(-127, 128, (width, width))
    layers, source = [], tensor([1, width], "int8", 0.1)
    for _ in range(size // (width * width + 28 * width + 270)):
        result = tensor([1, width], "int8", 0.1)
        operands = [
            source,
            constant(weights, "int8", [0.01] * width),
            constant([0] * width, "int32", [0.001] * width),
        ]
        layers.append(op("FULLY_CONNECTED", operands, [result], "FullyConnected"))
        source = result
    return build(*layers), len(layers)


def peak_bytes(data):
    tracemalloc.start()
    on_gate(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def measure_growth():
    largest = max(path.stat().st_size for path in MODELS.rglob("*.tflite"))
    rows, slowdowns, swellings = [], [], []
    for width in 256, 96:
        models, layers = zip(chain(largest, width), chain(10 * largest, width), strict=True)
        seconds = medians([partial(on_gate, data) for data in models], 7, time.process_time)
        peaks = [peak_bytes(data) for data in models]
        for count, data, spent, peak in zip(layers, models, seconds, peaks, strict=True):
            rows.append((count, f"{len(data) / 1e6:.1f}", f"{spent * 1e3:.0f}", f"{peak / 1e6:.1f}"))
        slowdowns.append(seconds[1] / seconds[0])
        swellings.append(peaks[1] / peaks[0])
    table("At ten times the largest shared model", ["Layers", "MB", "Time, ms", "Peak memory, MB"], rows)
    target("Growth in time, where linear is 10", max(slowdowns), at_most=LINEAR)
    target("Growth in memory, where linear is 10", max(swellings), at_most=LINEAR)


def main():
    on_gate(chain(10_000, 16)[0])  # so that no child pays for the first use
    gc.freeze()  # or each full collection would charge the gate for scanning the peers' modules
    compare_refusals()
    compare_speed()
    measure_growth()


if __name__ == "__main__":
    main()
