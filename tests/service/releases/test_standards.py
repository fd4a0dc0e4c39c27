import pytest

from tests.gate.builder import build, op, tensor
from tests.needs import DEMO_MODELS
from tests.service.bench import BAD, V1, V2, codes
from tinyship_service import coordinator

EVALUATION = (DEMO_MODELS / "gesture-eval.npz").read_bytes()
OTHER_SHAPE = build(op("RELU", [tensor([1, 4])], [tensor([1, 4])]))
ACCELERATED = build(op("ethos-u", [tensor([1, 4], "int8", 0.1)], [tensor([1, 4], "int8", 0.1)], custom=b"\1"))


def add_profile(bench, toml=""):
    return bench.call("POST", "/profiles", content=f'name = "board"\n{toml}'.encode())


def shown(bench, release):
    return bench.call("GET", f"/releases/{release['id']}")


def test_first_signed_release_sets_the_contract(bench):
    bench.publish(V1)
    assert "contract-shape" in codes(bench.publish(OTHER_SHAPE, version="2"))


def test_two_first_uploads_cannot_both_set_the_contract(bench):
    first, second = bench.upload(V1).json(), bench.upload(OTHER_SHAPE, version="2").json()
    bench.work()
    assert shown(bench, first)["status"] == "signed"
    assert "contract-shape" in codes(shown(bench, second))


@pytest.mark.parametrize(
    "tighter",
    ['operators = ["RELU"]', "[models.gesture]\nbank_size = 1000", "[models.gesture]\narena_size = 256"],
)
def test_tightened_profile_stops_offering_a_release_until_it_fits_again(bench, tighter):
    add_profile(bench)
    release = bench.publish(profile="board")

    assert [unfit["id"] for unfit in add_profile(bench, tighter)["unfit"]] == [release["id"]]
    assert shown(bench, release)["unfit"]

    assert add_profile(bench)["unfit"] == []
    assert shown(bench, release)["unfit"] is None


def test_smoke_test_under_the_old_profile_signs_nothing(bench):
    add_profile(bench)
    release = bench.upload(profile="board").json()
    late = bench.answer(*bench.owed())
    changed = add_profile(bench, "arena_margin = 0.5")

    coordinator.take(bench.server, late)
    assert shown(bench, release)["status"] == "checking"
    bench.work()
    signed = shown(bench, release)
    assert (signed["status"], signed["report"]["profile_sha256"]) == ("signed", changed["sha256"])


def test_mistyped_key_and_changed_runtime_are_refused(bench):
    add_profile(bench)
    mistyped = bench.api.post("/api/v1/profiles", content=b'name = "board"\nopertors = []')
    changed = bench.api.post("/api/v1/profiles", content=b'name = "board"\nruntime = "litert"')
    assert (mistyped.status_code, changed.status_code) == (400, 409)
    assert "opertors" in mistyped.json()["detail"]


def test_evaluation_set_holds_later_releases_until_it_is_removed(bench):
    held = bench.call("PUT", "/evaluations/gesture", params={"min_accuracy": 0.9}, content=EVALUATION)
    good, bad = bench.publish(V2, version="2"), bench.publish(BAD, version="3")
    assert (good["status"], bad["status"]) == ("signed", "rejected")
    assert good["report"]["evaluation_sha256"] == held["sha256"]

    bench.call("DELETE", "/evaluations/gesture")
    assert bench.publish(BAD, version="3")["status"] == "signed"


def test_file_that_is_no_evaluation_set_is_refused(bench):
    refused = bench.api.put("/api/v1/evaluations/gesture", content=V1)
    assert refused.status_code == 400
    assert bench.call("GET", "/evaluations") == []


def test_model_that_no_worker_can_run_is_signed_only_on_an_admins_word(bench):
    add_profile(bench, 'custom_operators = ["ethos-u"]')
    release = bench.publish(ACCELERATED, profile="board")
    bench.step()
    assert (shown(bench, release)["status"], release["blocked"]) == ("checking", True)
    assert "release approve" in release["waiting"]

    bench.call("POST", f"/releases/{release['id']}/approve")
    bench.step()

    signed = shown(bench, release)
    assert (signed["status"], signed["approved_by"]) == ("signed", "token:admin")
    assert "approved-unrun" in {finding["code"] for finding in signed["findings"]}


def test_approval_cannot_skip_a_smoke_test_that_could_run(bench):
    release = bench.upload().json()
    assert bench.api.post(f"/api/v1/releases/{release['id']}/approve").status_code == 409
