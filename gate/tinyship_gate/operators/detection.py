"""Custom operators that turn scores into detections."""

import math

from tinyship_gate.operators.indexing import check_indices
from tinyship_gate.operators.node import Node
from tinyship_gate.operators.options_map import parse_options, require_numbers
from tinyship_gate.operators.refusal import Refusal
from tinyship_gate.operators.rule import Rule

_COUNTS = (
    "max_detections",
    "max_classes_per_detection",
    "num_classes",
    "detections_per_class",
    "use_regular_nms",
)
_BOX_SCALES = ("y_scale", "x_scale", "h_scale", "w_scale")
# The kernel's scratch buffers grow with boxes times detections, and their sizes are 32-bit.
_MOST_PAIRS = 2**24


def _read_detection_options(node: Node) -> None:
    defaults = {"detections_per_class": 100, "use_regular_nms": 0}
    node.options = defaults | parse_options(node.operator.custom_options)
    require_numbers(node, _COUNTS, (int,))
    require_numbers(node, (*_BOX_SCALES, "nms_iou_threshold", "nms_score_threshold"), (int, float))
    for name, most in (*((name, math.inf) for name in _BOX_SCALES), ("nms_iou_threshold", 1)):
        if not 0 < node.options[name] <= most:
            raise Refusal("option-value", f"Its option {name} is {node.options[name]}, outside (0, {most}].")


def _post_process(node: Node) -> None:
    _read_detection_options(node)
    _, boxes, coordinates = node.dimensions(node[0], 3)
    node.expect(node[0], (1, boxes, max(coordinates, 4)))
    node.expect(node[2], (boxes, 4))
    anchors = node[2]
    if anchors.constant and anchors.type == "float32" and not anchors.data.reshape(-1, 4)[:, 2:].min() > 0:
        raise node.impossible(anchors, "each anchor needs a height and a width above 0")
    classes = node.option("num_classes", 1)
    if node[1].shape not in ((1, boxes, classes), (1, boxes, classes + 1)):
        raise node.misshapen(
            node[1], f"there are {boxes} boxes of {classes} classes, and perhaps a background"
        )
    detections = node.option("max_detections", 1, _MOST_PAIRS // boxes)
    if node.options["use_regular_nms"]:
        kept = min(boxes, node.option("detections_per_class", 1))
        # Each class's survivors are sorted with the best so far, in room for boxes times detections.
        if kept + detections * (classes > 1) > boxes * detections:
            raise Refusal(
                "kernel-unsupported", "TFLM's scratch buffers are too small for so few boxes and detections."
            )
    elif min(classes, node.option("max_classes_per_detection", 1)) > 1:
        message = "It reports several classes for a detection, and TFLM then writes past its outputs."
        raise Refusal("kernel-wrong-result", message, "Export with max_classes_per_detection = 1.")
    for output, count in zip(node.outputs, (4 * detections, detections, detections, 1), strict=True):
        if output.elements < count:
            raise Refusal(
                "operator-output-shape",
                f"Its {node.name(output)} has shape {list(output.shape)}, but gets {count} values.",
                "The converter leaves these shapes out, and TFLM cannot resize outputs. Store [1, N, 4], "
                "[1, N], [1, N] and [1], where N is max_detections, as docs/findings.md shows.",
            )


def _classifier(node: Node) -> None:
    scores = node.dimensions(node[0], 1, 2)
    node.expect_count(node[0], scores[-1])
    targets = node.dimensions(node[1], 1)
    for tensor in (node[2], *node.outputs):
        node.expect(tensor, targets)
    check_indices(node, node[1], scores[-1:])


RULES = {
    "BasicClassifier": Rule(
        1,
        "input targets thresholds > detected posteriors",
        ("int32 int32 int32 > bool int32",),
        _classifier,
        custom=True,
    ),
    "TFLite_Detection_PostProcess": Rule(
        1,
        "box_encodings class_predictions anchors > boxes classes scores count",
        ("float32 float32 float32 > float32 float32 float32 float32",),
        _post_process,
        custom=True,
    ),
}
