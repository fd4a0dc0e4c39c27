import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.gate.models import profile
from tests.needs import ROOT
from tinyship_gate.derive import to_toml
from tinyship_gate.profile import DEFAULT, Profile, ProfileError, Slot, parse_profile

MANUAL = re.search(r"```toml\n(.*?)```", (ROOT / "docs" / "profiles.md").read_text(), re.DOTALL)[1]
EXAMPLE = parse_profile(MANUAL.encode())


def test_the_manuals_example_means_what_it_says():
    assert EXAMPLE.slot("wakeword").bank_size == 128 * 1024
    assert EXAMPLE.group("wakeword") == ("preprocessor", "wakeword")
    assert EXAMPLE.slot("other") is None


def test_the_default_takes_any_model_alone():
    assert (DEFAULT.slot("anything"), DEFAULT.group("anything")) == (Slot(), ("anything",))


def test_a_profile_survives_json_and_toml_with_its_hash():
    for copy in (
        Profile.model_validate_json(EXAMPLE.model_dump_json()),
        parse_profile(to_toml(EXAMPLE).encode()),
    ):
        assert (copy, copy.sha256) == (EXAMPLE, EXAMPLE.sha256)


def test_a_file_saved_on_windows_reads_the_same():
    assert parse_profile(MANUAL.replace("\n", "\r\n").encode("utf-8-sig")) == EXAMPLE


def test_the_hash_follows_the_meaning_and_not_the_spelling():
    plain = profile("operators = { ADD = 1, MUL = 2 }\nmodels.a.bank_size = 1536")
    spelt = profile(
        'runtime = "TFLM" # as ever\nmodels.a.bank_size = "1.5 kB"\noperators = { mul = "2", add = 1 }'
    )
    assert (
        plain.sha256
        == spelt.sha256
        != profile("operators = { ADD = 1, MUL = 3 }\nmodels.a.bank_size = 1536").sha256
    )


@pytest.mark.parametrize(
    ("toml", "said"),
    [
        ("runtim = 1", "unknown key 'runtim'; did you mean 'runtime'?"),
        ("[models.a]\nbank-size = 1", "models.a: unknown key 'bank-size'; did you mean 'bank_size'?"),
        ("[models.a.contract]\ninput = []", "did you mean 'inputs'?"),
        ("[[models.a.contract.inputs]]\nzeropoint = 1", "did you mean 'zero_point'?"),
        ('[[models.a.contract.inputs]]\ntype = "float"\nshape = []', "unknown tensor type 'float'"),
        ('[[models.a.contract.inputs]]\ntype = "float32"\nshape = []\nscale = 1.0', "float32 has no scale"),
        ("bank_size = 1", "'bank_size' belongs under [models.NAME]"),
        ("[models.a]\narena_margin = 0.1", "'arena_margin' belongs at the top of the file"),
        ("[operators]\nADD = 1\narena_margin = 0.1", "'arena_margin' belongs at the top of the file"),
        ("operators.CONV2D = 1", "did you mean 'CONV_2D'?"),
        ("operators = { ADD = 1, add = 2 }", "'ADD' is listed twice"),
        ("operators.ADD = true", "operators.ADD"),
        ('kernel_limits = ["no_grouped_conv"]', "did you mean 'no_grouped_convolution'?"),
        ('models.a.bank_size = "12 parsecs"', "is no size"),
        ('models.a.bank_size = "1.024"', "is no size"),
        ('models.a.bank_size = "1.5"', "is no size"),
        ("models.a.bank_size = 0", "models.a.bank_size"),
        ('[models."../a"]', "is no name"),
        ("arena_margin = 10", "a fraction"),
        ('replaces = "board"', "cannot replace itself"),
        ('together = [["a", "b"], ["b", "c"]]', "'b' is listed twice"),
        ('together = [["wake", "wakke"]]\n[models.wake]', "did you mean 'wake'?"),
        (f"together = [{list('abcdefghi')}]", "at most 8"),
        ("runtime = tflm", "line 2"),
    ],
)
def test_a_mistake_is_named(toml, said):
    with pytest.raises(ProfileError, match=re.escape(said)):
        profile(toml)


def test_all_mistakes_are_named_at_once():
    with pytest.raises(ProfileError, match=r"runtime.*replace\b"):
        profile('runtime = "onnx"\nreplace = "a"')


def test_one_group_needs_no_outer_list():
    assert profile('together = ["a", "b"]').together == (("a", "b"),)


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (MANUAL.encode("utf-16"), "Save it as UTF-8"),
        (b"#" * 2**21, "larger than"),
        (b"a = " + b"[" * 5000, "TOML"),
        (b"", "name"),
    ],
    ids=["utf-16", "huge", "deep", "empty"],
)
def test_a_file_that_is_no_profile_gets_one_clear_error(data, said):
    with pytest.raises(ProfileError, match=said):
        parse_profile(data)


@given(st.text())
def test_any_name_from_a_model_stays_text_in_the_written_file(name):
    contract = {"inputs": [{"name": name, "type": "int8", "shape": []}], "outputs": []}
    written = Profile(name="a.b", custom_operators=[name], models={"c.d": {"contract": contract}})
    assert parse_profile(to_toml(written).encode()) == written
