import hashlib
from pathlib import Path

import pytest

from tests.service.bench import HYBRID, V1, V2, Bench, codes
from tinyship_protocol import verify
from tinyship_service import coordinator
from tinyship_service.keys import trust
from tinyship_service.releases.tables import ReleaseRow
from tinyship_worker.jobs import JobFailed


def damage_blob(bench, data):
    (blob,) = Path(bench.server.settings.blobs).rglob(f"*{hashlib.sha256(data).hexdigest()[-32:]}")
    blob.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))


def test_release_is_signed_only_after_its_smoke_test(bench):
    uploaded = bench.upload(meta=["commit=abc=1"]).json()
    bench.step()
    assert bench.call("GET", f"/releases/{uploaded['id']}")["status"] == "checking"

    bench.work()

    with bench.server.read() as session:
        row = session.get(ReleaseRow, uploaded["id"])
        signed = verify.release(trust.current(session).document, row.document).document
        assert signed.report_sha256 == hashlib.sha256(row.report).digest()
    assert signed.sha256 == hashlib.sha256(V1).digest()
    assert signed.self_test is not None
    assert row.meta == {"commit": "abc=1"}
    assert row.log_index is not None


@pytest.mark.parametrize("data", [b"", V1[:1000], b"<!doctype html><html>", HYBRID], ids=len)
def test_rejected_upload_gives_a_fix_and_keeps_its_version_free(bench, data):
    rejected = bench.publish(data)
    assert rejected["status"] == "rejected"
    assert all(finding["fix"] for finding in rejected["findings"])
    assert rejected["document_id"] is None
    assert bench.publish(V1)["status"] == "signed"


def test_same_bytes_return_the_same_release_and_other_bytes_are_refused(bench):
    first = bench.publish()
    assert bench.publish()["id"] == first["id"]
    refused = bench.upload(V2)
    assert refused.status_code == 409
    assert "new version" in refused.json()["detail"]


def test_one_version_may_hold_other_bytes_for_another_profile(bench):
    bench.call("POST", "/profiles", content=b'name = "other"')
    assert bench.publish(V1)["status"] == bench.publish(V2, profile="other")["status"] == "signed"


@pytest.mark.parametrize(
    "names", [{"model": "../x"}, {"version": "../../1"}, {"model": "A"}, {"version": "1\n"}]
)
def test_name_that_could_be_a_path_is_refused_in_words(bench, names):
    refused = bench.upload(**names)
    assert refused.status_code == 422
    assert "use up to 63" in refused.json()["detail"]


def test_oversized_upload_is_refused_declared_or_not(tmp_path):
    with Bench(tmp_path, max_model_bytes=len(V1) - 1) as bench:
        for body in (V1, iter([V1])):
            refused = bench.upload(body)
            assert refused.status_code == 413
            assert f"{len(V1) - 1:,} bytes" in refused.json()["detail"]


def test_bytes_damaged_after_the_smoke_test_are_not_signed(bench):
    release = bench.upload().json()
    answer = bench.answer(*bench.owed())
    damage_blob(bench, V1)

    coordinator.take(bench.server, answer)

    assert codes(bench.call("GET", f"/releases/{release['id']}")) == {"stored-bytes-damaged"}
    assert bench.publish()["status"] == "signed"


def test_bytes_damaged_before_the_smoke_test_do_not_leave_the_release_checking(bench):
    release = bench.upload().json()
    damage_blob(bench, V1)
    coordinator.take(bench.server, JobFailed(id=bench.owed()[0].id, reason="corrupt"))
    assert codes(bench.call("GET", f"/releases/{release['id']}")) == {"stored-bytes-damaged"}


def test_answer_that_proves_nothing_signs_nothing(bench):
    release = bench.upload().json()
    answer = bench.answer(*bench.owed())
    for forged in ({"self_test": None}, {"sha256": "0" * 64}, {"id": "unknown"}):
        coordinator.take(bench.server, answer.model_copy(update=forged))
        assert bench.call("GET", f"/releases/{release['id']}")["status"] == "checking"


def test_repeated_answer_signs_once(bench):
    release = bench.upload().json()
    answer = bench.answer(*bench.owed())
    coordinator.take(bench.server, answer)
    signed = bench.call("GET", f"/releases/{release['id']}")
    coordinator.take(bench.server, answer)
    assert bench.call("GET", f"/releases/{release['id']}") == signed


def test_security_version_is_raised_by_an_admin_and_then_inherited(bench):
    publisher = bench.headers("publisher")
    assert bench.upload(headers=publisher, security_version=3).status_code == 403
    bench.upload(version="1", security_version=3)
    assert bench.publish(V2, version="2", headers=publisher)["security_version"] == 3
    assert bench.upload(version="3", security_version=2).status_code == 400


def test_revoking_a_release_that_is_still_checking_frees_its_version(bench):
    release = bench.upload().json()
    answer = bench.answer(*bench.owed())
    assert codes(bench.call("POST", f"/releases/{release['id']}/revoke", json={})) == {"withdrawn"}
    coordinator.take(bench.server, answer)
    assert bench.call("GET", f"/releases/{release['id']}")["status"] == "rejected"
    assert bench.publish(V2)["status"] == "signed"


def test_revoked_release_keeps_its_version(bench):
    release = bench.publish()
    bench.call("POST", f"/releases/{release['id']}/revoke", json={"reason": "drifts"})
    assert bench.publish()["status"] == "revoked"
    assert bench.upload(V2).status_code == 409


def test_listing_pages_newest_first(bench):
    for version in "abc":
        bench.upload(b"", version=version)
    first = bench.call("GET", "/releases", params={"limit": 2})
    second = bench.call("GET", "/releases", params={"limit": 2, "after": first["next"]})
    assert [release["version"] for release in first["items"] + second["items"]] == ["c", "b", "a"]
    assert second["next"] is None


def test_upload_that_breaks_off_is_refused_and_leaves_nothing(bench):
    sent = []

    async def receive():
        return {"type": "http.disconnect"}

    async def send(message):
        sent.append(message)

    request = {
        "type": "http",
        "method": "POST",
        "path": "/api/v1/releases",
        "query_string": b"model=m&version=1",
    }
    headers = [(b"authorization", f"Bearer {bench.token}".encode())]
    bench.api.portal.call(bench.app, request | {"headers": headers}, receive, send)

    assert (sent[0]["status"], bench.call("GET", "/releases")["items"]) == (400, [])
