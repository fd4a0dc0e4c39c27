"""Reading what is added to a prediction, in each of the forms that it can take."""

import re

import numpy as np
from numpy.typing import NDArray

from tinyship_protocol.delta.arithmetic import Integers, unfold
from tinyship_protocol.delta.cursor import MAX_VARINT_BYTES, Cursor
from tinyship_protocol.delta.layout import MAX_CHANGE_BITS, MAX_MASKED, MAX_PLANES, PLANE_GROUP, PatchError

_CONTINUED = bytes(range(0x80, 0x100))
_TOO_LONG = re.compile(rb"[\x80-\xff]{%d}" % MAX_VARINT_BYTES)


def read_residuals(cursor: Cursor, form: int, count: int, folded: bool) -> Integers:
    if form > MAX_PLANES + MAX_CHANGE_BITS:
        raise PatchError(f"a run of numbers has the unknown form {form}")
    written = (
        _planes(cursor, form, count) if form <= MAX_PLANES else _changes(cursor, form - MAX_PLANES, count)
    )
    return unfold(written) if folded else written


def read_mask(cursor: Cursor, predictions: Integers) -> NDArray[np.bool_]:
    """Which elements have a residual. The others are zero, as expected of those that are predicted so."""
    if len(predictions) > MAX_MASKED:
        raise PatchError(f"a masked run has more than {MAX_MASKED} numbers")
    packed = np.frombuffer(cursor.take((len(predictions) + 7) // 8), np.uint8)
    surprises = np.unpackbits(packed, count=len(predictions), bitorder="little").view(bool)
    kept: NDArray[np.bool_] = np.logical_xor(predictions, surprises)
    return kept


def _planes(cursor: Cursor, planes: int, count: int) -> Integers:
    data = np.frombuffer(cursor.take(planes * count), np.uint8)
    groups, rest = divmod(count, PLANE_GROUP)
    whole = count - rest
    words = np.zeros((count, 4), np.uint8)
    grouped = data[: whole * planes].reshape(groups, planes, PLANE_GROUP)
    words[:whole, :planes] = grouped.transpose(0, 2, 1).reshape(whole, planes)
    words[whole:, :planes] = data[whole * planes :].reshape(planes, rest).T
    return words.view("<u4").ravel().astype(np.int64)


def _varints(cursor: Cursor, count: int) -> Integers:
    # Each unfinished varint has at least one more byte, so this never takes too much.
    data, missing = b"", count
    while missing:
        piece = cursor.take(missing)
        if _TOO_LONG.search(data[-MAX_VARINT_BYTES:] + piece):
            raise PatchError(f"a run holds a number of more than {MAX_VARINT_BYTES} bytes")
        data += piece
        missing -= len(piece.translate(None, _CONTINUED))
    digits = np.frombuffer(data, np.uint8).astype(np.int64)
    lengths = np.diff(np.flatnonzero(digits < 0x80), prepend=-1)
    starts = np.cumsum(lengths) - lengths
    places = np.arange(len(digits)) - np.repeat(starts, lengths)
    values: Integers = np.add.reduceat((digits & 0x7F) << 7 * places, starts)
    return values & 0xFFFFFFFF


def _changes(cursor: Cursor, bits: int, count: int) -> Integers:
    changes = cursor.varint()
    if not 0 < changes <= count:
        raise PatchError(f"a run of {count} numbers claims {changes} changes")
    tokens = _varints(cursor, changes)
    places = np.cumsum((tokens >> bits) + 1) - 1
    if places[-1] >= count:
        raise PatchError("a change lies past the end of its run")
    residuals = np.zeros(count, np.int64)
    residuals[places] = (tokens & ((1 << bits) - 1)) + 1
    return residuals
