import ast
import re

from tests.needs import ROOT
from tinyship_gate import limits
from tinyship_gate.operators import CODES, KERNEL_LIMITS
from tinyship_gate.profile import Profile, Slot

FINDINGS = (ROOT / "docs" / "findings.md").read_text()
MAKERS = {"error", "warning", "note", "_refuse", "_Fault", "Finding"}


def codes_in(source):
    """Every literal that is given as the code of a finding."""
    for call in ast.walk(ast.parse(source)):
        if isinstance(call, ast.Call) and getattr(call.func, "id", getattr(call.func, "attr", "")) in MAKERS:
            for code in call.args[:1] or [word.value for word in call.keywords if word.arg == "code"]:
                texts = (str(node.value) for node in ast.walk(code) if isinstance(node, ast.Constant))
                yield from (text for text in texts if re.fullmatch(r"[a-z]+(-[a-z]+)*", text))


def test_the_manual_lists_every_code_once_and_no_other():
    sources = [
        path.read_text()
        for part in ("gate", "worker", "service", "cli")
        for path in (ROOT / part).glob("tinyship*/**/*.py")
    ]
    used = {
        code
        for source in sources
        if re.search(r"tinyship_gate\.(findings|report)", source)
        for code in codes_in(source)
    }
    assert sorted(re.findall(r"(?m)^\| `([a-z-]+)` \|", FINDINGS)) == sorted(used | set(CODES))


def test_the_manual_states_the_limits_in_force():
    stated = FINDINGS.partition("## Limits")[2]
    for name in (
        "SUBGRAPHS",
        "TENSORS",
        "OPERATORS",
        "OTHER_TABLES",
        "OPERANDS",
        "INTERFACE_TENSORS",
        "CALL_DEPTH",
        "RANK",
    ):
        assert f"| {getattr(limits, f'MAX_{name}'):,} |" in stated
    assert f"| {limits.MAX_MODEL_BYTES // 2**20} MiB" in stated


def test_the_manual_describes_every_key_and_kernel_limit_of_a_profile():
    described = re.findall(r"(?m)^\| `(\w+)` \|", (ROOT / "docs" / "profiles.md").read_text())
    assert sorted(described) == sorted([*Profile.model_fields, *Slot.model_fields, *KERNEL_LIMITS])
