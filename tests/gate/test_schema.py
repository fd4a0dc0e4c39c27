import json
from graphlib import TopologicalSorter

from tests.gate.derive_layout import LAYOUT_FILE, derive
from tinyship_gate.model import CALLEE_OPTIONS, INTEGER_RANGES, TYPE_BITS
from tinyship_gate.schema import TABLES, TENSOR_TYPES, UNIONS


def test_layout_equals_the_generated_bindings():
    assert json.loads(LAYOUT_FILE.read_bytes()) == derive(), "run `python -m tests.gate.derive_layout`"


def test_no_table_contains_itself_so_the_verifier_needs_no_depth_limit():
    children = {name: [] for name in TABLES}
    for name, fields in TABLES.items():
        for _, _, kind, detail in fields:
            children[name] += UNIONS[detail][1:] if kind == "union" else [detail] * kind.startswith("table")
    assert set(TopologicalSorter(children).static_order()) == set(TABLES)


def test_every_tensor_type_has_a_size_and_every_integer_a_range():
    assert set(TENSOR_TYPES) - set(TYPE_BITS) == {"string", "resource", "variant"}
    assert {name for name in TENSOR_TYPES if "int" in name} == set(INTEGER_RANGES)


def test_every_option_that_names_a_subgraph_is_followed():
    naming = {
        table: tuple(name for name, *_ in fields if "_subgraph_ind" in name)
        for table, fields in TABLES.items()
    }
    assert {table: names for table, names in naming.items() if names} == CALLEE_OPTIONS
