"""Bytes by their SHA-256, in a folder or an S3 bucket. Nothing that is read whole is believed unhashed."""

import asyncio
import hashlib
import os
import re
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path

import obstore
from obstore.exceptions import BaseError
from obstore.store import LocalStore, S3Store

_CHUNK_BYTES = 256 * 1024


class BlobError(Exception):
    """A blob is missing or corrupt, or the store cannot be reached."""


class BlobDamaged(BlobError):
    """The store answered, and the blob is missing or corrupt."""


class Blobs:
    def __init__(self, location: str) -> None:
        """`location` is a folder, or s3://bucket/prefix with the AWS_* variables set."""
        self._folder = None if "://" in location else Path(location).absolute()
        self._store: LocalStore | S3Store
        if self._folder is None and not location.startswith("s3://"):
            raise BlobError("the blob store must be a folder or s3://bucket/prefix")
        with _reported(f"the blob store {location}"):
            if self._folder:
                self._store = LocalStore(self._folder, mkdir=True)
            else:
                retries = {"max_retries": 3, "retry_timeout": timedelta(seconds=10)}
                self._store = S3Store.from_url(location, retry_config=retries)  # type: ignore[arg-type]

    def put(self, data: bytes) -> str:
        """Store durably, which also repairs a corrupt blob of that name."""
        sha256 = hashlib.sha256(data).hexdigest()
        with _reported(f"blob {sha256}"):
            # A folder's writes are renamed before they are synced, so a good blob is never written again.
            if not (self._folder and self._intact(sha256)):
                self._store.put(sha256, data)
            if self._folder:
                sync(self._folder / sha256)
                sync(self._folder)
        return sha256

    def get(self, sha256: str) -> bytes:
        with _reported(f"blob {sha256}"):
            data = self._store.get(_key(sha256)).bytes().to_bytes()
        if hashlib.sha256(data).hexdigest() != sha256:
            raise BlobDamaged(f"blob {sha256} is corrupt: upload the file again, or restore it from a backup")
        return data

    async def stream(self, sha256: str, start: int, end: int) -> AsyncIterator[bytes]:
        """The bytes from `start` up to but not including `end`, unhashed: the device judges them."""
        if start >= end:
            return
        with _reported(f"blob {sha256}"):
            if self._folder:
                for offset in range(start, end, _CHUNK_BYTES):
                    size = min(_CHUNK_BYTES, end - offset)
                    yield await asyncio.to_thread(_read, self._folder / _key(sha256), offset, size)
                return
            found = await self._store.get_async(_key(sha256), options={"range": (start, end)})
            async for chunk in found.stream(_CHUNK_BYTES):
                yield bytes(chunk)

    def signed_url(self, sha256: str, seconds: float) -> str | None:
        """Where a device can fetch the blob with no credential; None for a folder."""
        if not isinstance(self._store, S3Store):
            return None
        with _reported(f"blob {sha256}"):
            return obstore.sign(self._store, "GET", _key(sha256), timedelta(seconds=seconds))

    def _intact(self, sha256: str) -> bool:
        with suppress(BlobError):
            self.get(sha256)
            return True
        return False


def _key(sha256: str) -> str:
    if not re.fullmatch("[0-9a-f]{64}", sha256):
        raise BlobError(f"{sha256[:80]!r} is not a SHA-256")
    return sha256


def _read(path: Path, offset: int, size: int) -> bytes:
    """Workers can write to the folder. A link there must not make the API send out its own key."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        data = os.pread(descriptor, size, offset)
    finally:
        os.close(descriptor)
    if len(data) < size:
        raise BlobDamaged(
            f"blob {path.name} is cut short: upload the file again, or restore it from a backup"
        )
    return data


def sync(path: Path) -> None:
    """Put a file, or a folder's names, on disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _reported(what: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise BlobDamaged(f"{what} is missing: upload the file again, or restore it from a backup") from None
    except (BaseError, OSError) as error:
        cause = str(error).partition("\n")[0]  # a Rust debug dump follows
        raise BlobError(f"{what} cannot be used: {cause}") from None
