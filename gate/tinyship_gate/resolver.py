"""Between operator names and the `MicroMutableOpResolver` calls that register them in firmware."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from tinyship_gate.runtimes import builtin_versions
from tinyship_gate.schema import BUILTIN_OPERATORS
from tinyship_gate.summary import OperatorUse

_SIGNAL = """Delay Energy FftAutoScale FilterBank FilterBankLog FilterBankSpectralSubtraction
    FilterBankSquareRoot Framer Irfft OverlapAdd PCAN Rfft Stacker Window"""
_CUSTOM_METHODS = {
    "BasicClassifier": "AddBasicClassifier",
    "CIRCULAR_BUFFER": "AddCircularBuffer",
    "TFLM_DECODE": "AddDecode",
    "TFLite_Detection_PostProcess": "AddDetectionPostprocess",
    "ethos-u": "AddEthosU",
    **{f"Signal{name}": f"Add{name}" for name in _SIGNAL.split()},
}
_WORDS = {"2D": "2D", "MATMUL": "MatMul", "CUMSUM": "CumSum", "PADV2": "PadV2", "LSTM": "LSTM"}

_COMMENT_OR_LITERAL = r"""(?s)//(?:\\\n|[^\n])*|/\*.*?(?:\*/|\Z)|("(?:\\.|[^"\\\n])*"?|'(?:\\.|[^'\\\n])')"""
_CALL = r"""(?x) "(?:\\.|[^"\\\n])*"? | '(?:\\.|[^'\\\n])'
    | (?P<member>\.|->)? \s? \b(?P<method>Add[A-Z]\w*) \s*\(\s*
      (?: "(?P<custom>[^"\n]+)"
        | (?:\w*::)* (?: BuiltinOperator_(?P<builtin>\w+) | (?P<kernel>Register_\w+) ) )?"""


def resolver_call(name: str, custom: bool) -> str:
    if not custom:
        return "Add" + "".join(_WORDS.get(word, word.capitalize()) for word in name.split("_")) + "()"
    if name in _CUSTOM_METHODS:
        return f"{_CUSTOM_METHODS[name]}()"
    # The name comes from the model, and lands in C source.
    return f"AddCustom({json.dumps(name)}, Register_{re.sub(r'[^A-Za-z0-9]', '_', name).upper()}())"


def resolver_calls(operators: Iterable[OperatorUse]) -> list[str]:
    return [resolver_call(operator.name, operator.custom) for operator in operators]


@dataclass
class Registered:
    """What a firmware's source registers, and what its reader should check by eye."""

    builtin: set[str] = field(default_factory=set)
    custom: set[str] = field(default_factory=set)
    doubts: list[str] = field(default_factory=list)


def read_resolver(source: str) -> Registered:
    # Only the calls that a resolver has: `AddRange()` on some other object registers nothing.
    builtins = {resolver_call(name, False)[:-2].lower(): name for name in builtin_versions("tflm")}
    customs = {method: name for name, method in _CUSTOM_METHODS.items()}
    code = re.sub(_COMMENT_OR_LITERAL, lambda match: match[1] or " ", "\n".join(source.splitlines()))
    found = Registered()
    for call in re.finditer(_CALL, "\n".join(_live_lines(code))):
        method = call["method"]
        if method is None:
            continue
        if method == "AddCustom" and call["custom"]:
            found.custom.add(call["custom"])
        elif method in customs:
            found.custom.add(customs[method])
        elif method == "AddBuiltin" and call["builtin"] in BUILTIN_OPERATORS:
            found.builtin.add(call["builtin"])
        elif method.lower() in builtins:
            found.builtin.add(builtins[method.lower()])
        elif call["member"]:
            found.doubts.append(f"{method}(...) names no operator that can be read here, and was left out.")
        if call["kernel"] and re.search(r"INT|FLOAT", call["kernel"]):
            found.doubts.append(f"{call['kernel']} runs only some types, which a profile cannot state.")
    if re.search(r"(?m)^[ \t]*#[ \t]*(if(?![ \t]+[01]\b)|ifdef|ifndef(?!.*\s*#\s*define)|elif)\b", code):
        found.doubts.append("Calls under #if and #ifdef all count; remove those that your build leaves out.")
    return found


def _live_lines(code: str) -> Iterator[str]:
    """Without the lines that `#if 0`, or the `#else` of `#if 1`, turns off."""
    conditions: list[str] = []
    dead = 0  # how many of them are "0"
    for line in code.splitlines():
        directive, condition = (
            match.groups() if (match := re.match(r"\s*#\s*(\w+)\s*(.*)", line)) else ("", "")
        )
        if directive in ("else", "elif", "endif") and conditions:
            before = conditions.pop()
            dead -= before == "0"
            condition = "0" if before == "1" else condition
        if directive in ("if", "ifdef", "ifndef", "else", "elif"):
            conditions.append(condition.strip())
            dead += conditions[-1] == "0"
        if not dead:
            yield line
