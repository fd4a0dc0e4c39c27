"""Small models in real bank files, with releases whose self-tests come from the real smoke test."""

import hashlib
from functools import cache, partial

import numpy as np

from tests.gate.builder import Graph, build, constant, op, tensor
from tests.gate.operators.cases.stateful import accumulator
from tinyship_device.flash.files import FileBank
from tinyship_device.runtime import Load
from tinyship_gate.profile import Profile
from tinyship_protocol.documents import FORMAT, Release
from tinyship_worker.smoke.procedure import smoke_test

ONES = np.ones((1, 4), np.float32)


@cache
def times(factor):
    """Multiplies four floats by a weight that stays in the bank."""
    weights = constant(np.eye(4) * factor, "float32")
    return build(op("FULLY_CONNECTED", [tensor([1, 4]), weights, None], [tensor([1, 4])], "FullyConnected"))


@cache
def running_total():
    """Adds a 2 by 3 input to its state, and gives the sum."""
    call, main, read, add, assign, initializer = accumulator()
    return build(Graph([call, main, read, add, assign], outputs=add.outputs), initializer)


@cache
def release_of(data, runtime, version="1"):
    verdict = smoke_test(data, Profile(name="board", runtime=runtime.name.lower()), None)
    assert verdict.self_test, verdict.findings
    return Release(
        format=FORMAT,
        fleet=bytes(16),
        model="m",
        version=version,
        profile="board",
        runtime=runtime,
        epoch=0,
        security_version=0,
        size=len(data),
        sha256=hashlib.sha256(data).digest(),
        contract_sha256=bytes(32),
        report_sha256=bytes(32),
        arena=verdict.smoke.arena or 0,
        self_test=verdict.self_test,
    )


class Bank(FileBank):
    def write(self, data):
        with self.rewrite(len(data)) as region:
            region.erase(0, len(data))
            region.program(0, data)

    def stage(self, data, release):
        self.write(data)
        return Load(partial(self.hold, len(data)), release)


def install(host, health_check=None, **loads):
    with host.swap(loads) as swap:
        swap.trial(loads, health_check)
        swap.commit()
