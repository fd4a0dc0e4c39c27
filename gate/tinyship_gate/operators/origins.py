"""Where computed tensors get their values. Few rules ask, so each answer is worked out on first use."""

from functools import cached_property

from tinyship_gate.model import Model, Tensor


class Origins:
    def __init__(self, model: Model) -> None:
        self._model = model

    @cached_property
    def shapes(self) -> dict[Tensor, list[int]]:
        """What each SHAPE operator gives on TFLM, where no shape ever changes."""
        return {
            output: list(source.shape)
            for operator in self._model.operators
            if operator.name == "SHAPE"
            for source, output in zip(operator.inputs, operator.outputs, strict=False)
            if source
        }

    @cached_property
    def settled(self) -> set[Tensor]:
        """The tensors that follow from constants and shapes alone, and so are the same in every run."""
        settled = {tensor for tensor in self._model.tensors if tensor.constant}.union(self.shapes)
        for operator in self._model.operators:
            if operator.inputs and not operator.callees and settled.issuperset(filter(None, operator.inputs)):
                settled.update(operator.outputs)
        return settled
