"""`tinyship restore`"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, TYPE_CHECKING

import click

from tinyship.commands.local import data_option, local_actor, local_server
from tinyship.output import confirm, emit, json_option, yes_option

if TYPE_CHECKING:
    from tinyship_service.backups.archive import Archive
    from tinyship_service.backups.restoring import Restored


@click.command()
@click.argument("file", type=click.File("rb"), required=False)
@data_option
@click.option(
    "--without-database",
    is_flag=True,
    help="The database is back already, as from pg_restore. FILE is needed only for lost keys and blobs.",
)
@yes_option
@json_option
def command(file: IO[bytes] | None, data: Path | None, without_database: bool) -> None:
    """Go back to the backup in FILE, or - for standard input. A running `tinyship serve` pauses for it.

    The restore is logged, and pauses every rollout. A device that has had an order since the backup gets
    no more until `tinyship device release`.
    """
    from tinyship_service import occupancy, setup
    from tinyship_service.backups import restoring

    if file is None and not without_database:
        raise click.UsageError("Name the FILE that `tinyship backup` wrote.")
    os.umask(0o077)
    with local_server(data=data) as server, _opened(file) if file else nullcontext() as archive:
        if archive is None or without_database:
            confirm("Log a restore and pause every rollout?")
            restored = restoring.adopt(server, local_actor(), archive)
        else:
            if (present := occupancy.database_file(server)) and present.exists():
                when = f"{archive.manifest.made_at:%Y-%m-%d %H:%M} UTC"
                confirm(f"Take {server.settings.data} back to {when}, and undo all changes since?")
            restored = restoring.restore(server, local_actor(), archive)
        text = "\n".join(_lines(restored, setup.admin_token_file(server)))
    emit(restored.model_dump(mode="json"), text)


@contextmanager
def _opened(file: IO[bytes]) -> Iterator["Archive"]:
    from tinyship_service.backups import archive

    with nullcontext(file) if file.seekable() else TemporaryFile() as whole:
        if whole is not file:
            shutil.copyfileobj(file, whole)
        with archive.opened(whole) as opened:
            yield opened


def _lines(restored: "Restored", token_file: Path) -> Iterator[str]:
    yield f"Restored. The log goes on from entry {restored.log_entries:,}."
    if restored.replaced:
        yield f"The database from before is kept as {restored.replaced}."
    if restored.revoked_again is None:
        yield "If you revoked a release or a token, or retired a device, since the backup: do it again."
    elif restored.revoked_again:
        more = len(restored.revoked_again) - 10
        listed = ", ".join(restored.revoked_again[:10]) + f" and {more:,} more" * (more > 0)
        yield f"Revoked again, as they were since the backup: {listed}."
    if restored.new_admin_token:
        yield f"A new admin token is in {token_file}."
    if restored.paused:
        yield f"Paused rollouts: {', '.join(map(str, restored.paused))}. Resume those that you still want."
    yield "Once devices have checked in, see `tinyship device list --state held`."
