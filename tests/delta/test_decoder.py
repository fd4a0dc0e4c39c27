import contextlib
import io
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.delta.craft import header, numbers, packed, run, squeeze, stored, vectors
from tests.delta.models import convert, trained, tuned
from tinyship_protocol.delta import RESTART_INTERVAL, START, PatchError, WrongBase, apply, decode
from tinyship_protocol.delta.arithmetic import FLOAT_ONE, predict
from tinyship_protocol.delta.layout import MASKED, MAX_BLOCK_BYTES, Element, Run, Source
from tinyship_worker.delta import make
from tinyship_worker.delta.varints import signed, varint

BASE = bytes(range(64))
VECTORS = vectors()


def pieces(base, patch, size, start=START, trickle=None):
    """As a device decodes, from a base that may not be read out of bounds."""
    source = io.BytesIO(patch[start.patch_offset :])

    def read_base(offset, count):
        assert 0 <= offset < offset + count <= len(base)
        return base[offset : offset + count]

    return decode(
        lambda count: source.read(trickle or count), read_base, base_size=len(base), size=size, start=start
    )


def test_vectors_are_all_read():
    assert len(VECTORS) == 7


@pytest.mark.parametrize("name", VECTORS)
def test_vector_decodes_from_a_link_that_gives_a_byte_at_a_time(name):
    base, patch, result = VECTORS[name]
    assert b"".join(piece for piece, _ in pieces(base, patch, len(result), trickle=1)) == result


@pytest.mark.parametrize("name", VECTORS)
def test_patch_cut_short_anywhere_is_refused(name):
    base, patch, result = VECTORS[name]
    for length in range(len(patch)):
        with pytest.raises(PatchError, match="cut short"):
            apply(base, patch[:length], max_size=len(result))


@pytest.mark.parametrize("name", VECTORS)
def test_flipped_bit_never_gives_a_wrong_result(name):
    base, patch, result = VECTORS[name]
    for bit in range(8 * len(patch)):
        damaged = (int.from_bytes(patch) ^ 1 << bit).to_bytes(len(patch))
        with contextlib.suppress(PatchError):
            assert apply(base, damaged, max_size=2**20) == result


@pytest.mark.parametrize(("type", "interval"), [("float32", RESTART_INTERVAL), ("int8", 4096)])
def test_fresh_decoder_carries_on_from_every_restart_point(type, interval):
    layers = trained(1, 200, 180, 20)
    old, new = convert(layers, type), convert(tuned(layers, 1e-3), type)
    patch = make(old, new, restart_interval=interval).data
    points = [point for _, point in pieces(old, patch, len(new))]
    assert [point.output_offset for point in points] == [*range(interval, len(new), interval), len(new)]
    for point in points:
        assert (
            b"".join(piece for piece, _ in pieces(old, patch, len(new), point)) == new[point.output_offset :]
        )


def int8(source, form, body=b""):
    return stored(numbers(16, Element.INT8, source, form, body))


MALFORMED = [
    (b"\0", "claims 0 bytes"),
    (varint(MAX_BLOCK_BYTES + 1 << 1), "claims 262145 bytes"),
    (b"\x80" * 6, "more than 5 bytes"),
    (packed(b"\xff" * 20), "not valid LZMA"),
    (packed(squeeze(b"")), "must unpack to"),
    (packed(squeeze(bytes(2**23))), "must unpack to"),
    (packed(squeeze(run(Run.COPY, 16)) + b"\0"), "does not end where"),
    (packed(squeeze(run(Run.COPY, 16))[:-1]), "does not end where"),
    (stored(run(Run.COPY, 0)), "empty"),
    (stored(run(Run.LITERAL, 9, b"short")), "a run is cut short"),
    (stored(run(Run.LITERAL, 2**29 - 1)), "writes past byte 65536"),
    (stored(run(Run.COPY, 65)), "outside the base"),
    (stored(run(Run.COPY, 1, seek=-1)), "outside the base"),
    (stored(run(Run.NUDGE, 0, b"\2", seek=61)), "outside the base"),
    (stored(numbers(2**29 - 1, Element.INT32, Source.NONE, 0)), "writes past"),
    (stored(numbers(3, Element.INT32, Source.NONE, 0)), "shorter than 16"),
    (int8(Source.ELSEWHERE, 0, signed(-1) + b"\0"), "outside the base"),
    (int8(Source.ELSEWHERE, 0, b"\0\1" + varint(2**32 - 1) + b"\0"), "outside the base"),
    (int8(Source.ELSEWHERE, 0, b"\0\4\4\4"), "column 4 of a row of 4"),
    (int8(Source.RECENT, 0, b"\4"), "outside the recent floats"),
    (int8(Source.NONE, 5, b"\0"), "claims 0 changes"),
    (int8(Source.NONE, 5, varint(2**32 - 1)), "claims 4294967295 changes"),
    (int8(Source.NONE, 5, b"\1" + varint(16 << 1)), "past the end of its run"),
    (int8(Source.NONE, 5, b"\1" + b"\x80" * 9), "more than 5 bytes"),
    (int8(Source.NONE, MASKED, b"\0\0\x0f"), "unknown form 15"),
    (stored(numbers(4097, Element.INT8, Source.NONE, MASKED)), "more than 4096"),
]


@pytest.mark.parametrize(("blocks", "message"), MALFORMED, ids=[message for _, message in MALFORMED])
def test_malformed_block_is_named_in_little_memory(blocks, message):
    size = 2**32 - 1
    tracemalloc.start()
    try:
        with pytest.raises(PatchError, match=message):
            list(pieces(BASE, header(BASE, size) + blocks, size))
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


def test_endless_patch_is_refused_once_the_result_is_complete():
    source = io.BytesIO(header(b"", 10) + stored(run(Run.LITERAL, 1, b"x")) * 1000)
    with pytest.raises(PatchError, match="goes on after"):
        list(decode(source.read, None, base_size=0, size=10))
    assert source.tell() == 20 + 10 * 3 + 1


@given(st.lists(st.tuples(st.sampled_from(Run), st.integers(0, 40), st.binary(max_size=12)), min_size=1))
def test_any_runs_stay_within_both_banks(runs):
    written = 0
    with pytest.raises(PatchError):
        for piece, _ in pieces(BASE, header(BASE, 99) + stored(b"".join(run(*r) for r in runs)), 99):
            written += len(piece)
    assert written <= 99


@pytest.mark.parametrize(("base", "message"), [(BASE[1:], "this one has 63"), (BASE[::-1], "other contents")])
def test_wrong_base_is_refused_before_anything_is_written(base, message):
    with pytest.raises(WrongBase, match=message):
        next(pieces(base, make(BASE, BASE).data, len(BASE)))


@pytest.mark.parametrize(
    ("patch", "message"),
    [
        (b"<html>Not Found</html>", "not a tinyship patch"),
        (b"TSP\2" + bytes(16), "has format 2"),
        (header(b"", 2**32 - 1), "the limit is 100"),
        (header(b"", 1) + stored(run(Run.LITERAL, 1, b"x")), "checksum"),
    ],
)
def test_bad_header_is_named(patch, message):
    with pytest.raises(PatchError, match=message):
        apply(b"", patch, max_size=100)


def test_patch_for_another_size_than_the_release_is_refused():
    with pytest.raises(PatchError, match="not the expected 63"):
        next(pieces(BASE, make(BASE, BASE).data, 63))


def test_integer_arithmetic_multiplies_floats_as_the_hardware_does():
    floats = np.random.default_rng(0).standard_normal(1000, np.float32)
    for factor in np.float32([0.3, 0.99999, 1.5, 1.99999, 700]):
        gain = int(factor.view(np.int32)) - FLOAT_ONE
        predicted = predict(floats.view(np.int32).astype(np.int64), Element.FLOAT32, gain)
        assert np.abs(predicted - (floats * factor).view(np.int32)).max() <= 1  # Ties round up, not to even.
