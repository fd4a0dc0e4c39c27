"""Operators that resize an image, or trade its height and width for batch or depth."""

import math

from tinyship_gate.operators.layout import margins
from tinyship_gate.operators.node import Node
from tinyship_gate.operators.refusal import Refusal
from tinyship_gate.operators.rule import Rule, each
from tinyship_gate.operators.scales import copies


def _resize(node: Node) -> None:
    batch, _, _, channels = node.dimensions(node[0], 4)
    node.expect(node[1], (2,))
    node.expect(node.output, (batch, *node.values(node[1]), channels))


def _resize_bilinear(node: Node) -> None:
    if node.options["align_corners"] and node.options["half_pixel_centers"]:
        raise Refusal("option-value", "Its options align_corners and half_pixel_centers exclude each other.")
    _resize(node)


def _space_to_depth(node: Node) -> None:
    batch, height, width, channels = node.dimensions(node[0], 4)
    block = node.option("block_size", 1)
    if height % block or width % block:
        raise node.misshapen(node[0], f"its height and width must divide into blocks of {block}")
    node.expect(node.output, (batch, height // block, width // block, channels * block**2))


def _depth_to_space(node: Node) -> None:
    batch, height, width, channels = node.dimensions(node[0], 4)
    block = node.option("block_size", 1)
    if channels % block**2:
        raise node.misshapen(node[0], f"its channels must divide into blocks of {block} by {block}")
    node.expect(node.output, (batch, height * block, width * block, channels // block**2))


def _blocks(node: Node) -> tuple[list[int], list[int]]:
    """For each spatial dimension, the block's size and the total padding or crop."""
    count = len(node.dimensions(node[0], 3, 4)) - 2
    node.expect(node[1], (count,))
    blocks = node.values(node[1])
    if min(blocks) < 1:
        raise node.impossible(node[1], "each size must be at least 1")
    return blocks, [sum(margin) for margin in margins(node, node[2], count)]


def _space_to_batch(node: Node) -> None:
    blocks, paddings = _blocks(node)
    batch, *space, channels = node[0].shape
    padded = [
        divmod(size + padding, block) for size, padding, block in zip(space, paddings, blocks, strict=True)
    ]
    if any(left_over for _, left_over in padded):
        raise node.misshapen(node[0], f"once padded it must divide into blocks of {blocks}")
    node.expect(node.output, (batch * math.prod(blocks), *(size for size, _ in padded), channels))
    if node.tflm and any(paddings):
        raise Refusal(
            "kernel-wrong-result",
            "It pads its input, and TFLM's kernel never sets the pad value: it pads with stale arena bytes.",
            "Pad with a ZeroPadding layer first and use `valid` padding. For a dilated convolution, "
            "have the converter emit one CONV_2D with a dilation factor.",
        )


def _batch_to_space(node: Node) -> None:
    blocks, crops = _blocks(node)
    batch, *space, channels = node[0].shape
    if batch % math.prod(blocks):
        raise node.misshapen(node[0], f"its batch must divide into blocks of {blocks}")
    cropped = [size * block - crop for size, block, crop in zip(space, blocks, crops, strict=True)]
    node.expect(node.output, (batch // math.prod(blocks), *cropped, channels))


_IMAGES = each("T > T", "int8 float32")
_BLOCKED = each("T int32 int32 > T", "int8 float32")

RULES = {
    "BATCH_TO_SPACE_ND": Rule(4, "input block_shape crops > output", _BLOCKED, _batch_to_space, copies(0)),
    "DEPTH_TO_SPACE": Rule(2, "input > output", _IMAGES, _depth_to_space, copies(0), "DepthToSpace"),
    "RESIZE_BILINEAR": Rule(
        4,
        "input size > output",
        each("T int32 > T", "int8 float32"),
        _resize_bilinear,
        copies(0),
        "ResizeBilinear?",
    ),
    "RESIZE_NEAREST_NEIGHBOR": Rule(
        4,
        "input size > output",
        each("T int32 > T", "int8 float32 int16"),
        _resize,
        copies(0),
        "ResizeNearestNeighbor?",
    ),
    "SPACE_TO_BATCH_ND": Rule(4, "input block_shape paddings > output", _BLOCKED, _space_to_batch, copies(0)),
    "SPACE_TO_DEPTH": Rule(2, "input > output", _IMAGES, _space_to_depth, copies(0), "SpaceToDepth"),
}
