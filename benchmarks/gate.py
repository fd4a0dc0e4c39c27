"""The static gate against its peers: what each refuses, how long it takes, and how it scales."""

import gc
import os
import signal
import time
import tracemalloc
from collections import Counter
from statistics import geometric_mean

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from tflite_micro import runtime

from benchmarks.corpus import SHARED
from tests.gate.builder import build, constant, op, tensor
from tinyship_gate.static import check

MODELS = SHARED / "models"
ARENA_BYTES = 2**24  # enough for every good model, so that TFLM refuses none for want of room
HANG_SECONDS = 10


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


def refusals():
    good = [path.read_bytes() for path in (MODELS / "good").rglob("*.tflite")]
    bad = [
        path.read_bytes() for kind in ("broken", "unsupported") for path in (MODELS / kind).glob("*.tflite")
    ]
    print(
        f"| Tool | Refused, of {len(bad)} bad | Crashed or hung | Accepted | Not run, of {len(good)} good |"
    )
    print("|---|--:|--:|--:|--:|\n| Target | 100% | 0 | 0 | 0 |")
    for name, tool in (
        ("Static gate", on_gate),
        ("TFLM, load and invoke", on_tflm),
        ("LiteRT, allocate and invoke", on_litert),
    ):
        counts = Counter(outcome(tool, data) for data in bad)
        wrong = sum(outcome(tool, data) != "accepted" for data in good)
        refused = f"{counts['refused']} ({counts['refused'] / len(bad):.0%})"
        print(f"| {name} | {refused} | {counts['crashed']} | {counts['accepted']} | {wrong} |")


def parse(data):
    return schema.ModelT.InitFromPackedBuf(data, 0)


def best_seconds(functions, data, rounds):
    """The least CPU time of each function, taken in turns so that all see the same machine."""
    best = [float("inf")] * len(functions)
    for _ in range(rounds):
        for position, function in enumerate(functions):
            start = time.process_time()
            function(data)
            best[position] = min(best[position], time.process_time() - start)
    return best


def speed():
    print("| Model | KB | Whole static gate, ms | Object API parse, ms | Ratio |\n|---|--:|--:|--:|--:|")
    ratios = []
    for path in sorted((MODELS / "good").rglob("*.tflite")):
        if len(data := path.read_bytes()) > 30_000:
            ours, theirs = best_seconds([check, parse], data, rounds=15)
            ratios.append(ours / theirs)
            print(
                f"| {path.stem} | {len(data) // 1000} | {ours * 1e3:.2f} | {theirs * 1e3:.2f} | {ratios[-1]:.2f} |"
            )
    print(f"| Geometric mean of {len(ratios)} (target: at most 0.50) | | | | {geometric_mean(ratios):.2f} |")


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


def scaling():
    largest = max(path.stat().st_size for path in MODELS.rglob("*.tflite"))
    print(
        "| Layers | MB | Time, ms | Peak memory, MB | Growth in time | Growth in memory |\n|--:|--:|--:|--:|--:|--:|"
    )
    for width in 256, 96:
        figures = []
        for size in largest, 10 * largest:
            data, layers = chain(size, width)
            gc.collect()
            (seconds,) = best_seconds([on_gate], data, rounds=5)
            tracemalloc.start()
            on_gate(data)
            figures.append((seconds, tracemalloc.get_traced_memory()[1]))
            tracemalloc.stop()
            growth = " | ".join(
                f"{now / first:.1f}x" for first, now in zip(figures[0], figures[-1], strict=True)
            )
            print(
                f"| {layers} | {len(data) / 1e6:.1f} | {seconds * 1e3:.0f} | {figures[-1][1] / 1e6:.1f} | {growth} |"
            )
    print("| Target: linear | | | | about 10x | about 10x |")


if __name__ == "__main__":
    check(chain(10_000, 16)[0])  # so that no child pays for the first use
    for section in refusals, speed, scaling:
        section()
        print(flush=True)
