import hashlib

import pytest

from tests.gate.builder import build, op, serialize, tensor
from tests.gate.models import codes, dense, errors, network, profile
from tinyship_gate.contract import Contract, contract_findings
from tinyship_gate.profile import DEFAULT
from tinyship_gate.static import check

FIRST = check(serialize(network())).contract
STATED = """[models.a.contract]
inputs = [{ type = "int8", shape = [1, 8], scale = 0.1 }]
outputs = [{ type = "INT8", shape = [1, 3], scale = 0.1 }]
"""


def successor(scale=0.1, zero_point=0, classes=2):
    return build(dense(tensor([1, 8], "int8", scale, zero_point), tensor([1, classes], "int8", 0.1)))


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, set()),
        ({"zero_point": 1}, set()),
        ({"scale": 0.1007}, set()),
        ({"zero_point": 2}, {"contract-quantization"}),
        ({"scale": 0.101}, {"contract-quantization"}),
        ({"scale": 0.1007, "zero_point": 1}, {"contract-quantization"}),
        ({"classes": 3}, {"contract-shape"}),
    ],
)
def test_an_update_keeps_shapes_and_quantization_to_within_one_step(change, expected):
    assert codes(successor(**change), contract=FIRST) == expected


def test_another_type_or_count_breaks_the_contract():
    assert codes(serialize(network("float32")), contract=FIRST) == {"contract-type"}
    assert "contract-count" in codes(
        build(op("ADD", [tensor([2]), tensor([2])], [tensor([2])], "Add")), contract=FIRST
    )


def test_swapped_inputs_are_noticed_by_name_and_renamed_ones_pass():
    def difference(*names):
        return build(op("SUB", [tensor([2], name=name) for name in names], [tensor([2])], "Sub"))

    contract = check(difference("left", "right")).contract
    assert codes(difference("right", "left"), contract=contract) == {"contract-order"}
    assert not errors(difference("x", "y"), contract=contract)


def test_an_application_that_reads_the_quantization_frees_only_that():
    board = profile("models.a.quantization_from_model = true")
    assert codes(successor(scale=0.5, classes=3), board, contract=FIRST) == {"contract-shape"}


def test_the_profiles_contract_overrides_the_first_release():
    assert not errors(successor(classes=3), profile(STATED), contract=FIRST)
    assert codes(successor(), profile(STATED), contract=FIRST) == {"contract-shape"}


def test_small_steps_cannot_add_up_since_the_report_keeps_the_contract_in_force():
    assert check(successor(zero_point=1), contract=FIRST).contract == FIRST


def test_the_contract_can_be_checked_again_from_the_report_alone():
    report = check(successor(classes=3))
    assert contract_findings(report, DEFAULT, None) == []
    assert contract_findings(report, DEFAULT, FIRST) == errors(successor(classes=3), contract=FIRST) != []


def test_the_digest_is_over_the_documented_words():
    contract = Contract(
        inputs=[{"name": "ignored", "type": "int8", "shape": [1, 8], "scale": 0.5, "zero_point": -1}],
        outputs=[{"type": "float32", "shape": [2]}],
    )
    words = """01000000 01000000
               09000000 02000000 01000000 08000000 0000003f ffffffff
               00000000 01000000 02000000 00000000 00000000"""
    assert contract.digest() == hashlib.sha256(bytes.fromhex(words)).digest()
