"""What the gate has to say about a model. Codes are stable, and docs/findings.md lists them."""

from typing import Literal

from tinyship_gate.record import Record

Severity = Literal["error", "warning", "note"]

CONVERT_AGAIN = "Convert the model again from its source, and check any tool that edits the file afterwards."


class Finding(Record):
    code: str
    severity: Severity
    where: str
    message: str
    fix: str


def error(code: str, where: str, message: str, fix: str) -> Finding:
    return Finding(code=code, severity="error", where=where, message=message, fix=fix)


def warning(code: str, where: str, message: str, fix: str) -> Finding:
    return Finding(code=code, severity="warning", where=where, message=message, fix=fix)


def note(code: str, where: str, message: str, fix: str) -> Finding:
    return Finding(code=code, severity="note", where=where, message=message, fix=fix)


class Malformed(Exception):
    """The bytes cannot be read as a model."""

    def __init__(self, *findings: Finding) -> None:
        super().__init__(*findings)
        self.findings = list(findings)

    def __str__(self) -> str:
        first = self.findings[0]
        return f"{first.where}: {first.message} {first.fix}"
