import httpx2
import obstore
import pytest
from obstore.store import S3Store

from tests import servers
from tests.deploy import seaweed
from tests.service.bench import V1, V2, Bench, codes
from tests.service.desk import Desk
from tinyship import Client
from tinyship.simulator import Fleet
from tinyship_device.transport import HttpTransport
from tinyship_service import coordinator
from tinyship_worker.blobs import BlobDamaged, BlobError, Blobs
from tinyship_worker.jobs import JobFailed


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with seaweed.running(tmp_path_factory.mktemp("seaweed")) as running:
        yield running


@pytest.fixture
def bucket(store, monkeypatch, tmp_path):
    for name, value in store.variables.items():
        monkeypatch.setenv(name, value)
    return f"s3://{seaweed.BUCKET}/{tmp_path.name}"


def test_missing_and_corrupt_blobs_are_told_from_refused_access(bucket, monkeypatch):
    blobs = Blobs(bucket)
    sha256 = blobs.put(V1)
    obstore.put(S3Store.from_url(bucket), sha256, V2)
    for damaged in (sha256, "0" * 64):
        with pytest.raises(BlobDamaged):
            blobs.get(damaged)
    assert blobs.get(blobs.put(V1)) == V1
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(BlobError) as refused:
        Blobs(bucket).get(sha256)
    assert not isinstance(refused.value, BlobDamaged)


def test_signed_address_opens_one_blob_for_a_time(bucket):
    blobs = Blobs(bucket)
    first, second = blobs.put(V1), blobs.put(V2)
    with httpx2.Client(trust_env=False) as anyone:
        address = blobs.signed_url(first, 60)
        assert anyone.get(address, headers={"Range": "bytes=100-"}).content == V1[100:]
        assert anyone.get(address.partition("?")[0]).status_code == 403
        assert anyone.get(address.replace(first, second)).status_code == 403
        brief = blobs.signed_url(first, 1)
        servers.until(lambda: anyone.get(brief).status_code == 403, pause=0.3)


def test_outage_of_the_bucket_rejects_no_release(bucket, tmp_path, monkeypatch):
    with Bench(tmp_path, blobs=bucket) as bench:
        release, blobs = bench.upload().json(), bench.server.blobs
        (job,) = bench.owed()
        passed = bench.answer(job)
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
        bench.server.blobs = Blobs(bucket)
        assert bench.upload(V2, version="2").status_code == 503
        coordinator.take(bench.server, JobFailed(id=job.id, reason="no bucket"))
        with pytest.raises(BlobError):
            coordinator.take(bench.server, passed)
        bench.server.blobs = blobs
        bench.work()
        signed = bench.call("GET", f"/releases/{release['id']}")
        assert (signed["status"], codes(signed)) == ("signed", set())


def test_api_streams_from_the_bucket(bucket, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("TINYSHIP_BLOBS", bucket)
    with Desk(tmp_path, monkeypatch, capsys) as desk:
        desk.publish()
        desk.roll_out(desk.devices(1), "1")
    assert not (tmp_path / "data" / "blobs").exists()


@pytest.mark.parametrize("way", ["signed", "cdn"])
def test_device_is_sent_elsewhere_without_its_credential(store, bucket, tmp_path, monkeypatch, way):
    requests, exchange = [], HttpTransport._exchange

    def watched(transport, method, url, headers, body):
        requests.append((url, headers))
        return exchange(transport, method, url, headers, body)

    monkeypatch.setattr(HttpTransport, "_exchange", watched)
    public = f"{seaweed.PUBLIC_BUCKET}/fleet"  # open to anyone, as a CDN is
    variables = {
        "signed": {"TINYSHIP_BLOBS": bucket, "TINYSHIP_SIGNED_DOWNLOADS": "true"},
        "cdn": {"TINYSHIP_BLOBS": f"s3://{public}", "TINYSHIP_CDN": f"{store.endpoint}/{public}/"},
    }[way]
    with (
        servers.serve(tmp_path / "data", TINYSHIP_CONCURRENCY="1", **variables) as live,
        Client(live.url, live.token) as client,
        Fleet(live.url, client.create_enroll_token()["token"], 1) as fleet,
    ):
        release = client.publish(V1, "gesture", "1")
        servers.until(lambda: all(each["size"] for each in client.release(release["id"])["transfers"]))
        client.start_rollout("gesture@1")
        servers.until(lambda: fleet.sync() or fleet.census())
    secret = requests[-1][1]["authorization"].removeprefix("Bearer ")
    ((url, headers),) = [request for request in requests if request[0].startswith(f"{store.endpoint}/")]
    assert ("X-Amz-Signature" in url) == (way == "signed")
    assert secret not in url
    assert not headers
