"""Putting a backup back. The database is logged and paused before it takes the old one's place, and
nothing is deleted: blobs and keys are only added, and the old database is kept beside the new."""

import os
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from sqlalchemy import inspect, update

from tinyship_protocol.log.entries import timestamp
from tinyship_service import migrations, occupancy, setup
from tinyship_service.audit import search, sequencer
from tinyship_service.backups import revocations, taking
from tinyship_service.backups.archive import DATABASE, ROOTS, Archive
from tinyship_service.backups.revocations import Revoked
from tinyship_service.errors import Conflict, Invalid
from tinyship_service.keys import files, trust
from tinyship_service.keys.roles import Role
from tinyship_service.keys.setup import root_file
from tinyship_service.keys.tables import KeyRow, TrustRow
from tinyship_service.rollouts import lifecycle
from tinyship_service.server import Server
from tinyship_service.shapes import View
from tinyship_worker.blobs import sync

PAUSE_REASON = "the server was restored from a backup"


class Restored(View):
    log_entries: int
    paused: list[int]
    revoked_again: list[str] | None  # None where the database from before the restore could not be read
    replaced: Path | None = None  # where that database is now
    new_admin_token: bool = False


def restore(server: Server, actor: str, archive: Archive) -> Restored:
    """A single node, running or not. If this is interrupted, it can be run again."""
    file = occupancy.database_file(server)
    if file is None or not archive.has_database:
        where = "The database is PostgreSQL" if file is None else "That backup holds no database"
        raise Invalid(f"{where}. Load its dump first, then restore with --without-database.")
    _require_own(server, archive.roots)
    for folder in (server.settings.data, file.parent):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".restore-", dir=file.parent) as staging:
        archive.copy_database(copy := Path(staging, DATABASE))
        with closing(server.on(copy)) as staged:
            migrations.upgrade(staged.engine)
            _put_blobs(server, archive)
            with occupancy.alone(file):
                _put_keys(server, archive)
                revoked = revocations.read(server) if file.exists() else None
                restored = _record(staged, actor, archive, revoked)
                # Closing the last connection to each folds its write-ahead log into the file.
                staged.close()
                server.close()
                restored.replaced = _replace(file, copy, datetime.fromtimestamp(server.clock(), UTC))
                with closing(server):
                    return _let_in(server, restored)


def adopt(server: Server, actor: str, archive: Archive | None) -> Restored:
    """The database was put back by other means, such as pg_restore."""
    if not inspect(server.engine).has_table(TrustRow.__tablename__):
        raise Conflict("The database is empty. Load its dump first, and check TINYSHIP_DATABASE.")
    migrations.upgrade(server.engine)
    with server.read() as session:
        roots = taking.roots(session)
    _require_own(server, roots)
    if archive:
        if archive.roots != roots:
            raise Conflict("That backup and the database are of different fleets. Nothing was changed.")
        _put_blobs(server, archive)
        _put_keys(server, archive)
    if not trust.anchor_file(server).exists():
        raise Conflict(f"{server.settings.keys} lacks the coordinator's keys. Name the backup that has them.")
    return _let_in(server, _record(server, actor, archive, revoked=None))


def _require_own(server: Server, roots: bytes) -> None:
    data = server.settings.data
    if data.exists() and data.stat().st_uid != os.geteuid():
        raise Conflict(f"Restore as the user who owns {data}, or the server could not read its own files.")
    present = next((path for path in (data / ROOTS, trust.anchor_file(server)) if path.exists()), None)
    if present and present.read_bytes() != roots:
        raise Conflict(
            f"{data} belongs to another fleet, as {present.name} shows. Nothing was changed. "
            "Restore into a folder where no server has started yet."
        )


def _put_blobs(server: Server, archive: Archive) -> None:
    for blob in archive.blobs():
        server.blobs.put(blob)


def _put_keys(server: Server, archive: Archive) -> None:
    """A root key that was taken off this server does not come back."""
    folder, published = server.settings.keys, server.settings.data / ROOTS
    taken = published.exists() and (folder / Role.ROOT).is_dir() and root_file(server) is None
    for name, content in archive.keys.items():
        if not (taken and Path(name).parent.name == Role.ROOT):
            files.write(folder / name, content)
    files.write(published, archive.roots, mode=0o644)


def _record(server: Server, actor: str, archive: Archive | None, revoked: Revoked | None) -> Restored:
    root = root_file(server)
    with server.write(actor) as tx:
        made_at = timestamp(archive.manifest.made_at.timestamp()) if archive else None
        sequencer.record_restore(server, tx, backup_made_at=made_at)
        tx.execute(update(KeyRow).where(KeyRow.path.is_not(None)).values(path=root and str(root.resolve())))
        tx.announce()
        return Restored(
            log_entries=search.size(tx),
            paused=lifecycle.pause_all(tx, PAUSE_REASON),
            revoked_again=revocations.repeat(tx, revoked) if revoked else None,
        )


def _replace(file: Path, copy: Path, now: datetime) -> Path | None:
    kept = file.with_name(f"{file.name}.replaced-{now:%Y%m%dT%H%M%S.%fZ}")
    sync(copy)
    for suffix in ("", "-wal", "-shm"):  # a damaged database may keep the other two
        if (part := Path(f"{file}{suffix}")).exists():
            part.rename(f"{kept}{suffix}")
    copy.rename(file)
    sync(file.parent)
    return kept if kept.exists() else None


def _let_in(server: Server, restored: Restored) -> Restored:
    restored.new_admin_token = setup.renew_admin_token(server)
    setup.prepare(server)
    return restored
