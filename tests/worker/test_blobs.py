import asyncio
import hashlib

import pytest

from tinyship_worker.blobs import BlobError, Blobs

DATA = bytes(range(256)) * 3000


@pytest.fixture
def blobs(tmp_path):
    return Blobs(str(tmp_path / "blobs"))


def test_bytes_are_kept_under_their_hash(blobs):
    assert blobs.put(DATA) == blobs.put(DATA) == hashlib.sha256(DATA).hexdigest()
    assert blobs.get(blobs.put(DATA)) == DATA
    assert blobs.get(blobs.put(b"")) == b""


def test_a_corrupt_blob_is_refused_until_it_is_put_again(blobs, tmp_path):
    sha256 = blobs.put(DATA)
    (tmp_path / "blobs" / sha256).write_bytes(DATA[:-1])
    with pytest.raises(BlobError, match="corrupt"):
        blobs.get(sha256)
    assert blobs.get(blobs.put(DATA)) == DATA


def test_a_missing_blob_says_so(blobs):
    with pytest.raises(BlobError, match="missing"):
        blobs.get("0" * 64)


def test_a_name_never_becomes_a_path(blobs, tmp_path):
    (tmp_path / "secret").write_text("key")
    with pytest.raises(BlobError, match="not a SHA-256"):
        blobs.get("../secret")


@pytest.mark.parametrize(("start", "end"), [(0, len(DATA)), (5, 600_000), (7, 7)])
def test_a_range_is_streamed(blobs, start, end):
    async def collect():
        return b"".join([chunk async for chunk in blobs.stream(blobs.put(DATA), start, end)])

    assert asyncio.run(collect()) == DATA[start:end]


def test_only_a_bucket_signs_urls(blobs, monkeypatch):
    assert blobs.signed_url("0" * 64, 60) is None
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "id")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hidden")
    url = Blobs("s3://bucket/prefix").signed_url("0" * 64, 60)  # signed here, with no request
    assert f"prefix/{'0' * 64}?" in url
    assert "hidden" not in url


def test_an_unusable_location_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(BlobError, match="cannot be used"):
        Blobs(str(tmp_path / "file" / "blobs"))
    with pytest.raises(BlobError, match="folder or s3"):
        Blobs("ftp://localhost/blobs")


def test_link_in_the_folder_is_not_streamed(tmp_path):
    blobs, key = Blobs(str(tmp_path / "blobs")), tmp_path / "key.pem"
    key.write_bytes(b"secret")
    (tmp_path / "blobs" / ("0" * 64)).symlink_to(key)
    with pytest.raises(BlobError, match="cannot be used"):
        asyncio.run(asyncio.wait_for(anext(blobs.stream("0" * 64, 0, 6)), 60))
