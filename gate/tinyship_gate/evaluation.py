"""An evaluation set: a `.npz` file of inputs and their labels or targets. See docs/smoke-test.md."""

import io
import re
import zipfile
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

MAX_EVALUATION_BYTES = 512 * 2**20  # both as a file and unpacked
MAX_SAMPLES = 1_000_000
MAX_ARRAYS = 2048

_INPUT = re.compile(r"(?:x|inputs?|features|data|images)(?:_?(\d{1,4}))?")
_TARGET = re.compile(r"y|labels?|targets?|outputs?")
_SPLIT = re.compile(r"^(?:test|val|eval)_|_(?:test|val|eval)$")
_UNNAMED = re.compile(r"arr_(\d{1,4})")
_HOW = "Save it with numpy.savez(path, x=inputs, y=labels), and as x0, x1, ... for several inputs."


class EvaluationError(ValueError):
    """An evaluation set that cannot be used. The message says why, and what to do."""


@dataclass(frozen=True, slots=True)
class EvaluationSet:
    inputs: tuple[NDArray[Any], ...]  # one for each of the model's, with a row for each sample
    targets: NDArray[Any]

    @property
    def samples(self) -> int:
        return len(self.targets)

    @property
    def classes(self) -> NDArray[np.int64] | None:
        """Each sample's class, if the targets are whole numbers or one-hot rows."""
        rows = self.targets.reshape(self.samples, -1)
        if rows.shape[1] > 1:
            one_hot = ((rows == 0) | (rows == 1)).all() and (rows.sum(axis=1) == 1).all()
            return np.asarray(rows.argmax(axis=1), np.int64) if one_hot else None
        column = rows[:, 0].astype(np.float64)
        whole = ((column >= 0) & (column < 2**31) & (column == np.floor(column))).all()
        return column.astype(np.int64) if whole else None


def read_evaluation(data: bytes) -> EvaluationSet:
    too_large = f"The evaluation set is larger than {MAX_EVALUATION_BYTES // 2**20} MiB. Keep fewer samples."
    if len(data) > MAX_EVALUATION_BYTES:
        raise EvaluationError(too_large)
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = _members(archive.namelist())
            if sum(archive.getinfo(member).file_size for member in members) > MAX_EVALUATION_BYTES:
                raise EvaluationError(too_large)
            arrays = {member.removesuffix(".npy"): _array(archive, member) for member in members}
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as cause:
        raise EvaluationError(f"The evaluation set is not a readable .npz file ({cause}). {_HOW}") from None
    counts = {len(array) for array in arrays.values()}
    if len(counts) > 1:
        rows = ", ".join(f"{name} has {len(array)}" for name, array in arrays.items())
        raise EvaluationError(f"Every array needs one row for each sample, but {rows}.")
    if max(counts) > MAX_SAMPLES:
        raise EvaluationError(f"The evaluation set has more than {MAX_SAMPLES:,} samples. Keep fewer.")
    *inputs, targets = arrays.values()
    return EvaluationSet(tuple(inputs), targets)


def _members(names: list[str]) -> list[str]:
    """The inputs in order, then the targets. Other arrays, such as class names, are left unread."""
    if len(names) > MAX_ARRAYS:
        raise EvaluationError(f"The evaluation set holds more than {MAX_ARRAYS} arrays. {_HOW}")
    plain = [(_SPLIT.sub("", name.removesuffix(".npy").lower()), name) for name in names]
    unnamed = sorted((int(match[1]), name) for key, name in plain if (match := _UNNAMED.fullmatch(key)))
    if len(unnamed) == len(names) >= 2:
        return [name for _, name in unnamed]
    inputs = sorted((int(match[1] or 0), name) for key, name in plain if (match := _INPUT.fullmatch(key)))
    targets = [name for key, name in plain if _TARGET.fullmatch(key)]
    if not inputs or len(targets) != 1 or len(dict(inputs)) != len(inputs):
        found = ", ".join(repr(name.removesuffix(".npy")[:40]) for name in names[:8]) or "nothing"
        raise EvaluationError(
            f"It is not clear which arrays are the inputs and labels: found {found}. {_HOW}"
        )
    return [name for _, name in inputs] + targets


def _array(archive: zipfile.ZipFile, member: str) -> NDArray[Any]:
    name = member.removesuffix(".npy")
    if archive.getinfo(member).compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise zipfile.BadZipFile("NumPy does not compress this way")  # the other methods unpack unbounded
    try:
        with archive.open(member) as stream:
            array: NDArray[Any] = np.lib.format.read_array(stream, allow_pickle=False)
    except (zipfile.BadZipFile, zlib.error):
        raise
    except Exception as cause:  # NumPy evaluates the header as a Python literal, which can fail in many ways
        raise EvaluationError(
            f"The array {name!r} cannot be read ({cause}). Save plain numbers in rows of equal length."
        ) from None
    if array.dtype.kind not in "biuf":
        raise EvaluationError(
            f"The array {name!r} holds {array.dtype}. Save numbers, and labels as class indices."
        )
    if array.ndim == 0 or array.size == 0:
        raise EvaluationError(f"The array {name!r} holds no samples. {_HOW}")
    if array.dtype.kind == "f" and not np.isfinite([array.min(), array.max()]).all():
        raise EvaluationError(f"The array {name!r} holds NaN or infinity. Leave those samples out.")
    return array.astype(array.dtype.newbyteorder("="), copy=False)
