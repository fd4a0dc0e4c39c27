"""Outside things that tests need. A missing one skips the test with a reason, and fails it in CI."""

import os
import shutil
from pathlib import Path

import pytest

from benchmarks.corpus import SHARED

ROOT = Path(__file__).resolve().parents[1]
DEMO_MODELS = ROOT / "cli" / "tinyship" / "demo" / "models"


def missing(what):
    if os.environ.get("CI"):
        pytest.fail(f"CI must provide {what}")
    pytest.skip(f"needs {what}", allow_module_level=True)


def shared():
    if not SHARED.is_dir():
        missing("the model corpus in ../shared")
    return SHARED


def program(name):
    # Debian keeps PostgreSQL's server programs off the PATH; .ci/run puts conda-forge's in .tools.
    folders = [os.environ["PATH"], ROOT / ".tools" / "bin", *Path("/usr/lib/postgresql").glob("*/bin")]
    return shutil.which(name, path=os.pathsep.join(map(str, folders))) or missing(f"the program {name}")
