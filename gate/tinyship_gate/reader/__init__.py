"""From untrusted bytes to a `Model`: identify the file, verify its structure, then resolve its indices."""

from tinyship_gate.findings import Malformed
from tinyship_gate.model import Model
from tinyship_gate.reader.identity import identify
from tinyship_gate.reader.references import Reading
from tinyship_gate.reader.verifier import verify

__all__ = ["Malformed", "Reading", "read", "salvage"]


def read(data: bytes) -> Model:
    """The whole model. Raises `Malformed` if its structure or any index is unsound."""
    reading = salvage(data)
    if reading.findings:
        raise Malformed(*reading.findings)
    return reading.model


def salvage(data: bytes) -> Reading:
    """As much of the model as has sound indices. Raises `Malformed` if the structure is unsound."""
    identify(data)
    return Reading(data, verify(data))
