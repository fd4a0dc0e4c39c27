"""Flash as preallocated files in one folder. Banks are locked with flock, so other processes can join in."""

import errno
import fcntl
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tinyship_device.errors import BankInUse, FlashError, Unreadable
from tinyship_device.flash import BLANK, METADATA_BYTES, Area
from tinyship_protocol.messages import Bank


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except BlockingIOError:
        raise BankInUse(f"{path} is still in use by an interpreter or another process") from None
    except OSError as error:
        # Only damage counts as lost data. Too many open files, say, is no reason to give up a model.
        kind = Unreadable if error.errno in (errno.EIO, errno.EBADMSG, errno.ENOENT) else FlashError
        raise kind(f"cannot use {path}: {error.strerror}") from None


def sync_folder(folder: Path) -> None:
    """Make the names of new files durable."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class FileRegion:
    def __init__(self, path: Path, size: int, mode: int = 0o644) -> None:
        self.path = path
        self.size = size
        self._mode = mode

    @contextmanager
    def opened(self, flags: int = os.O_RDWR | os.O_CREAT) -> Iterator[int]:
        with _explained(self.path):
            descriptor = os.open(self.path, flags, self._mode)
            try:
                yield descriptor
            finally:
                os.close(descriptor)

    def allocate(self) -> None:
        """Take the space now, so that a disk that fills later cannot stop a boot record."""
        with _explained(self.path):
            present = self.path.stat().st_size if self.path.exists() else 0
        if present >= self.size:
            return  # unopened, so that a file system that has turned read-only still boots
        with self.opened() as descriptor:
            try:
                for offset in range(present, self.size, 2**16):
                    self.erase(offset, 2**16)
            except FlashError:
                os.ftruncate(descriptor, present)  # the application may need that space
                raise
            os.fsync(descriptor)
            sync_folder(self.path.parent)

    def read(self, offset: int, size: int) -> bytes:
        with self.opened(os.O_RDONLY) as descriptor:
            return os.pread(descriptor, size, offset).ljust(size, BLANK)

    def erase(self, offset: int, size: int) -> None:
        self.program(offset, BLANK * min(size, self.size - offset))

    def program(self, offset: int, data: bytes) -> None:
        with self.opened() as descriptor:
            while data:
                written = os.pwrite(descriptor, data, offset)
                data, offset = data[written:], offset + written

    def sync(self) -> None:
        with self.opened() as descriptor:
            os.fsync(descriptor)


class HeldFile:
    def __init__(self, path: Path, size: int) -> None:
        self.path = path
        self.size = size
        with _explained(path):
            self._descriptor = os.open(path, os.O_RDONLY)
            try:
                fcntl.flock(self._descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except OSError:
                self.release()
                raise

    def read(self, offset: int = 0, size: int | None = None) -> bytes:
        with _explained(self.path):
            return os.pread(self._descriptor, self.size - offset if size is None else size, offset)

    def fileno(self) -> int:
        return self._descriptor

    def release(self) -> None:
        # Closed, not unlocked: a child that inherited the descriptor keeps the lock while it lives.
        descriptor, self._descriptor = self._descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)


class FileBank:
    def __init__(self, folder: Path, name: str) -> None:
        self.path = folder / f"{name}.tflite"
        self.metadata = FileRegion(folder / f"{name}.release", METADATA_BYTES)

    def hold(self, size: int) -> HeldFile:
        return HeldFile(self.path, size)

    @contextmanager
    def rewrite(self, size: int) -> Iterator[FileRegion]:
        region = FileRegion(self.path, size)
        with region.opened() as descriptor:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # The file grows first and shrinks last, so a full disk leaves its old model whole.
            self.metadata.allocate()
            region.allocate()
            yield region
            os.ftruncate(descriptor, size)


class FileFlash:
    erase_size = 4096
    word = 1

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def allocate(self) -> None:
        for area in Area:
            for region in self.journal(area):
                region.allocate()

    def journal(self, area: Area) -> tuple[FileRegion, FileRegion]:
        first, second = (
            FileRegion(self._folder / f"{area.name.lower()}-{half}", area.size, 0o600) for half in (0, 1)
        )
        return first, second

    def room(self, sizes: Sequence[int]) -> None:
        return None

    def bank(self, sizes: Sequence[int], bank: Bank) -> FileBank:
        return FileBank(self._folder, f"slot{len(sizes) - 1}-{bank.name.lower()}")
