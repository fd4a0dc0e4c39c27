"""Runs models on a real interpreter, each in a forked child, so that a crash is only an outcome.

The children come from a server process, since forking a test runner with threads is not safe.
"""

import os
import pickle
import resource
import signal
import subprocess
import sys
from typing import NamedTuple

import numpy as np

from tests.needs import ROOT

ARENA_BYTES = 2**28
CPU_SECONDS = 3
INPUTS = ("positive", "signed", "peaked", "wild")
# The converter's sound models have these three, so the gate can only warn that the application must not feed
# a SLICE a begin outside its input, an int32 DIV -2^31 and -1, or a softmax of 512 classes even scores.
TAME_INPUTS = {"SLICE": "peaked", "DIV": "positive", "SOFTMAX": "peaked"}


class Outcome(NamedTuple):
    verdict: str  # "ran", "refused", "crashed" or "hung"
    outputs: list
    log: str

    def agrees(self, other):
        """To within rounding, in which the two runtimes may differ."""
        return all(
            (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
            and np.allclose(1.0 * ours, 1.0 * theirs, *_tolerances(ours.dtype), equal_nan=True)
            for ours, theirs in zip(self.outputs, other.outputs, strict=True)
        )


def _tolerances(dtype):
    return {"float32": (1e-3, 1e-4), "int8": (0, 1), "uint8": (0, 1), "int16": (0, 8)}.get(dtype.name, (0, 0))


class Interpreter:
    def __init__(self, runtime="tflm"):
        self.server = subprocess.Popen(
            [sys.executable, "-m", __name__, runtime],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=ROOT,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.server.communicate()

    def run(self, data, inputs="positive"):
        pickle.dump((data, inputs), self.server.stdin)
        self.server.stdin.flush()
        return Outcome(*pickle.load(self.server.stdout))

    def judge(self, data, report):
        """Runs a model that passed. A crash is the input's fault only if a warning's tame input avoids it."""
        outcome = self.run(data, INPUTS[int(report.sha256, 16) % len(INPUTS)])
        warned = {f.where.split()[-1] for f in report.findings if f.code == "unchecked-operand"}
        tame = {TAME_INPUTS[name] for name in warned if name in TAME_INPUTS}
        if outcome.verdict == "crashed" and any(self.run(data, kind).verdict == "ran" for kind in tame):
            return outcome._replace(verdict="crashed on an input as warned")
        return outcome


def fits(model):
    """Too small an arena crashes TFLM too, and finding the right size is the smoke test's job."""
    return sum(tensor.size for tensor in model.tensors) <= ARENA_BYTES // 32


def _input(details, position, kind):
    """Wide integers are often indices or divisors, so they are 1, or 0 if peaked, or anything if wild."""
    shape, dtype, random = tuple(details["shape"]), details["dtype"], np.random.default_rng(position)
    if kind == "wild":
        if dtype in (np.int32, np.int64):
            return np.array(random.choice([-(2**31), -(2**24), -1, 9, 2**24, 2**31 - 1], shape), dtype)
        kind = "signed"
    if dtype in (np.int32, np.int64):
        return np.full(shape, kind != "peaked", dtype)
    if dtype == np.bool_:
        return np.array(random.integers(0, 2, shape), dtype)
    if np.issubdtype(dtype, np.floating):
        return np.array(random.uniform(-2 if kind == "signed" else 0.1, 2, shape), dtype)
    if kind == "positive":
        return np.array(random.integers(1, 100, shape), dtype)
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    if kind == "signed":
        return np.array(random.integers(least, most, shape, dtype, endpoint=True))
    rows = np.full(shape or 1, least, dtype)
    rows[..., 0] = most
    return rows.reshape(shape)


def _tflm():
    from tflite_micro import runtime

    def run(data, kind):
        graph = runtime.schema_fb.Model.GetRootAs(data).Subgraphs(0)
        interpreter = runtime.Interpreter.from_bytes(data, arena_size=ARENA_BYTES)
        for _ in range(2):
            for i in range(graph.InputsLength()):
                interpreter.set_input(_input(interpreter.get_input_details(i), i, kind), i)
            interpreter.invoke()
        return [interpreter.get_output(i) for i in range(graph.OutputsLength())]

    return run


def _litert():
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    def run(data, kind):
        interpreter = Interpreter(
            model_content=data, experimental_op_resolver_type=OpResolverType.BUILTIN_REF
        )
        interpreter.allocate_tensors()
        for _ in range(2):
            for i, details in enumerate(interpreter.get_input_details()):
                interpreter.set_tensor(details["index"], _input(details, i, kind))
            interpreter.invoke()
        return [interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()]

    return run


def _in_child(run, request):
    results, log = os.memfd_create("results"), os.memfd_create("log")
    child = os.fork()
    if not child:
        try:
            os.dup2(log, 1)
            os.dup2(log, 2)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
            os.write(results, pickle.dumps(run(*request)))
            os._exit(0)
        except Exception as refusal:
            print(repr(refusal), file=sys.stderr, flush=True)
        finally:
            os._exit(1)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    verdict = {0: "ran", 1: "refused", -signal.SIGPROF: "hung"}.get(code, "crashed")
    outputs = [] if code else pickle.loads(os.pread(results, os.fstat(results).st_size, 0))
    text = os.pread(log, 2000, 0).decode(errors="replace") + (signal.strsignal(-code) if code < 0 else "")
    os.close(results)
    os.close(log)
    return verdict, outputs, text


def _serve(run):
    np.random.default_rng()  # loads NumPy's random module once, for every child
    while sys.stdin.buffer.peek(1):
        pickle.dump(_in_child(run, pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve({"tflm": _tflm, "litert": _litert}[sys.argv[1]]())
