"""Small sound models for the gate's tests to damage, and what the gate then says."""

import numpy as np

from tests.gate.builder import assemble, constant, op, serialize, tensor
from tinyship_gate.profile import DEFAULT, parse_profile
from tinyship_gate.static import check


def dense(source, result):
    shape = result.shape[-1], source.shape[-1]
    if source.type == "float32":
        operands = [constant(np.ones(shape), "float32"), constant(np.ones(shape[0]), "float32")]
    else:
        operands = [
            constant(np.ones(shape), "int8", 0.01),
            constant(np.ones(shape[0]), "int32", source.scale / 100),
        ]
    return op("FULLY_CONNECTED", [source, *operands], [result], "FullyConnected")


def network(type="int8"):
    """Two layers. Tensors: 0 input, 1 and 2 weights, 3 hidden, 4 and 5 weights, 6 output."""
    scale = 0.1 if type == "int8" else None
    names = {"features": 8, "hidden": 4, "scores": 2}
    features, hidden, scores = (tensor([1, size], type, scale, name=name) for name, size in names.items())
    return assemble(dense(features, hidden), dense(hidden, scores))


def edited(model, changes):
    """The bytes of a model after changes such as {"tensors.3.shape": [1]}, made in the main subgraph."""
    for path, value in changes.items():
        *steps, last = path.split(".")
        target = model.subgraphs[0] if hasattr(model.subgraphs[0], path.split(".")[0]) else model
        for step in steps:
            target = target[int(step)] if step.isdigit() else getattr(target, step)
        assert hasattr(target, last), path
        setattr(target, last, value)
    return serialize(model)


def profile(toml):
    return parse_profile(f'name = "board"\n{toml}'.encode())


def errors(data, profile=DEFAULT, **context):
    return [finding for finding in check(data, profile, **context).findings if finding.severity == "error"]


def codes(data, profile=DEFAULT, **context):
    return {finding.code for finding in errors(data, profile, **context)}
