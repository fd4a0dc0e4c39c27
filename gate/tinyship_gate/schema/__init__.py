"""The layout of every table in the `.tflite` schema, as `tests/gate/derive_layout.py` derives it."""

import json
from importlib.resources import files
from typing import Any

_LAYOUT = json.loads(files(__name__).joinpath("layout.json").read_bytes())

# For each table its fields, as [name, slot, kind, detail]:
#   scalar: detail is [struct code, default]     vector: the struct code of an item
#   table, tables: the name of the table         union: the name of the union; its tag is one slot earlier
#   string, bytes: None
TABLES: dict[str, list[list[Any]]] = _LAYOUT["tables"]
# These lists are indexed by the number that the file stores.
UNIONS: dict[str, list[str]] = _LAYOUT["unions"]
BUILTIN_OPERATORS: list[str] = _LAYOUT["enums"]["BuiltinOperator"]
TENSOR_TYPES: list[str] = [name.lower() for name in _LAYOUT["enums"]["TensorType"]]
