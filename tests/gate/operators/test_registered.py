"""The rules against what the installed wheel registers. These fail when a new wheel adds a kernel."""

import re
from importlib.metadata import files

from ai_edge_litert import schema_py_generated as schema

from tests.gate.builder import build, op, tensor
from tests.gate.operators.cases import subject, valid_cases
from tinyship_gate.operators import RULES

BUILTINS = {name for name in vars(schema.BuiltinOperator) if name.isupper()} - {"CUSTOM"}


def registered(tflm, names):
    """The resolver has no list, but says when it lacks a kernel. Any other end means that it found one."""
    logs = {name: tflm.run(build(op(name, [tensor([1])], [tensor([1])]))).log for name in names}
    return {name for name, log in logs.items() if "Failed to get registration" not in log}


def test_the_rules_cover_exactly_the_builtin_operators_of_the_wheel(tflm):
    assert registered(tflm, BUILTINS) == {name for name, rule in RULES.items() if not rule.custom}


def test_the_rules_cover_exactly_the_custom_operators_of_the_wheel(tflm):
    (library,) = (file for file in files("tflite-micro") if file.name == "_runtime.so")
    # A custom kernel's name is one of the library's strings.
    words = re.findall(rb"(?<=\0)(?:[A-Z][A-Za-z0-9_]{5,40}|[a-z]+-[a-z]+)(?=\0)", library.read_binary())
    names = {word.decode() for word in words if not word.startswith((b"Py", b"N", b"GLIBC"))} - BUILTINS
    assert registered(tflm, names - {"CUSTOM"}) == {name for name, rule in RULES.items() if rule.custom}


def test_every_rule_has_a_valid_case():
    assert {subject(graphs).name for graphs in valid_cases().values()} == set(RULES)
