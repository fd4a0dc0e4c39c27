import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from tests.gate.builder import build, op, serialize, tensor
from tests.gate.models import codes, edited, errors, network, profile
from tinyship_gate import runtimes
from tinyship_gate.schema import BUILTIN_OPERATORS
from tinyship_gate.static import check

MODEL = serialize(network())


def single(name, version=1):
    return build(op(name, [tensor([4])], [tensor([4])], version=version))


def test_an_operator_that_the_resolver_lacks_is_named_once_with_its_call():
    (finding,) = errors(MODEL, profile("operators = { SOFTMAX = 2 }"))
    assert (finding.code, finding.where) == (
        "operator-not-in-profile",
        "operator 0 FULLY_CONNECTED and 1 more",
    )
    assert "`AddFullyConnected()`" in finding.fix


@pytest.mark.parametrize(
    ("operators", "version", "expected"),
    [
        ("{ FULLY_CONNECTED = 4 }", 4, set()),
        ("{ FULLY_CONNECTED = 4 }", 5, {"operator-version"}),
        ('["FULLY_CONNECTED"]', 12, set()),
        ('["FULLY_CONNECTED"]', 99, {"operator-version"}),
        ("{ FULLY_CONNECTED = 99 }", 99, set()),
    ],
)
def test_the_profile_sets_the_highest_version(operators, version, expected):
    data = edited(network(), {"operatorCodes.0.version": version})
    assert codes(data, profile(f"operators = {operators}")) == expected


def test_missing_kernels_are_told_apart():
    assert codes(single("GELU")) == {"operator-unsupported"}
    assert codes(single("FlexErf")) == {"operator-flex"}
    assert codes(single("ethos-u")) == {"operator-not-in-profile"}


@pytest.mark.parametrize(
    ("name", "toml"), [("ethos-u", 'custom_operators = "ethos-u"'), ("GELU", "operators.GELU = 1")]
)
def test_a_listed_operator_with_no_rule_passes_with_a_warning(name, toml):
    report = check(single(name), profile(toml))
    assert report.passed
    assert [finding.code for finding in report.findings] == ["operator-unchecked"]


def test_a_profile_that_lists_operators_must_list_the_stock_custom_ones_too():
    assert "operator-not-in-profile" not in codes(single("SignalWindow"))
    assert "`AddWindow()`" in errors(single("SignalWindow"), profile("operators.ADD = 1"))[0].fix


def test_a_model_must_fit_its_bank_to_the_byte():
    assert not errors(MODEL, profile(f"models.a.bank_size = {len(MODEL)}"))
    assert codes(MODEL, profile(f"models.a.bank_size = {len(MODEL) - 1}")) == {"profile-bank-size"}


def test_a_model_must_be_one_that_the_profile_has_room_for():
    board = profile("[models.a]\n[models.b]")
    assert not errors(MODEL, board, model="b")
    assert codes(MODEL, board, model="c") == codes(MODEL, board) == {"profile-model"}


def litert_has(name, version):
    # A second operator that it cannot find stops the load before any kernel sees these operands.
    operators = [op(name, [], [], version=version), op("CALL", [], [], version=77)]
    with pytest.raises((ValueError, RuntimeError)) as refusal:
        Interpreter(
            model_content=build(*operators),
            experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
        )
    return "version '77'" in str(refusal.value)


def test_the_installed_litert_has_each_listed_version_and_no_unlisted_operator():
    listed = runtimes.builtin_versions("litert")
    assert [name for name, version in listed.items() if not litert_has(name, version)] == []
    assert [name for name in set(BUILTIN_OPERATORS) - {*listed, "CUSTOM"} if litert_has(name, 1)] == []
