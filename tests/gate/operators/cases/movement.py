from tests.gate.builder import Graph, constant, op, tensor
from tests.gate.operators.cases.parts import SCALES, activation, weights

BLOCK, IMAGE = (2, 3, 4), (1, 4, 6, 4)
MARGINS = [[0, 0], [1, 2], [0, 1]]

# The operator, its input's shape, its constant parameters, its outputs' shapes, and its options.
MOVES = [
    ("BATCH_TO_SPACE_ND", (4, 2, 3, 2), [[2, 2], [[0, 1], [1, 0]]], [(1, 3, 5, 2)]),
    ("BATCH_TO_SPACE_ND", (4, 2, 3), [[2], [[0, 1]]], [(2, 3, 3)]),
    ("BROADCAST_TO", (3, 1), [BLOCK], [BLOCK]),
    ("DEPTH_TO_SPACE", IMAGE, [], [(1, 8, 12, 1)], "DepthToSpace", {"block_size": 2}),
    ("EXPAND_DIMS", BLOCK, [-2], [(2, 3, 1, 4)]),
    ("GATHER", BLOCK, [[[2, 0]]], [(2, 1, 2, 4)], "Gather", {"axis": 1}),
    ("GATHER", BLOCK, [[[3], [0]]], [(2, 3, 1)], "Gather", {"axis": -1, "batch_dims": 1}),
    ("GATHER_ND", BLOCK, [[[1, 2], [0, 1], [0, 0]]], [(3, 4)]),
    ("MIRROR_PAD", BLOCK, [MARGINS], [(2, 6, 5)], "MirrorPad", {}),
    ("PAD", BLOCK, [MARGINS], [(2, 6, 5)]),
    ("RESHAPE", BLOCK, [[-1, 4]], [(6, 4)]),
    ("RESHAPE", BLOCK, [], [(6, 4)], "Reshape", {"new_shape": [6, 4]}),
    ("RESIZE_BILINEAR", IMAGE, [[5, 3]], [(1, 5, 3, 4)], "ResizeBilinear", {"half_pixel_centers": True}),
    ("RESIZE_NEAREST_NEIGHBOR", IMAGE, [[8, 7]], [(1, 8, 7, 4)], "ResizeNearestNeighbor", {}),
    ("REVERSE_V2", BLOCK, [[1, -1]], [BLOCK]),
    ("SLICE", BLOCK, [[0, 1, 2], [1, -1, 2]], [(1, 2, 2)]),
    ("SPACE_TO_BATCH_ND", IMAGE, [[2, 3], [[0, 0], [0, 0]]], [(6, 2, 2, 4)]),
    ("SPACE_TO_DEPTH", IMAGE, [], [(1, 2, 3, 16)], "SpaceToDepth", {"block_size": 2}),
    ("SPLIT_V", BLOCK, [[1, -1], 2], [(2, 3, 1), (2, 3, 3)], "SplitV", {"num_splits": 2}),
    ("SQUEEZE", (1, 3, 1), [], [(1, 3)], "Squeeze", {"squeeze_dims": [-1]}),
    ("STRIDED_SLICE", BLOCK, [[0, -1, 1], [9, 0, 4], [1, -1, 2]], [(2, 2, 2)], "StridedSlice", {}),
    (
        "STRIDED_SLICE",
        BLOCK,
        [[1, 1, 0], [0, 2, 0], [1, 1, 1]],
        [(2, 4)],
        "StridedSlice",
        {"begin_mask": 1, "end_mask": 5, "shrink_axis_mask": 2},
    ),
    ("TRANSPOSE", BLOCK, [[2, 0, 1]], [(4, 2, 3)]),
    ("UNPACK", BLOCK, [], [(2, 4)] * 3, "Unpack", {"num": 3, "axis": 1}),
]


def move(type, name, shape, parameters, outputs, table=None, options=None):
    inputs = [activation(shape, type), *map(constant, parameters)]
    # LiteRT has no first version of BROADCAST_TO.
    options = {"version": 2} if name == "BROADCAST_TO" else options or {}
    return op(name, inputs, [activation(output, type) for output in outputs], table, **options)


def cases():
    for type in ("float32", "int8"):
        for row in MOVES:
            yield move(type, *row)
        yield from _with_several_inputs(type)
    yield op("EMBEDDING_LOOKUP", [tensor([2], "int32"), weights((5, 3), "int8", 0.1)], [activation((2, 3))])
    yield op("BROADCAST_ARGS", [constant([3, 1]), constant([2, 1, 4])], [tensor([3], "int32")])
    size = tensor([3], "int32")
    measure = op("SHAPE", [activation((2, 3, 1))], [size], "Shape", out_type=2)
    yield [Graph([measure, op("BROADCAST_ARGS", [size, constant([4])], [tensor([3], "int32")])])]
    yield op("SHAPE", [activation(BLOCK)], [tensor([3], "int32")], "Shape", out_type=2)


def _with_several_inputs(type):
    def of(*shapes):
        return [activation(shape, type) for shape in shapes]

    scale = SCALES.get(type)
    yield op("CONCATENATION", of(BLOCK, (2, 1, 4)), of((2, 4, 4)), "Concatenation", axis=-2)
    yield op("DYNAMIC_UPDATE_SLICE", [*of(BLOCK, (1, 2, 2)), tensor([3], "int32")], of(BLOCK))
    yield op("EMBEDDING_LOOKUP", [constant([4, 0]), weights((5, 3), type, scale)], of((2, 3)))
    yield op("FILL", [constant(BLOCK), constant(3, type, scale)], of(BLOCK))
    yield op("PACK", of((2, 4), (2, 4), (2, 4)), of(BLOCK), "Pack", values_count=3, axis=1)
    yield op("PADV2", [*of(BLOCK), constant(MARGINS), constant(3, type, scale)], of((2, 6, 5)))
    yield op("SPLIT", [constant(2), *of(BLOCK)], of((2, 3, 2), (2, 3, 2)), "Split", num_splits=2)
