"""`tinyship backup`"""

import os
import sys
import time
from contextlib import nullcontext
from pathlib import Path

import click

from tinyship.commands.local import data_option, local_server
from tinyship.errors import Refused, TinyshipError
from tinyship.output import emit, json_option, note
from tinyship.saving import saving


@click.command()
@click.argument("file", type=click.Path(allow_dash=True, readable=False, path_type=Path))
@data_option
@click.option("--without-database", is_flag=True, help="Only keys and blobs, to go with a pg_dump.")
@json_option
def command(file: Path, data: Path | None, without_database: bool) -> None:
    """Write the database, the keys and the models to FILE. Run it on the server, which may stay up.

    FILE holds private keys. If it is a folder, a file named after the time is made in it; - is standard
    output. Exit 1 means that the backup lacks a blob which the server has lost.
    """
    from tinyship_service.backups import archive, taking

    piped = str(file) == "-"
    if piped and sys.stdout.isatty():
        raise TinyshipError("A backup is binary, and holds private keys. Redirect it to a file.")
    if not piped and file.is_dir():
        file /= time.strftime("tinyship-%Y%m%dT%H%M%SZ.zip", time.gmtime())
    if not piped and file.is_file() and file.stat().st_size and not archive.is_backup(file):
        raise TinyshipError(f"{file} exists, and is not a backup. Choose another name.")
    os.umask(0o077)
    with local_server(data=data) as server, nullcontext(sys.stdout.buffer) if piped else saving(file) as out:
        made = taking.take(server, out, database=not without_database)
    parts = f"{'the database, ' * made.database}the keys and {made.blobs:,} blobs"
    if piped:
        note(f"Backed up {parts}.")
    else:
        record = {"file": str(file), **made.model_dump(mode="json")}
        emit(record, f"Backed up {parts} to {file}. Keep it as safe as the keys.")
    if made.root_key:
        note("Warning: it holds the root key too, until you run `tinyship keys take-root`.")
    if made.lost_blobs:
        raise Refused(
            f"The backup lacks {len(made.lost_blobs):,} blobs that the server has lost, such as "
            f"{made.lost_blobs[0]}. Copy them from an earlier backup, or upload those files again."
        )
