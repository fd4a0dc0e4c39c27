import hashlib
import json

import pytest

from tests.delta.models import convert, trained
from tests.needs import DEMO_MODELS
from tests.servers import refusal, run
from tinyship_worker.delta import make

OLD, NEW = DEMO_MODELS / "gesture-v1.tflite", DEMO_MODELS / "gesture-v2.tflite"


def delta(*arguments):
    return run("tinyship", "delta", *arguments)


@pytest.fixture
def patch(tmp_path):
    (tmp_path / "patch").write_bytes(make(OLD.read_bytes(), NEW.read_bytes()).data)
    return tmp_path / "patch"


def test_made_patch_applies(tmp_path):
    patch, out = tmp_path / "patch", tmp_path / "out"
    made = json.loads(delta("make", OLD, NEW, patch, "--json").stdout)
    assert made["related"]
    assert made["size"] == patch.stat().st_size == NEW.stat().st_size - made["saved"]
    applied = json.loads(delta("apply", OLD, patch, out, "--json").stdout)
    assert out.read_bytes() == NEW.read_bytes()
    assert applied["sha256"] == hashlib.sha256(NEW.read_bytes()).hexdigest()


def test_unrelated_weights_bring_advice(tmp_path):
    (tmp_path / "new").write_bytes(convert(trained(1, 32, 32)))
    assert "training from it would shrink" in delta("make", OLD, tmp_path / "new", tmp_path / "patch").stdout


def test_wrong_base_leaves_the_output_as_it_was(patch, tmp_path):
    (tmp_path / "out").write_text("earlier")
    assert "was not made from" in refusal(delta("apply", NEW, patch, tmp_path / "out"), 1)
    assert (tmp_path / "out").read_text() == "earlier"


def test_damaged_patch_writes_nothing(patch, tmp_path):
    patch.write_bytes(patch.read_bytes()[:-1])
    assert "cut short" in refusal(delta("apply", OLD, patch, tmp_path / "out"), 1)
    assert list(tmp_path.iterdir()) == [patch]


def test_input_is_never_overwritten(tmp_path):
    new = tmp_path / "new"
    new.write_bytes(b"a model")
    assert "also an input" in refusal(delta("make", OLD, new, new), 2)
    assert new.read_bytes() == b"a model"


def test_huge_file_is_refused(tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(2**30)
    assert "limit of 256 MiB" in refusal(delta("make", OLD, tmp_path / "huge", tmp_path / "patch"), 2)


def test_arguments_in_the_order_of_apply_do_not_destroy_the_model(patch, tmp_path):
    model = tmp_path / "model.tflite"
    model.write_bytes(OLD.read_bytes())
    assert "holds a model" in refusal(delta("make", OLD, patch, model), 2)
    assert model.read_bytes() == OLD.read_bytes()
    assert (delta("apply", OLD, patch, model).returncode, model.read_bytes()) == (0, NEW.read_bytes())
