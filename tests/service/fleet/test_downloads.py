import pytest

from tests.service.bench import V2
from tinyship_protocol.documents import Encoding
from tinyship_service.fleet.downloads import span


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("bytes=10-", range(10, 100)),
        ("bytes=10-19", range(10, 20)),
        ("bytes=90-500", range(90, 100)),
        ("bytes=-5", range(95, 100)),
        ("bytes=-500", range(100)),
        ("bytes=100-", range(0)),
        ("bytes=-0", range(0)),
        *((ignored, None) for ignored in ("", "bytes=-", "bytes=5-1", "bytes=0-1,5-6", "lines=1-2")),
    ],
)
def test_range_header(header, expected):
    assert span(header, 100) == expected


def test_device_fetches_only_what_it_was_ordered_to_and_only_meanwhile(field):
    ordered, other = field.on_version_1(2)
    field.bench.work(patches=True)
    old, new = field.releases.values()
    number = field.start("2")
    (item,) = ordered.check_in().items
    paths = [
        f"releases/{new['document_id']}",
        f"blobs/{new['sha256']}",
        f"blobs/{item.transfer.sha256.hex()}",
    ]

    assert (item.transfer.encoding, item.transfer.base_sha256.hex()) == (Encoding.PATCH, old["sha256"])
    assert [ordered.get(path).status_code for path in paths] == [200] * 3
    assert len(ordered.get(paths[2]).content) == item.transfer.size < len(V2)
    assert [other.get(path).status_code for path in paths] == [403] * 3
    assert ordered.get(f"blobs/{old['sha256']}").status_code == 403

    field.steer(number, "rollback")
    assert ordered.check_in() is None
    assert [ordered.get(path).status_code for path in paths] == [403] * 3


def test_blob_is_served_in_ranges_with_an_etag_or_from_a_cdn(field):
    (device,) = field.on_version_1(1)
    field.start("2")
    sha256 = device.check_in().items[0].transfer.sha256.hex()
    path, settings = f"blobs/{sha256}", field.bench.server.settings

    whole, part = device.get(path), device.get(path, range="bytes=100-")

    assert (whole.content, whole.headers["etag"]) == (V2, f'"{sha256}"')
    assert (part.status_code, part.content) == (206, V2[100:])
    assert part.headers["content-range"] == f"bytes 100-{len(V2) - 1}/{len(V2)}"
    assert device.get(path, **{"if-none-match": whole.headers["etag"]}).status_code == 304
    assert device.get(path, range="bytes=1-", **{"if-range": '"other"'}).content == V2
    assert device.get(path, range=f"bytes={len(V2)}-").status_code == 416
    (settings.data / "blobs" / sha256).unlink()
    assert device.get(path).status_code == 503
    settings.cdn = "https://cdn.example/models/"
    assert device.get(path).headers["location"] == f"https://cdn.example/models/{sha256}"
