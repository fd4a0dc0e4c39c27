"""Turns verified tables into a `Model`, checking every index on the way."""

from math import prod

from tinyship_gate.findings import CONVERT_AGAIN, Finding, Malformed, error
from tinyship_gate.limits import MAX_FINDINGS_PER_CHECK, MAX_RANK
from tinyship_gate.model import CALLEE_OPTIONS, Model, Operator, Quantization, Subgraph, Tensor
from tinyship_gate.reader.verifier import ABSENT, Row
from tinyship_gate.schema import BUILTIN_OPERATORS, TENSOR_TYPES, UNIONS

_SCHEMA_VERSION = 3
_NO_DATA = (0, 0)
_OMITTED = -1
_OPTIONS = [
    ("builtin_options2", "builtin_options2_type", UNIONS["BuiltinOptions2"]),
    ("builtin_options", "builtin_options_type", UNIONS["BuiltinOptions"]),
]
_NEWER = "The file is damaged, or its converter is newer than this gate. Convert it again."
_INLINE = "Convert with the weights inside the file; a device gets that one file only."


class Reading:
    """A model without its unreadable operators, the tensors that no rule may trust, and the reasons."""

    def __init__(self, data: bytes, root: Row) -> None:
        _require_parts(root)
        self.findings: list[Finding] = []
        self.unsound: set[Tensor] = set()
        self._faults = 0
        self._data, self._root = data, root
        self._unclaimed = len(data)
        self._custom_options: dict[tuple[int, int], bytes] = {}
        self._codes = [_operator_code(row) for row in root["operator_codes"]]
        self._buffers = [self._buffer(index, row) for index, row in enumerate(root["buffers"])]
        self._claim(sum(length for _, length in set(self._buffers)))
        subgraphs = [self._subgraph(index, row) for index, row in enumerate(root["subgraphs"])]
        # Whether the flow of data can be followed: nothing was left out, and every constant was found.
        self.whole = not self._faults
        self.model = Model(data, subgraphs, self._metadata())
        self._signatures()
        if root["external_buffers"]:
            self._refuse("data-outside-model", "model.external_buffers", "It has external buffers.", _INLINE)

    def _refuse(self, code: str, where: str, message: str, fix: str = CONVERT_AGAIN) -> None:
        if self._faults < MAX_FINDINGS_PER_CHECK:
            self.findings.append(error(code, where, message, fix))
        self._faults += 1

    def _exists(self, index: int, count: int, kind: str, where: str) -> bool:
        if not 0 <= index < count:
            self._refuse("index-out-of-range", where, f"It refers to {kind} {index}, but there are {count}.")
        return 0 <= index < count

    def _claim(self, length: int) -> None:
        """Distinct byte vectors fit in the file side by side, unless they overlap."""
        self._unclaimed -= length
        if self._unclaimed < 0:
            raise Malformed(
                error("structure-overlap", "model.buffers", "The buffers overlap.", CONVERT_AGAIN)
            )

    def _buffer(self, index: int, row: Row) -> tuple[int, int]:
        if row["offset"] > 1:
            message = f"Its {row['size']:,} bytes lie outside the FlatBuffer, where TFLM does not look."
            self._refuse("data-outside-model", f"buffer {index}", message, _INLINE)
        span: tuple[int, int] | None = row["data"]
        if not span or not span[1]:
            return _NO_DATA
        if index == 0:
            message = "It holds data, but the schema keeps it empty for the tensors that have none."
            self._refuse("buffer-sentinel", "buffer 0", message)
            return _NO_DATA
        return span

    def _subgraph(self, index: int, row: Row) -> Subgraph:
        tensors = [self._tensor(index, position, tensor) for position, tensor in enumerate(row["tensors"])]
        inputs, outputs = (
            [
                tensors[i]
                for i in row[side]
                if self._exists(i, len(tensors), "tensor", f"subgraph {index} {side}")
            ]
            for side in ("inputs", "outputs")
        )
        by_index = dict(enumerate(tensors))  # in which a negative index finds nothing
        operators = [
            self._operator(index, i, operator, by_index) for i, operator in enumerate(row["operators"])
        ]
        return Subgraph(index, tensors, inputs, outputs, [operator for operator in operators if operator])

    def _tensor(self, subgraph: int, index: int, row: Row) -> Tensor:
        shape, code, buffer, scaled = row["shape"], row["type"], row["buffer"], row["quantization"]
        known_type, known_buffer = 0 <= code < len(TENSOR_TYPES), buffer < len(self._buffers)
        offset, length = self._buffers[buffer] if known_buffer else _NO_DATA
        type_name = TENSOR_TYPES[code] if known_type else "unknown"
        quantization = None
        # Old converters leave scales on float tensors, where they mean nothing.
        if scaled and (scales := scaled["scale"]) and "int" in type_name:
            zero_points = scaled["zero_point"]
            if len(zero_points) == 1:  # to save space, one zero point may stand for all channels
                zero_points *= len(scales)
            quantization = Quantization(
                scales, zero_points, scaled["quantized_dimension"], scaled["float_vectors"]
            )
        tensor = Tensor(
            subgraph,
            index,
            row["name"] or "",
            type_name,
            shape,
            row["shape_signature"],
            prod(shape) if len(shape) <= MAX_RANK else 0,
            quantization,
            row["is_variable"],
            buffer,
            offset,
            length,
            self._data,
        )
        if not known_type:
            self._refuse("tensor-type", tensor.where, f"The schema has no tensor type {code}.", _NEWER)
        elif not known_buffer:
            self._exists(buffer, len(self._buffers), "buffer", tensor.where)
        elif len(shape) > MAX_RANK:
            message = f"It has {len(shape)} dimensions, and the limit is {MAX_RANK}."
            self._refuse("limit-exceeded", tensor.where, message, "Merge some of its dimensions.")
        elif row["external_buffer"]:
            self._refuse("data-outside-model", tensor.where, "Its data is in an external buffer.", _INLINE)
        elif row["sparsity"] is not None:
            fix = "Convert without tf.lite.Optimize.EXPERIMENTAL_SPARSITY."
            self._refuse("tensor-sparse", tensor.where, "It is sparse, and TFLM would read it as dense.", fix)
        elif scaled and scaled["details"] is not None:
            message = f"It uses {UNIONS['QuantizationDetails'][scaled['details_type']]}, which TFLM ignores."
            self._refuse("quantization-kind", tensor.where, message, "Quantize per tensor or per channel.")
        else:
            return tensor
        self.unsound.add(tensor)
        return tensor

    def _operator(self, subgraph: int, index: int, row: Row, tensors: dict[int, Tensor]) -> Operator | None:
        operator = Operator(subgraph, index, "", False, 1, [], [], [], None, {}, b"")
        faults = self._faults
        if self._name(operator, row["opcode_index"]):
            self._options(operator, row)
        try:
            operator.inputs = [None if i == _OMITTED else tensors[i] for i in row["inputs"]]
            operator.outputs = [tensors[i] for i in row["outputs"]]
            if row["intermediates"]:
                operator.intermediates = [tensors[i] for i in row["intermediates"]]
        except KeyError as missing:
            self._exists(missing.args[0], len(tensors), "tensor", operator.where)
        return operator if self._faults == faults else None

    def _name(self, operator: Operator, index: int) -> bool:
        if index >= len(self._codes):
            return self._exists(index, len(self._codes), "operator code", operator.where)
        operator.name, operator.custom, operator.version, operator.legacy_code, code = self._codes[index]
        if not operator.name:
            message = (
                "Its custom code is empty." if operator.custom else f"The schema has no operator {code}."
            )
            self._refuse("operator-unknown", operator.where, message, _NEWER)
        return bool(operator.name)

    def _options(self, operator: Operator, row: Row) -> None:
        for key, tag, union in _OPTIONS:
            if row[key] is not None:
                operator.options_type, operator.options = union[row[tag]], row[key]
        if operator.options_type in CALLEE_OPTIONS:
            self._callees(operator, row)
        if row["large_custom_options_offset"] > 1:
            message = "Its custom options lie outside the FlatBuffer, where TFLM does not look."
            self._refuse("data-outside-model", operator.where, message, _INLINE)
        if (span := row["custom_options"]) and not operator.custom:
            self._refuse("structure-union", operator.where, "This builtin operator carries custom options.")
        elif span:
            if span not in self._custom_options:
                self._claim(span[1])
                self._custom_options[span] = self._data[span[0] : span[0] + span[1]]
            operator.custom_options = self._custom_options[span]

    def _callees(self, operator: Operator, row: Row) -> None:
        for key in CALLEE_OPTIONS[operator.options_type]:
            named = operator.options[key]
            operator.callees += named if isinstance(named, tuple) else (named,)
        subgraphs = self._root["subgraphs"]
        # A list that is absent is not an empty one: these kernels follow the null pointer.
        parts = {
            f"Its list of {side}": row[side] for side in ("inputs", "outputs") if operator.name == "WHILE"
        }
        for callee in operator.callees:
            if self._exists(callee, len(subgraphs), "subgraph", operator.where):
                parts[f"The list of inputs of subgraph {callee}, which it calls,"] = subgraphs[callee][
                    "inputs"
                ]
        for part, vector in parts.items():
            if vector is ABSENT and operator.name in ("IF", "WHILE"):
                self._refuse("structure-missing", operator.where, f"{part} is missing.")

    def _metadata(self) -> list[tuple[str, memoryview]]:
        for index in self._root["metadata_buffer"]:
            self._exists(index, len(self._buffers), "buffer", "model.metadata_buffer")
        entries = []
        for index, row in enumerate(self._root["metadata"]):
            if self._exists(row["buffer"], len(self._buffers), "buffer", f"model.metadata[{index}]"):
                offset, length = self._buffers[row["buffer"]]
                entries.append((row["name"] or "", memoryview(self._data)[offset : offset + length]))
        return entries

    def _signatures(self) -> None:
        subgraphs = self.model.subgraphs
        for index, row in enumerate(self._root["signature_defs"]):
            where = f"model.signature_defs[{index}]"
            if self._exists(row["subgraph_index"], len(subgraphs), "subgraph", where):
                for entry in (*row["inputs"], *row["outputs"]):
                    count = len(subgraphs[row["subgraph_index"]].tensors)
                    self._exists(entry["tensor_index"], count, "tensor", where)


def _operator_code(row: Row) -> tuple[str, bool, int, bool, int]:
    """Its name (empty if unknown), whether it is custom, its version, whether it is legacy, its number."""
    code = max(row["builtin_code"], row["deprecated_builtin_code"])
    name = BUILTIN_OPERATORS[code] if 0 <= code < len(BUILTIN_OPERATORS) else ""
    if custom := name == "CUSTOM":
        # Interpreters look a custom code up as a C string. Resolvers hold no names this long.
        name = (row["custom_code"] or "")[:200].partition("\0")[0]
    elif name == "PLACEHOLDER_FOR_GREATER_OP_CODES":
        name = ""
    return name, custom, row["version"], row["builtin_code"] != code, code


def _require_parts(root: Row) -> None:
    """The schema marks nothing as required, but TFLM follows these without looking."""
    if root["version"] != _SCHEMA_VERSION:
        message = f"The schema version is {root['version']}, and interpreters read only {_SCHEMA_VERSION}."
        raise Malformed(error("schema-version", "model.version", message, CONVERT_AGAIN))
    missing = [f"model.{part}" for part in ("subgraphs", "buffers") if not root[part]]
    for index, row in enumerate(root["subgraphs"]):
        parts = ("tensors",) if index else ("tensors", "inputs", "outputs")
        missing += [f"model.subgraphs[{index}].{part}" for part in parts if row[part] is ABSENT]
    if missing:
        raise Malformed(
            *(error("structure-missing", part, "It is missing.", CONVERT_AGAIN) for part in missing)
        )
