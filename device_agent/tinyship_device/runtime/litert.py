"""LiteRT, running from the mapped bank file. Flash that cannot be mapped is read into RAM."""

import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from ai_edge_litert import interpreter as litert

from tinyship_device.flash import HeldBank
from tinyship_device.runtime.adapter import InferenceError, prove_gone
from tinyship_device.runtime.tensors import Array, TensorInfo


class Interpreter:
    def __init__(self, bank: HeldBank, arena: int, delegates: bool = True) -> None:
        """LiteRT sizes its own arena."""
        kernels = litert.OpResolverType
        self._wrapper = litert.Interpreter(
            model_path=bank.path,
            model_content=None if bank.path else bank.read(),
            experimental_op_resolver_type=kernels.AUTO
            if delegates
            else kernels.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
        )
        self._proof = weakref.ref(self._wrapper._interpreter)
        try:
            self._wrapper.allocate_tensors()
            inputs, outputs = self._wrapper.get_input_details(), self._wrapper.get_output_details()
        except BaseException:
            self.destroy()
            raise
        self.inputs, self.outputs = tuple(map(_describe, inputs)), tuple(map(_describe, outputs))
        self._input_tensors = [details["index"] for details in inputs]
        self._output_tensors = [details["index"] for details in outputs]

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        wrapper = self._wrapper
        try:
            for position, value in enumerate(inputs):
                wrapper.set_tensor(self._input_tensors[position], value)
            wrapper.invoke()
            outputs = []
            for tensor in self._output_tensors:
                outputs.append(np.asarray(wrapper.get_tensor(tensor)))
        except (RuntimeError, ValueError) as error:
            raise InferenceError(f"LiteRT failed: {error}") from None
        return outputs

    def destroy(self) -> None:
        # A saved traceback can keep the Python wrapper for ever, so take the mapping away from it.
        self._wrapper._interpreter = None
        prove_gone(self._proof)


def _describe(details: dict[str, Any]) -> TensorInfo:
    scale, zero_point = details["quantization"]
    shape = tuple(details["shape"].tolist())
    return TensorInfo(details["name"], np.dtype(details["dtype"]), shape, scale, zero_point)
