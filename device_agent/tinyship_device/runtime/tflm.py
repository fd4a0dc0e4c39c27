"""TensorFlow Lite Micro, on a copy of the bank in RAM: the wheel takes only `bytes`.

This drives the wheel's native class. Its Python wrapper parses the whole model at each load only to count
the variables, and its tensor details leak, so both come straight from the FlatBuffer instead.
"""

import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from tflite_micro.python.tflite_micro import _runtime
from tflite_micro.tensorflow.lite.micro.python import schema_py_generated as schema

from tinyship_device.flash import HeldBank
from tinyship_device.runtime.adapter import InferenceError, NoOutputYet, prove_gone
from tinyship_device.runtime.tensors import Array, TensorInfo

_TYPE_NAMES = {number: name.lower() for name, number in vars(schema.TensorType).items() if name.isupper()}
_GREEDY_PLANNER = _runtime.PythonInterpreterConfig.kAllocationRecording


class Interpreter:
    def __init__(self, bank: HeldBank, arena: int) -> None:
        data = bank.read()
        model = schema.Model.GetRootAs(data)
        graph = model.Subgraphs(0)
        self.inputs = tuple(_describe(graph.Tensors(graph.Inputs(i))) for i in range(graph.InputsLength()))
        self.outputs = tuple(_describe(graph.Tensors(graph.Outputs(i))) for i in range(graph.OutputsLength()))
        self._positions = range(len(self.outputs))
        self._has_scalar = any(not output.shape for output in self.outputs)
        self._native = allocate(data, arena, count_variables(data))
        self._proof = weakref.ref(self._native)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        # The native object is never a local: a saved traceback would keep it alive.
        try:
            for position, value in enumerate(inputs):
                self._native.SetInputTensor(value, position)
            stopped_early = self._native.Invoke()
        except (RuntimeError, ValueError) as error:
            raise InferenceError(f"TFLM failed: {error}") from None
        if stopped_early:  # CIRCULAR_BUFFER, until it has filled; the outputs hold stale bytes
            raise NoOutputYet("the model needs more input before it answers")
        outputs = list(map(self._native.GetOutputTensor, self._positions))
        return list(map(np.asarray, outputs)) if self._has_scalar else outputs

    def destroy(self) -> None:
        self._native = None
        prove_gone(self._proof)


def allocate(data: bytes, arena: int, variables: int) -> Any:
    """A native interpreter with its tensors allocated. Too small an arena may crash the process."""
    return _runtime.InterpreterWrapper(data, [], arena, variables, _GREEDY_PLANNER, 0)


def count_variables(data: bytes) -> int:
    """How many resource variables the interpreter must make room for."""
    model = schema.Model.GetRootAs(data)
    codes = map(model.OperatorCodes, range(model.OperatorCodesLength()))
    handles = {i for i, code in enumerate(codes) if code.BuiltinCode() == schema.BuiltinOperator.VAR_HANDLE}
    if not handles:
        return 0
    names = set()
    for graph in map(model.Subgraphs, range(model.SubgraphsLength())):
        for operator in map(graph.Operators, range(graph.OperatorsLength())):
            if operator.OpcodeIndex() in handles:
                table, options = operator.BuiltinOptions(), schema.VarHandleOptions()
                options.Init(table.Bytes, table.Pos)
                names.add((options.Container() or b"", options.SharedName()))
    return len(names)


def _describe(tensor: Any) -> TensorInfo:
    name = (tensor.Name() or b"").decode(errors="replace")
    dtype = np.dtype(_TYPE_NAMES[tensor.Type()])
    shape = tuple(tensor.ShapeAsNumpy().tolist()) if tensor.ShapeLength() else ()
    quantization = tensor.Quantization()
    if not quantization or not quantization.ScaleLength():
        return TensorInfo(name, dtype, shape)
    zero_point = quantization.ZeroPoint(0) if quantization.ZeroPointLength() else 0
    return TensorInfo(name, dtype, shape, quantization.Scale(0), zero_point)
