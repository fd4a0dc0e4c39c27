"""Making a backup while the server runs.

The database comes first. Keys and blobs are stored before the rows that name them, and never changed, so
those that are read afterwards include all that it needs.
"""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from sqlalchemy import select, union
from sqlalchemy.orm import Session

from tinyship_protocol.log.roots import Roots
from tinyship_service import occupancy
from tinyship_service.audit import search
from tinyship_service.audit.sequencer import witness_file
from tinyship_service.backups import archive
from tinyship_service.backups.archive import Manifest
from tinyship_service.errors import Invalid, NotFound, Unavailable
from tinyship_service.keys import trust
from tinyship_service.keys.roles import Role
from tinyship_service.keys.setup import root_file
from tinyship_service.releases.tables import EvaluationRow, ReleaseRow, Status, TransferRow
from tinyship_service.server import Server
from tinyship_worker.blobs import BlobDamaged


class Backup(Manifest):
    database: bool
    blobs: int
    lost_blobs: list[str]  # missing or corrupt on the server, and so not in the backup
    root_key: bool


def take(server: Server, out: IO[bytes], *, database: bool) -> Backup:
    file = occupancy.database_file(server)
    if database and file is None:
        raise Invalid(
            "The database is PostgreSQL. Back it up with pg_dump, then the rest with --without-database."
        )
    if not server.settings.keys.is_dir() or (file and not file.exists()):
        raise NotFound(f"{server.settings.data} is not a server's data folder. Name that with --data.")
    with occupancy.using(server), ZipFile(out, "w", ZIP_DEFLATED, compresslevel=1) as contents:
        with _snapshot(server, file if database else None, contents) as session:
            manifest = Manifest(
                format=archive.FORMAT,
                made_at=datetime.fromtimestamp(server.clock(), UTC),
                made_with=version("tinyship"),
                log_entries=search.size(session),
            )
            _add(contents, archive.ROOTS, roots(session))
            uploads, patches = _needed_blobs(session)
        _add_keys(server, contents)
        saved = set()
        for sha256 in sorted(uploads | patches):
            with suppress(BlobDamaged):
                _add(contents, archive.BLOBS + sha256, server.blobs.get(sha256))
                saved.add(sha256)
        _add(contents, archive.MANIFEST, manifest.model_dump_json().encode())
    lost, root_key = sorted(uploads - saved), root_file(server) is not None
    return Backup(**dict(manifest), database=database, blobs=len(saved), lost_blobs=lost, root_key=root_key)


def roots(session: Session) -> bytes:
    """The root.pub that the fleet was founded with."""
    return Roots.of(trust.version(session, 1)).pem()


def _needed_blobs(session: Session) -> tuple[set[str], set[str]]:
    """What was uploaded, and the patches. A lost patch is no loss: devices then fetch the whole model."""
    uploads = union(
        select(ReleaseRow.sha256).where(ReleaseRow.status != Status.REJECTED),
        select(EvaluationRow.sha256),
    )
    return set(session.scalars(uploads)), set(filter(None, session.scalars(select(TransferRow.sha256))))


@contextmanager
def _snapshot(server: Server, file: Path | None, contents: ZipFile) -> Iterator[Session]:
    """Adds the database file as it is at one instant, and reads from that copy."""
    if file is None:
        with server.read() as session:
            yield session
        return
    with TemporaryDirectory(prefix="tinyship-backup-") as folder:
        copy = Path(folder, archive.DATABASE)
        try:
            with closing(sqlite3.connect(file, timeout=60)) as live, closing(sqlite3.connect(copy)) as target:
                live.backup(target)
                (verdict,) = target.execute("PRAGMA quick_check(1)").fetchone()
        except sqlite3.Error as error:
            verdict = error
        if verdict != "ok":
            raise Unavailable(f"No backup was made, since {file} cannot be copied to {folder}: {verdict}.")
        contents.write(copy, archive.DATABASE)
        with closing(server.on(copy)) as copied, copied.read() as session:
            yield session


def _add_keys(server: Server, contents: ZipFile) -> None:
    # The last checkpoint may be newer than the snapshot, and a restore has no use for an older one.
    folder = server.settings.keys
    for role in Role:
        for path in sorted((folder / role).iterdir()) if (folder / role).exists() else ():
            if path.is_file() and not path.name.startswith(".") and path != witness_file(server):
                _add(contents, archive.KEYS + path.relative_to(folder).as_posix(), path.read_bytes())


def _add(contents: ZipFile, name: str, data: bytes) -> None:
    """Uncompressed, since weights hardly shrink, and private if it is unpacked."""
    part = ZipInfo(name, time.localtime()[:6])
    part.external_attr = 0o600 << 16
    contents.writestr(part, data)
