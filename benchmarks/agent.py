"""The agent against the bare interpreter: `infer`, the pause at a swap, and start time and memory."""

import itertools
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import measure
from benchmarks.corpus import SHARED
from tests.device.mock_server import MockServer
from tests.device.runtime.banks import Bank, install, release_of
from tinyship_device.runtime import Host, Load, TensorInfo, installed, self_test
from tinyship_protocol.documents import Runtime

MODELS = [
    "hello_world_int8",
    "okay_nabu",
    "micro_speech_quantized",
    "kws_ref_model",
    "ad01_fp32",
    "vww_96_int8",
]


class Bare:
    """The runtime's own Python API, used as its documentation shows, in the shape that a self-test needs."""

    def __init__(self, path: Path, load: Load, inputs: Any, outputs: Any) -> None:
        self.inputs, self.outputs = inputs, outputs
        if load.release.runtime is Runtime.TFLM:
            from tflite_micro import runtime

            tflm = runtime.Interpreter.from_bytes(path.read_bytes(), arena_size=load.release.arena)

            def infer(value: Any) -> Any:
                tflm.set_input(value, 0)
                tflm.invoke()
                return tflm.get_output(0)
        else:
            from ai_edge_litert.interpreter import Interpreter

            litert = Interpreter(str(path))
            litert.allocate_tensors()
            first, last = litert.get_input_details()[0]["index"], litert.get_output_details()[0]["index"]

            def infer(value: Any) -> Any:
                litert.set_tensor(first, value)
                litert.invoke()
                return litert.get_tensor(last)

        self.infer = infer

    def run(self, inputs: Any) -> list[Any]:
        return [self.infer(inputs[0])]

    def infer_floats(self, value: Any) -> Any:
        given: TensorInfo = self.inputs[0]
        steps = np.clip(np.round(value / given.scale) + given.zero_point, -128, 127).astype(given.dtype)
        return (self.infer(steps).astype(np.float32) - self.outputs[0].zero_point) * self.outputs[0].scale


class Match:
    """One model on one runtime, in both banks of a host and in a bare interpreter."""

    def __init__(self, stack: ExitStack, name: str, runtime: Runtime) -> None:
        self.label = f"{name}, {runtime.name.lower()}"
        data = (SHARED / "models" / "good" / f"{name}.tflite").read_bytes()
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        loads = [Bank(folder, bank).stage(data, release_of(data, runtime)) for bank in "ab"]
        self.test, self._loads = loads[0].release.self_test, itertools.cycle(loads)
        self._host = stack.enter_context(closing(Host()))
        self.swap()
        self.model = self._host.model("m")
        self.bare = partial(Bare, Bank(folder, "a").path, loads[0], self.model.inputs, self.model.outputs)

    def swap(self) -> None:
        install(self._host, m=next(self._loads))

    def rebuild(self) -> None:
        self_test.verify(self.test, self.bare())
        if self.test.stateful:
            self.bare()


def _each_call(contenders: list[Callable[[Any], object]], value: Any) -> list[float]:
    """Microseconds, from batches of about a millisecond."""
    (once,) = measure.medians([partial(contenders[0], value)], 5, time.thread_time)
    calls = max(1, round(1e-3 / once))

    def batch(call: Callable[[Any], object]) -> None:
        for _ in range(calls):
            call(value)

    rounds = min(200, round(0.5 / (once * calls)))
    return [
        1e6 * s / calls
        for s in measure.medians([partial(batch, c) for c in contenders], rounds, time.thread_time)
    ]


def _inference(matches: list[Match], shares: list[float]) -> Iterator[list[str]]:
    for match in matches:
        bare, tensor = match.bare(), match.model.inputs[0]
        noise = np.random.default_rng(0).uniform(0, 1, tensor.shape).astype(np.float32)
        ways = [(str(tensor.dtype), bare.infer, tensor.accept(noise))]
        if tensor.scale:
            ways.append(("floats, quantized", bare.infer_floats, noise))
        for given, peer, value in ways:
            theirs, ours = _each_call([peer, match.model.infer], value)
            shares.append((ours - theirs) / max(5, theirs / 10))
            yield [match.label, given, f"{theirs:.1f}", f"{ours:.1f}", f"{ours - theirs:+.1f}"]


def _pauses(matches: list[Match], ratios: list[float]) -> Iterator[list[str]]:
    for match in matches:
        theirs, ours = measure.medians([match.rebuild, match.swap], 21, time.thread_time)
        ratios.append(ours / theirs)
        yield [match.label, f"{1e3 * theirs:.2f}", f"{1e3 * ours:.2f}", f"{ours / theirs:.2f}"]


_BARE_START = {
    Runtime.TFLM: "from tflite_micro import runtime; runtime.Interpreter.from_file({model!r}).invoke()",
    Runtime.LITERT: "from ai_edge_litert.interpreter import Interpreter\n"
    "i = Interpreter({model!r}); i.allocate_tensors(); i.invoke()",
}
_AGENT_START = """import numpy, tinyship_device
with tinyship_device.Agent({folder!r}) as agent: agent.model("kws").infer(numpy.zeros(490, "int8"))"""
_PEAK = "\nprint(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"


def _starts() -> Iterator[list[str]]:
    model = SHARED / "models" / "good" / "kws_ref_model.tflite"
    for runtime in installed():
        with tempfile.TemporaryDirectory() as folder:
            _factory_install(Path(folder), model.read_bytes(), runtime)
            scripts = {"bare": _BARE_START[runtime], "agent": _AGENT_START}
            starts = [
                partial(_peak_kib, script.format(model=str(model), folder=f"{folder}/device"))
                for script in scripts.values()
            ]
            for who, start, seconds in zip(scripts, starts, measure.medians(starts, 7), strict=True):
                yield [f"{who}, {runtime.name.lower()}", f"{1e3 * seconds:.0f}", f"{start() / 1024:.0f}"]


def _peak_kib(script: str) -> int:
    return int(subprocess.check_output([sys.executable, "-c", script + _PEAK], stderr=subprocess.DEVNULL))


def _factory_install(folder: Path, data: bytes, runtime: Runtime) -> None:
    server, tested = MockServer(runtime), release_of(data, runtime)
    published = server.publish(data, "1", "kws", arena=tested.arena, self_test=tested.self_test)
    (folder / "bundle").write_bytes(server.bundle(published))
    command = [
        sys.executable,
        "-m",
        "tinyship_device",
        "install",
        "--dir",
        folder / "device",
        folder / "bundle",
    ]
    subprocess.run(command, check=True, capture_output=True)


def main() -> None:
    shares: list[float] = []
    ratios: list[float] = []
    with ExitStack() as stack:
        matches = [Match(stack, name, runtime) for runtime in installed() for name in MODELS]
        columns = ["Model", "Input", "Bare, µs", "`infer`, µs", "Added, µs"]
        measure.table("One inference, in CPU time", columns, _inference(matches, shares))
        measure.target("Most added, as a share of 10% or 5 µs", max(shares), at_most=1)
        columns = ["Model", "Bare rebuild, ms", "Swap, ms", "Ratio"]
        measure.table(
            "The pause at a swap in CPU time, but for the record write", columns, _pauses(matches, ratios)
        )
        measure.target("Longest pause against a bare rebuild, self-test and reset", max(ratios), at_most=1.5)
    columns = ["Process", "Start to exit, ms", "Peak memory, MiB"]
    measure.table("A fresh process that loads kws_ref_model and infers once", columns, _starts())


if __name__ == "__main__":
    main()
