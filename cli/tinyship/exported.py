"""Exports and bundles on disk. An export answers the same questions as a server's client."""

import hashlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from tinyship.errors import Refused, TinyshipError
from tinyship_protocol.log import LogError, export, signatures, trace, verification
from tinyship_protocol.log.entries import Event
from tinyship_protocol.log.roots import Roots

Json = dict[str, Any]


def read_roots(path: Path) -> Roots:
    try:
        return Roots.parse(path.read_bytes())
    except LogError as error:
        raise TinyshipError(f"{path} is no public root file, as root.pub is. {error}") from None


def is_bundle(path: Path) -> bool:
    if not path.is_file():  # a pipe can be read only once
        return False
    with path.open("rb") as file:
        return file.read(2) == b"PK"


def verify_bundle(path: Path, root: Path) -> Json:
    with _refusing():
        return asdict(signatures.verify_bundle(path.read_bytes(), read_roots(root)))


class ExportedLog:
    def __init__(self, path: Path) -> None:
        self._path = path

    def verify(self, root: Path, since: Path | None = None) -> Json:
        roots = read_roots(root)
        with _refusing(), ExitStack() as stack:
            earlier = stack.enter_context(_lines(since)) if since else None
            return asdict(verification.verify(stack.enter_context(_lines(self._path)), roots, earlier))

    def trace_model(self, sha256: str) -> Json:
        with self._reader() as reader:
            return asdict(trace.of_model(sha256, reader.entries()))

    def trace_device(self, device: str, at: str | None = None) -> Json:
        with self._reader() as reader:
            return asdict(trace.of_device(device, reader.entries(), at))

    def uploads(self) -> Iterator[Json]:
        with self._reader() as reader:
            yield from (e["details"] for _, e in reader.entries() if e["event"] == Event.RELEASE_UPLOADED)

    def keep_unless_in(self, newer: Path) -> Path | None:
        """Move this file aside, and say where, if it has entries that the newer export lacks."""
        with _lines(newer) as new, _lines(self._path) as old:
            if export.replaces(new, old):
                return None
        path = self._path.resolve()
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        return path.replace(path.with_stem(f"{path.stem}-kept-{digest[:12]}"))

    @contextmanager
    def _reader(self) -> Iterator[export.Reader]:
        with _refusing(), _lines(self._path) as lines:
            yield export.Reader(lines)


@contextmanager
def _lines(path: Path) -> Iterator[Iterator[bytes]]:
    with path.open("rb") as file:
        yield iter(partial(file.readline, export.MAX_LINE_BYTES), b"")


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except LogError as error:
        raise Refused(str(error)) from None
