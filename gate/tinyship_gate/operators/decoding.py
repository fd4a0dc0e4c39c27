"""TFLM_DECODE, which expands compressed constants: each output has an encoded input and a table.

A table starts with a header of 16 bytes: the method, two versions and the method's parameters.
"""

from tinyship_gate.limits import MAX_RANK
from tinyship_gate.model import TYPE_BITS, Tensor
from tinyship_gate.operators.node import Node
from tinyship_gate.operators.refusal import Refusal
from tinyship_gate.operators.rule import Rule

_HEADER_BYTES = 16
_LOOKUP, _HUFFMAN, _PRUNED = range(3)
_TYPES = ("int8", "int16", "int32", "int64", "float32", "bool")


def _contents(tensor: Tensor) -> bytes:
    return tensor.file[tensor.offset : tensor.offset + tensor.length]


def _damaged(node: Node, tensor: Tensor, problem: str) -> Refusal:
    return Refusal("parameter-value", f"Its {node.name(tensor)} {problem}.", "Compress the model again.")


def _require_bits(node: Node, tensor: Tensor, bits: int) -> None:
    if tensor.length * 8 < bits:
        raise _damaged(node, tensor, f"has {tensor.length} bytes, but the kernel reads {-(-bits // 8)}")


def _require_values(node: Node, table: Tensor, output: Tensor, count: int) -> None:
    _require_bits(node, table, _HEADER_BYTES * 8 + count * TYPE_BITS[output.type])


def _channels(node: Node, output: Tensor) -> int:
    quantization = output.quantization
    if quantization is None:
        return 1
    channels = len(quantization.scales)
    if quantization.axis and (channels == 1 or quantization.axis != len(output.shape) - 1):
        message = f"Its {node.name(output)} is quantized along neither its first axis nor its last."
        raise Refusal("kernel-unsupported", message, "Leave this tensor out of the compression.")
    return channels


def _lookup(node: Node, encoded: Tensor, table: Tensor, output: Tensor, header: bytes) -> None:
    import numpy as np

    width, stride = header[5] & 7, header[6]
    if not width:
        raise _damaged(node, table, "gives its indices no bits")
    _require_bits(node, encoded, output.elements * width)
    _require_values(node, table, output, _channels(node, output) * stride)
    if stride < 2**width:
        bits = np.unpackbits(np.frombuffer(_contents(encoded), np.uint8), count=output.elements * width)
        if np.packbits(bits.reshape(-1, width), axis=1).max() >> (8 - width) >= stride:
            raise _damaged(node, encoded, f"holds an index beyond the table's {stride} values")


def _pruned(node: Node, encoded: Tensor, table: Tensor, output: Tensor) -> None:
    _channels(node, output)
    if output.type != "int8" and output.quantization and any(output.quantization.zero_points):
        raise Refusal("operator-quantization", f"Its {node.name(output)} has a zero point other than 0.")
    _require_bits(node, encoded, output.elements)
    kept = int.from_bytes(_contents(encoded)) >> (encoded.length * 8 - output.elements)
    _require_values(node, table, output, kept.bit_count())


def _huffman(node: Node, encoded: Tensor, table: Tensor, output: Tensor, header: bytes) -> None:
    """Follows the stream as the kernel will, since nothing else says where it ends."""
    import numpy as np

    entry_bits = 32 if header[5] & 1 else 16
    if output.type != "int8" and (output.type != "int16" or entry_bits == 16):
        raise Refusal("operator-types", f"Its table of {entry_bits}-bit entries cannot give {output.type}.")
    count = (table.length - _HEADER_BYTES) * 8 // entry_bits
    entries = np.frombuffer(_contents(table), f"<u{entry_bits // 8}", count, _HEADER_BYTES).tolist()
    # From the top, an entry has a flag that marks a symbol, four bits of length, and a symbol or a jump.
    value_bits = entry_bits - 5
    stream, position = _contents(encoded) + bytes(4), 0
    for _ in range(output.elements):
        index, width = 0, (header[5] >> 4) + 1
        while True:
            window = int.from_bytes(stream[position >> 3 : (position >> 3) + 3])
            index += window >> (24 - (position & 7) - width) & (1 << width) - 1
            if index >= count:
                raise _damaged(node, encoded, "holds a code beyond the table")
            entry = entries[index]
            length = entry >> value_bits & 15
            if entry >> (entry_bits - 1):
                position += min(length, width) or 1
                break
            position += width
            index, width = index + (entry & (1 << value_bits) - 1), length + 1
            _require_bits(node, encoded, position)
        _require_bits(node, encoded, position)


def _decode(node: Node) -> None:
    if len(node.inputs) != 2 * len(node.outputs):
        raise Refusal(
            "operator-arity", "It needs two inputs for each output: the encoded data and its table."
        )
    for position, output in enumerate(node.outputs):
        encoded, table = node[2 * position], node[2 * position + 1]
        for tensor in (encoded, table):
            if not tensor.constant:
                raise Refusal("parameter-not-constant", f"Its {node.name(tensor)} is not a constant.")
        if output.type not in _TYPES:
            raise Refusal(
                "operator-types", f"Its {node.name(output)} is {output.type}, which TFLM cannot decode."
            )
        _require_values(node, table, output, 0)
        header = table.file[table.offset : table.offset + _HEADER_BYTES]
        if header[0] > _PRUNED or header[1] != 1 or header[4] != 1:
            raise _damaged(node, table, "names a method or version that TFLM does not have")
        if header[0] == _LOOKUP:
            _lookup(node, encoded, table, output, header)
        elif header[0] == _HUFFMAN:
            _huffman(node, encoded, table, output, header)
        else:
            _pruned(node, encoded, table, output)


RULES = {"TFLM_DECODE": Rule(1, "input+ > output+", (), _decode, rank=MAX_RANK, custom=True)}
