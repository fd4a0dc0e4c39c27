"""How much the gate takes on. Past these figures it refuses at once; below them its work is linear."""

MAX_MODEL_BYTES = 64 * 2**20
MAX_SUBGRAPHS = 1024
MAX_TENSORS = 65_536
MAX_OPERATORS = 32_768
MAX_OTHER_TABLES = 131_072  # of each kind: buffers, operator codes, metadata entries
MAX_GRAPH_BYTES = 16 * 2**20  # names, shapes, scales and indices: everything but the weights
MAX_RANK = 8
# Kernels count elements and bytes in a signed 32-bit int.
MAX_TENSOR_BYTES = 2**31 - 1
MAX_ACTIVATION_BYTES = 2**30  # alive at one time
MAX_CALL_DEPTH = 32
MAX_OPERANDS = 2**20  # with each subgraph counted at every call, as TFLM's planner does
MAX_OPERAND_BYTES = 2**32  # constants, counted at each use
MAX_INTERFACE_TENSORS = 1024
# Tensors left to TFLM times all tensors, under an offline plan that places variables.
MAX_PLACEMENT_PAIRS = 2**20

MAX_PROFILE_BYTES = 2**20
MAX_TOGETHER = 8
MAX_FINDINGS_PER_CODE = 20
MAX_FINDINGS_PER_CHECK = 1000  # one fault repeated across a huge file needs no more room than this
