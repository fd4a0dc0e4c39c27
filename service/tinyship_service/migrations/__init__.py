"""Brings a database up to this version's schema. Several processes may try at once."""

import sqlite3
from contextlib import closing
from importlib import import_module
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Engine, MetaData, insert, select

from tinyship_service.database import RevisionRow, Table, lock
from tinyship_service.errors import Conflict, Unavailable

HERE = Path(__file__).parent


def schema() -> MetaData:
    """The tables of every feature."""
    for tables in sorted(HERE.parent.glob("*/tables.py")):
        import_module(f"tinyship_service.{tables.parent.name}.tables")
    return Table.metadata


def upgrade(engine: Engine) -> None:
    config = Config()
    config.set_main_option("script_location", str(HERE).replace("%", "%%"))
    known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
    if engine.dialect.name == "sqlite":
        try:
            with closing(engine.raw_connection()) as raw:
                raw.cursor().execute("PRAGMA journal_mode=WAL")  # readers then never wait for the writer
        except sqlite3.Error as error:
            raise Unavailable(
                f"{engine.url.database} cannot be used: {error}. If it is damaged, run `tinyship restore`."
            ) from None
    with engine.execution_options(writing=True).begin() as connection:
        lock(connection, "migrations")
        found = MigrationContext.configure(connection).get_current_revision()
        if found is not None and found not in known:
            raise Conflict(f"The database is from a newer tinyship (schema {found}). Upgrade tinyship.")
        config.attributes["connection"] = connection
        command.upgrade(config, "head")
        if connection.scalar(select(RevisionRow.id)) is None:
            connection.execute(insert(RevisionRow).values(id=1, number=0))
