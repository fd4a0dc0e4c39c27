"""Derive the gate's schema layout from the generated bindings in the LiteRT wheel.

Each accessor is run on a stand-in that records which slot it reads and how. After the wheel gains a
table or a field, run `python -m tests.gate.derive_layout`.
"""

import inspect
import json
import re
from importlib.resources import files
from pathlib import Path

from ai_edge_litert import schema_py_generated as bindings

LAYOUT_FILE = Path(str(files("tinyship_gate") / "schema" / "layout.json"))
ENUMS = ["BuiltinOperator", "TensorType"]


class Recorder:
    """Stands in for `flatbuffers.table.Table`."""

    Pos = 0
    Bytes = b""

    def __init__(self, present):
        self.present, self.calls = present, {}

    def Offset(self, vtable_offset):
        self.slot = (vtable_offset - 4) // 2
        return 4 if self.present else 0

    def __getattr__(self, method):
        def record(*arguments):
            self.calls[method] = arguments
            return 0

        return record


def run(table, accessor, present):
    instance = table()
    instance._tab = Recorder(present)
    indexed = "j" in inspect.signature(accessor).parameters
    return instance._tab, accessor(instance, 0) if indexed else accessor(instance)


def describe(table, accessor):
    """The slot, kind and detail of the field that an accessor reads; None for a length or a view."""
    recorder, value = run(table, accessor, present=True)
    calls = recorder.calls
    if "Get" in calls:
        code = calls["Get"][0].packer_type.format.lstrip("<")
        if "Vector" not in calls:
            return [recorder.slot, "scalar", [code, run(table, accessor, present=False)[1]]]
        return [recorder.slot, "bytes", None] if code == "B" else [recorder.slot, "vector", code]
    if "Indirect" in calls:
        return [recorder.slot, "tables" if "Vector" in calls else "table", type(value).__name__]
    if "String" in calls:
        assert "Vector" not in calls, "the reader knows no vectors of strings"
        return [recorder.slot, "string", None]
    if "Union" in calls:
        unpack = inspect.getsource(getattr(bindings, table.__name__ + "T")._UnPack)
        union = re.search(rf"(\w+)Creator\(.*\.{accessor.__name__}\(\)", unpack)[1]
        return [recorder.slot, "union", union]
    return None


def fields(table):
    for name, accessor in vars(table).items():
        if inspect.isfunction(accessor) and name != "Init" and (description := describe(table, accessor)):
            yield [re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower(), *description]


def members(enum):
    names = {number: name for name, number in vars(enum).items() if isinstance(number, int)}
    return [names[number] for number in range(len(names))]


def derive():
    classes = sorted(vars(bindings).items())
    tables = {name: list(fields(table)) for name, table in classes if hasattr(table, "GetRootAs")}
    unions = sorted({detail for table in tables.values() for _, _, kind, detail in table if kind == "union"})
    return {
        "enums": {name: members(getattr(bindings, name)) for name in ENUMS},
        "unions": {name: members(getattr(bindings, name)) for name in unions},
        "tables": tables,
    }


def render(layout):
    """JSON with one line for each table, so that a change of schema reads well as a diff."""
    sections = (
        f'"{section}": {{\n'
        + ",\n".join(f'  "{name}": {json.dumps(row)}' for name, row in rows.items())
        + "\n}"
        for section, rows in layout.items()
    )
    return "{\n" + ",\n".join(sections) + "\n}\n"


if __name__ == "__main__":
    LAYOUT_FILE.write_text(render(derive()))
