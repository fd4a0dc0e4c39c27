from importlib.util import find_spec

import pytest

from tests import needs
from tests.gate.operators.interpreters import Interpreter


@pytest.fixture(scope="package")
def tflm():
    if not find_spec("tflite_micro"):
        needs.missing("the tflite-micro wheel")
    with Interpreter("tflm") as interpreter:
        yield interpreter


@pytest.fixture(scope="package")
def litert():
    with Interpreter("litert") as interpreter:
        yield interpreter
