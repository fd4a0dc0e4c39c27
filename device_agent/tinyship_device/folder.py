"""A device's folder: its settings, its owner's lock and, unless it names an MTD device, its flash."""

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from tinyship_device.errors import DeviceError
from tinyship_device.flash.chip import ChipFlash
from tinyship_device.flash.files import FileFlash, sync_folder
from tinyship_device.flash.mtd import MtdChip
from tinyship_device.status import Status, status
from tinyship_device.storage import Storage

SETTINGS = "settings.json"


@dataclass(frozen=True, slots=True)
class Settings:
    url: str | None = None
    ca: str | None = None  # PEM text
    allow_http: bool = False
    mtd: str | None = None


class Folder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).absolute()

    def settings(self, default: Settings | None = None) -> Settings:
        file = self.path / SETTINGS
        try:
            settings = Settings(**json.loads(file.read_bytes()))
            for name, value in asdict(settings).items():
                if not isinstance(value, Settings.__annotations__[name]):
                    raise TypeError(f"{name} cannot be {json.dumps(value)}")
        except FileNotFoundError:
            if default is None:
                raise DeviceError(
                    f"{self.path} holds no device: run `tinyship-device enroll` first"
                ) from None
            return default
        except (OSError, ValueError, TypeError) as error:
            raise DeviceError(
                f"cannot read {file} ({error}): mend it, or delete it and enrol again"
            ) from None
        return settings

    def save(self, settings: Settings) -> None:
        draft = self.path / f"{SETTINGS}.new"
        with draft.open("w") as file:
            file.write(json.dumps(asdict(settings), indent=2) + "\n")
            file.flush()
            os.fsync(file)
        draft.replace(self.path / SETTINGS)
        sync_folder(self.path)

    def create(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        sync_folder(self.path.parent)

    @contextmanager
    def storage(self, settings: Settings, writable: bool = True) -> Iterator[Storage]:
        """Only one process at a time may have it writable. The lock goes with the process."""
        with ExitStack() as stack:
            if writable:
                self._lock(stack)
            if settings.mtd:
                yield Storage(ChipFlash(stack.enter_context(closing(MtdChip(Path(settings.mtd), writable)))))
                return
            flash = FileFlash(self.path)
            if writable:
                flash.allocate()
            yield Storage(flash)

    def status(self) -> Status:
        with self.storage(self.settings(), writable=False) as storage:
            return status(storage)

    def _lock(self, stack: ExitStack) -> None:
        descriptor = os.open(self.path, os.O_RDONLY)
        stack.callback(os.close, descriptor)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise DeviceError(f"another agent owns {self.path}: stop it first") from None
