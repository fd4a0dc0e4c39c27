import struct

import flatbuffers
import pytest
from ai_edge_litert import schema_py_generated as schema
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.gate.builder import serialize
from tests.gate.models import codes, errors, network
from tinyship_gate.limits import MAX_TENSORS
from tinyship_gate.reader import read
from tinyship_gate.reader.verifier import verify
from tinyship_gate.schema import TABLES, UNIONS
from tinyship_gate.static import check

MODEL = serialize(network())
TENSOR = schema.Model.GetRootAs(MODEL).Subgraphs(0).Tensors(0)._tab
VTABLE = TENSOR.Pos - struct.unpack_from("<i", MODEL, TENSOR.Pos)[0]
SHAPE_FIELD, SHAPE = TENSOR.Pos + TENSOR.Offset(4), TENSOR.Vector(TENSOR.Offset(4))


def patched(position, code, value, data=MODEL):
    data = bytearray(data)
    struct.pack_into(f"<{code}", data, position, value)
    return bytes(data)


def filled(table, member):
    """A table with every field set, as an object and as the verifier should decode it."""
    made, expected = getattr(schema, f"{table}T")(), {}
    attributes = {name.lower(): name for name in vars(made)}
    for name, slot, kind, detail in TABLES[table]:
        if kind == "scalar":
            value = decoded = not detail[1] if detail[0] == "?" else slot + 2
        elif kind == "vector":
            value, decoded = [1, 0, 1], (1, 0, 1)
        elif kind in ("string", "bytes"):
            value, decoded = (name, name) if kind == "string" else (list(name.encode()), name.encode())
        elif kind == "union":
            tag = expected[f"{name}_type"] = 1 + member % (len(UNIONS[detail]) - 1)
            setattr(made, attributes[f"{name}type".replace("_", "")], tag)
            value, decoded = filled(UNIONS[detail][tag], member)
        else:
            value, decoded = filled(detail, member)
            value, decoded = ([value], [decoded]) if kind == "tables" else (value, decoded)
        setattr(made, attributes[name.replace("_", "")], value)
        expected[name] = decoded
    return made, expected


def plain(value, data):
    if isinstance(value, list):
        return [plain(item, data) for item in value]
    if isinstance(value, dict):
        return {key: plain(item, data) for key, item in value.items() if key != "float_vectors"}
    return data[value[0] : sum(value)] if isinstance(value, tuple) and len(value) == 2 else value


def test_every_field_of_every_table_reads_back_as_the_bindings_wrote_it():
    for member in range(max(map(len, UNIONS.values()))):
        model, expected = filled("Model", member)
        data = serialize(model)
        assert plain(verify(data), data) == expected


def test_absent_options_take_the_defaults_of_the_schema():
    model = network()
    operator = model.subgraphs[0].operators[0]
    operator.builtinOptionsType, operator.builtinOptions = (
        schema.BuiltinOptions.Conv2DOptions,
        schema.Conv2DOptionsT(),
    )
    options = read(serialize(model)).operators[0].options
    assert (options["stride_w"], options["dilation_w_factor"]) == (0, 1)


@pytest.mark.parametrize(
    ("position", "code", "value", "finding"),
    [
        (TENSOR.Pos, "i", 2**31 - 2, "structure-vtable"),
        (TENSOR.Pos, "i", -(2**30), "structure-vtable"),
        (TENSOR.Pos, "i", TENSOR.Pos - VTABLE + 1, "structure-vtable"),
        (VTABLE, "H", 2, "structure-vtable"),
        (VTABLE, "H", 0xFFFE, "structure-vtable"),
        (VTABLE + 4, "H", TENSOR.Offset(10), "structure-vtable"),
        (VTABLE + 4, "H", 0xFFF0, "file-truncated"),
        (VTABLE + 4, "H", 102, "structure-alignment"),
        (SHAPE_FIELD, "I", 0, "structure-bounds"),
        (SHAPE_FIELD, "I", 2**32 - 4, "structure-bounds"),
        (SHAPE_FIELD, "I", SHAPE - SHAPE_FIELD - 2, "structure-alignment"),
        (SHAPE - 4, "I", 2**30, "structure-bounds"),
        (SHAPE - 4, "I", 2**32 - 1, "structure-bounds"),
        (MODEL.index(b"features") + 8, "B", 1, "structure-string"),
    ],
)
def test_a_structural_fault_is_refused_with_the_path_to_it(position, code, value, finding):
    (found,) = errors(patched(position, code, value))
    assert found.code == finding
    assert found.where.startswith("model.subgraphs[0].tensors[0]")


def test_a_union_tag_that_the_schema_lacks_is_refused():
    model = network()
    model.subgraphs[0].operators[0].builtinOptionsType = 250
    assert codes(serialize(model)) == {"structure-union"}


def test_a_64_bit_field_must_be_aligned_to_8():
    model = network()
    model.buffers[1].size = 5
    data = serialize(model)
    (root,) = struct.unpack_from("<I", data)
    assert not errors(data)
    assert codes(struct.pack("<I", root + 4) + b"TFL3" + data[4:]) == {"structure-alignment"}


def test_every_truncation_is_refused():
    assert all(errors(MODEL[:length]) for length in range(len(MODEL.rstrip(b"\0"))))


def repeating(subgraphs, tensors, rank):
    """A small file in which one subgraph, one tensor and one shape are each pointed at many times."""
    builder = flatbuffers.Builder()

    def vector(item, count):
        builder.StartVector(4, count, 4)
        for _ in range(count):
            builder.PrependUOffsetTRelative(item)
        return builder.EndVector()

    items = vector(schema.TensorT(shape=[1] * rank).Pack(builder), tensors)
    schema.SubGraphStart(builder)
    schema.SubGraphAddTensors(builder, items)
    items = vector(schema.SubGraphEnd(builder), subgraphs)
    schema.ModelStart(builder)
    schema.ModelAddSubgraphs(builder, items)
    builder.Finish(schema.ModelEnd(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


@pytest.mark.parametrize(
    "counts", [(1000, 1000, 1), (1, 10_000, 10_000), (1, MAX_TENSORS + 1, 0), (2000, 1, 1)]
)
def test_shared_offsets_do_not_multiply_the_work(counts):
    assert codes(repeating(*counts)) == {"limit-exceeded"}


def test_overlapping_buffers_do_not_multiply_the_work():
    model = network()
    model.buffers += [schema.BufferT(data=[0] * size) for size in (8000, 4)]
    data = serialize(model)
    last = schema.Model.GetRootAs(data).Buffers(len(model.buffers) - 1)._tab
    assert codes(patched(last.Vector(last.Offset(4)) - 4, "I", 8000, data)) == {"structure-overlap"}


WORDS = st.sampled_from([0, 1, 2, 4, 8, 127, 255, 2**16, 2**31 - 1, 2**31, 2**32 - 1]) | st.integers(
    0, len(MODEL)
)


@settings(max_examples=600)
@given(st.lists(st.tuples(st.integers(0, len(MODEL) // 4 - 1), WORDS), min_size=1, max_size=3))
def test_a_damaged_file_is_either_refused_or_read_as_the_bindings_read_it(changes):
    data = MODEL
    for word, value in changes:
        data = patched(4 * word, "I", value, data)
    report = check(data)
    assert all(finding.code != "gate-failed" and finding.fix for finding in report.findings)
    if report.passed:
        theirs = schema.ModelT.InitFromPackedBuf(data).subgraphs[0].tensors
        shapes = [() if tensor.shape is None else tuple(tensor.shape) for tensor in theirs]
        assert [tensor.shape for tensor in read(data).subgraphs[0].tensors] == shapes
