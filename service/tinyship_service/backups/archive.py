"""A backup is a ZIP file, so that its parts can be checked and taken out with common tools.

backup.json     the manifest
root.pub        which fleet it is of
tinyship.db     the SQLite database, unless it was left out
keys/ROLE/...   the key folder
blobs/SHA256    models, patches and evaluation sets
"""

import re
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import IO
from zipfile import BadZipFile, ZipFile

from pydantic import ValidationError

from tinyship_service.errors import Invalid
from tinyship_service.keys.roles import Role
from tinyship_service.shapes import View

FORMAT = 1
MANIFEST, ROOTS, DATABASE, KEYS, BLOBS = "backup.json", "root.pub", "tinyship.db", "keys/", "blobs/"

_KEY_NAME = re.compile(rf"{KEYS}({'|'.join(Role)})/\w[\w.-]*", re.ASCII)


class Manifest(View):
    format: int
    made_at: datetime
    made_with: str
    log_entries: int


class Archive:
    """A backup that is being read. Each part's checksum is checked as it is."""

    def __init__(self, contents: ZipFile) -> None:
        self._contents, self._names = contents, contents.namelist()
        self.manifest = Manifest.model_validate_json(contents.read(MANIFEST))
        if self.manifest.format > FORMAT:
            raise Invalid(f"The backup is from tinyship {self.manifest.made_with}. Upgrade tinyship first.")
        self.roots = contents.read(ROOTS)
        self.has_database = DATABASE in self._names
        # By path in the key folder. Only such names are ever written, so none can lead outside it.
        self.keys = {n.removeprefix(KEYS): contents.read(n) for n in self._names if _KEY_NAME.fullmatch(n)}

    def copy_database(self, path: Path) -> None:
        with self._contents.open(DATABASE) as source, path.open("xb") as target:
            shutil.copyfileobj(source, target)

    def blobs(self) -> Iterator[bytes]:
        return (self._contents.read(name) for name in self._names if name.startswith(BLOBS))


@contextmanager
def opened(file: IO[bytes]) -> Iterator[Archive]:
    with _refusing():
        contents = ZipFile(file)
    with contents:
        with _refusing():
            archive = Archive(contents)
            if damaged := contents.testzip():
                raise BadZipFile(f"{damaged} fails its checksum")
        yield archive


def is_backup(path: Path) -> bool:
    try:
        with ZipFile(path) as contents:
            return MANIFEST in contents.namelist()
    except BadZipFile:
        return False


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except (BadZipFile, KeyError, ValueError, EOFError, OSError, RuntimeError, zlib.error) as error:
        why = "its manifest cannot be read" if isinstance(error, ValidationError) else str(error).strip('"')
        raise Invalid(
            f"That is not from `tinyship backup`, or is cut short or damaged ({why}). Nothing was changed."
        ) from None
