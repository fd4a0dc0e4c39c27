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


class Outcome(NamedTuple):
    verdict: str  # "ran", "refused", "crashed" or "hung"
    outputs: list
    log: str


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

    def run(self, data):
        pickle.dump(data, self.server.stdin)
        self.server.stdin.flush()
        return Outcome(*pickle.load(self.server.stdout))


def _input(shape, dtype, position):
    """Wide integers are often indices or divisors, so they are all 1."""
    random = np.random.default_rng(position)
    if dtype in (np.int32, np.int64):
        return np.ones(shape, dtype)
    if np.issubdtype(dtype, np.floating):
        return np.array(random.uniform(0.1, 2, shape), dtype)
    return np.array(
        random.integers(0, 2, shape) if dtype == np.bool_ else random.integers(1, 100, shape), dtype
    )


def _tflm():
    from tflite_micro import runtime

    def run(data):
        graph = runtime.schema_fb.Model.GetRootAs(data).Subgraphs(0)
        interpreter = runtime.Interpreter.from_bytes(data, arena_size=ARENA_BYTES)
        for _ in range(2):
            for i in range(graph.InputsLength()):
                details = interpreter.get_input_details(i)
                interpreter.set_input(_input(details["shape"], details["dtype"], i), i)
            interpreter.invoke()
        return [interpreter.get_output(i) for i in range(graph.OutputsLength())]

    return run


def _litert():
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    def run(data):
        interpreter = Interpreter(
            model_content=data, experimental_op_resolver_type=OpResolverType.BUILTIN_REF
        )
        interpreter.allocate_tensors()
        for _ in range(2):
            for i, details in enumerate(interpreter.get_input_details()):
                interpreter.set_tensor(details["index"], _input(details["shape"], details["dtype"], i))
            interpreter.invoke()
        return [interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()]

    return run


def _in_child(run, data):
    results, log = os.memfd_create("results"), os.memfd_create("log")
    child = os.fork()
    if not child:
        try:
            os.dup2(log, 1)
            os.dup2(log, 2)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
            os.write(results, pickle.dumps(run(data)))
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
    _input((), np.int8, 0)  # loads NumPy's random module once, for every child
    while sys.stdin.buffer.peek(1):
        pickle.dump(_in_child(run, pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve({"tflm": _tflm, "litert": _litert}[sys.argv[1]]())
