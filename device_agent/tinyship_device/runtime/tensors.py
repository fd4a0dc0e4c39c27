"""A model's inputs and outputs, and the conversion between the application's values and theirs."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class TensorInfo:
    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    scale: float = 0.0  # 0 unless it is quantized
    zero_point: int = 0

    def __post_init__(self) -> None:
        if self.dtype.kind not in "iu":  # old converters leave scales on float tensors
            object.__setattr__(self, "scale", 0.0)

    def __str__(self) -> str:
        return f"{self.dtype} {list(self.shape)}"

    def accept(self, value: ArrayLike) -> Array:
        """`value` in this tensor's type and shape. Whatever could be meant in two ways is a ValueError."""
        array = self._shaped(np.asarray(value))
        if array.dtype == self.dtype:
            return array
        if array.dtype.kind not in "biuf":
            raise ValueError(f"the model takes {self}, not {array.dtype}")
        if self.scale:
            return self._quantized(array)
        with np.errstate(invalid="ignore", over="ignore"):
            converted = array.astype(self.dtype)
        if self.dtype.kind in "biu" and not np.array_equal(converted, array):
            raise ValueError(f"the model takes {self} with no quantization, which cannot hold these values")
        return converted

    def real(self, array: Array) -> Array:
        """What a quantized tensor's integers stand for."""
        return self._quantizer.dequantize(array) if self.scale else array

    def _shaped(self, array: Array) -> Array:
        if array.shape == self.shape:
            return array
        # A flat array or a missing batch has one reading; any other shape is probably transposed.
        lengths = tuple(length for length in self.shape if length != 1)
        if array.squeeze().shape not in (lengths, (math.prod(lengths),)):
            raise ValueError(f"the model takes {self}, not the shape {list(array.shape)}")
        return array.reshape(self.shape)

    def _quantized(self, array: Array) -> Array:
        if array.dtype.kind != "f":
            raise ValueError(
                f"the model takes {self}, not {array.dtype}: "
                f"pass floats to have them quantized, or {self.dtype} values that already are"
            )
        return self._quantizer.quantize(array)

    @cached_property
    def _quantizer(self) -> "_Quantizer":
        return _Quantizer(self)


class _Quantizer:
    """On the path of every inference, so its numbers are arrays already: NumPy converts Python's slowly."""

    def __init__(self, tensor: TensorInfo) -> None:
        self._integers = tensor.dtype
        # Single precision, as on a microcontroller, cannot hold the ends of a 32-bit range.
        self._floats = np.dtype(np.float32 if tensor.dtype.itemsize < 4 else np.float64)
        limits = np.iinfo(tensor.dtype)
        self._scale, self._zero_point, self._low, self._high = (
            np.array(number, self._floats)
            for number in (tensor.scale, tensor.zero_point, limits.min, limits.max)
        )

    @np.errstate(over="ignore", under="ignore")
    def quantize(self, array: Array) -> Array:
        if np.count_nonzero(np.isnan(array)):
            raise ValueError("the input holds NaN, which cannot be quantized")
        steps = np.rint(array.astype(self._floats, copy=False) / self._scale) + self._zero_point
        return np.asarray(steps.clip(self._low, self._high), self._integers)

    def dequantize(self, array: Array) -> Array:
        return np.asarray((array.astype(self._floats) - self._zero_point) * self._scale, np.float32)
