"""NOR flash through a Linux MTD character device, such as /dev/mtd3 (<mtd/mtd-abi.h>)."""

import errno
import fcntl
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tinyship_device.errors import FlashError, Unreadable

INFO = struct.Struct("=B3xIIIII8x")  # mtd_info_user: type, flags, size, erasesize, writesize, oobsize
ERASE = struct.Struct("=QQ")  # erase_info_user64: start, length
# These follow the kernel's generic ioctl numbering, which x86, ARM and RISC-V use.
MEMGETINFO = 0x80204D01
MEMERASE64 = 0x40104D14
MTD_RAM, MTD_NORFLASH = 1, 3


class MtdChip:
    def __init__(self, path: Path, writable: bool) -> None:
        self._path = path
        with self._explained():
            self._file = path.open("r+b" if writable else "rb", buffering=0)
        try:
            with self._explained():
                info: tuple[int, ...] = INFO.unpack(fcntl.ioctl(self._file, MEMGETINFO, bytes(INFO.size)))
                if writable:
                    fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            kind, _, self.size, self.erase_size, self.word, _ = info
            if kind not in (MTD_RAM, MTD_NORFLASH):
                raise FlashError(f"{path} is not NOR flash: on NAND, keep the device's folder on UBIFS")
        except FlashError:
            self.close()
            raise

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except BlockingIOError:
            raise FlashError(f"another agent owns {self._path}: stop it first") from None
        except OSError as error:
            if error.errno == errno.ENOTTY:
                raise FlashError(f"{self._path} is not an MTD character device, such as /dev/mtd3") from None
            kind = Unreadable if error.errno in (errno.EIO, errno.EBADMSG) else FlashError
            raise kind(f"cannot use {self._path}: {error.strerror}") from None

    def read(self, offset: int, size: int) -> bytes:
        with self._explained():
            return os.pread(self._file.fileno(), size, offset)

    def erase(self, offset: int) -> None:
        with self._explained():
            fcntl.ioctl(self._file, MEMERASE64, ERASE.pack(offset, self.erase_size))

    def program(self, offset: int, data: bytes) -> None:
        # A short write shows when the bytes are read back, as they always are.
        with self._explained():
            os.pwrite(self._file.fileno(), data, offset)

    def close(self) -> None:
        self._file.close()
