"""Small models that each show one run-time behaviour."""

from tests import needs
from tests.gate.builder import Graph, build, constant, op, tensor
from tinyship_gate.profile import Profile

GESTURE, GESTURE_2, GESTURE_BAD = (
    (needs.DEMO_MODELS / f"gesture-{name}.tflite").read_bytes() for name in ("v1", "v2", "bad")
)
GESTURE_SET = needs.DEMO_MODELS / "gesture-eval.npz"
LITERT = Profile(name="linux", runtime="litert")


def unary(name, shape=(1, 8), type="float32", *quantization):
    return build(op(name, [tensor(shape, type, *quantization)], [tensor(shape, type, *quantization)]))


def endless():
    """A WHILE loop whose counter never moves."""
    tested, stepped = tensor([], "int32"), tensor([], "int32")
    options = {"cond_subgraph_index": 1, "body_subgraph_index": 2}
    return build(
        Graph([op("WHILE", [tensor([], "int32")], [tensor([], "int32")], "While", **options)]),
        Graph([op("LESS", [tested, constant(100)], [tensor([], "bool")])]),
        Graph([op("ADD", [stepped, constant(0)], [tensor([], "int32")], "Add")]),
    )


def codes(result, severity="error"):
    return [finding.code for finding in result.findings if finding.severity == severity]
