"""The device API as a device calls it. Nothing that comes back is believed here, only bounded."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from email.utils import parsedate_to_datetime

from tinyship_device.errors import NetworkError, detail
from tinyship_device.transport import Body, Response, Transport
from tinyship_protocol import cbor
from tinyship_protocol.cose import MAX_DOCUMENT_BYTES
from tinyship_protocol.messages import (
    MAX_MESSAGE_BYTES,
    MEDIA_TYPE,
    CheckIn,
    DeviceProfile,
    Enrolment,
    Welcome,
)
from tinyship_protocol.verify import MAX_TRUST_BYTES

PREFIX = "/device/v1"
MIN_PROGRESS = 512  # bytes that a connection must have brought for a cut to be retried at once


class Link:
    def __init__(self, transport: Transport, secret: bytes | None = None) -> None:
        self._transport = transport
        self._credential = {"authorization": f"Bearer {secret.hex()}"} if secret else {}

    def enroll(self, enrolment: Enrolment) -> Welcome:
        return cbor.decode(Welcome, self._fetch("enroll", MAX_MESSAGE_BYTES, cbor.encode(enrolment)))

    def check_in(self, report: CheckIn) -> bytes:
        return self._fetch("check-in", MAX_DOCUMENT_BYTES, cbor.encode(report))

    def profile(self) -> DeviceProfile:
        return cbor.decode(DeviceProfile, self._fetch("profile", MAX_MESSAGE_BYTES))

    def release(self, release_id: bytes) -> bytes:
        return self._fetch(f"releases/{release_id.hex()}", MAX_DOCUMENT_BYTES)

    def trust(self, version: int) -> bytes | None:
        try:
            return self._fetch(f"trust/{version}", MAX_TRUST_BYTES)
        except NetworkError as error:
            if error.status == 404:
                return None
            raise

    @contextmanager
    def blob(self, sha256: bytes, offset: int) -> Iterator[Body]:
        with self._request(
            f"blobs/{sha256.hex()}", {"range": f"bytes={offset}-"} if offset else {}
        ) as response:
            if response.status == 200:  # a cache may ignore Range
                while offset and (skipped := response.body.read(min(offset, 2**16))):
                    offset -= len(skipped)
            elif not response.headers.get("content-range", "").startswith(f"bytes {offset}-"):
                raise NetworkError("the server sent another range than the one asked for")
            yield response.body

    def _fetch(self, route: str, limit: int, body: bytes | None = None) -> bytes:
        with self._request(route, {"content-type": MEDIA_TYPE} if body else {}, body) as response:
            data = read_up_to(response.body, limit + 1)
        if len(data) > limit:
            raise NetworkError(f"the answer is longer than {limit} bytes: is this a tinyship server?")
        return data

    @contextmanager
    def _request(self, route: str, headers: dict[str, str], body: bytes | None = None) -> Iterator[Response]:
        method = "POST" if body else "GET"
        with self._transport(method, f"{PREFIX}/{route}", headers | self._credential, body) as response:
            if response.status not in (200, 206):
                raise NetworkError(_refusal(response), response.status, _retry_after(response))
            yield response


class BlobReader:
    """Exactly the bytes of a blob from `offset` to `size`, across as many cuts as still make progress."""

    def __init__(self, link: Link, sha256: bytes, offset: int, size: int) -> None:
        self._link, self._sha256, self._size = link, sha256, size
        self._offset = self._connected_at = offset
        self._connection = ExitStack()
        self._body: Body | None = None

    def read(self, size: int) -> bytes:
        while size := min(size, self._size - self._offset):
            if self._body is None:
                self._connected_at = self._offset
                self._body = self._connection.enter_context(self._link.blob(self._sha256, self._offset))
            try:
                if not (data := self._body.read(size)):
                    raise NetworkError(f"the download ended at {self._offset} of {self._size} bytes")
            except NetworkError:
                self.close()
                if self._offset - self._connected_at < MIN_PROGRESS:
                    raise
                continue
            self._offset += len(data)
            if self._offset == self._size and self._body.read(1):
                raise NetworkError(f"the download goes on past its {self._size} bytes")
            return data
        return b""

    def close(self) -> None:
        self._body = None
        self._connection.close()


def read_up_to(body: Body, size: int) -> bytes:
    data = bytearray()
    while len(data) < size and (piece := body.read(size - len(data))):
        data += piece
    return bytes(data)


def _refusal(response: Response) -> str:
    with suppress(NetworkError, ValueError, LookupError, TypeError, RecursionError):
        reason = json.loads(read_up_to(response.body, 2048))["detail"]
        return f"the server answered {response.status}: {detail(reason)}"
    return f"the server answered {response.status}: check the address, and that tinyship is serving there"


def _retry_after(response: Response) -> float:
    """Seconds. A date counts from the server's own Date, never from this device's clock."""
    text = response.headers.get("retry-after", "").strip()
    with suppress(ValueError, KeyError, TypeError, OverflowError):
        if text.isdigit():
            return float(text)
        return (parsedate_to_datetime(text) - parsedate_to_datetime(response.headers["date"])).total_seconds()
    return 0
