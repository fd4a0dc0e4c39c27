from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import text

from tests import servers
from tinyship_service import migrations
from tinyship_service.errors import Conflict
from tinyship_service.server import Server
from tinyship_service.settings import Settings


def test_migrations_build_exactly_the_tables_of_the_code(server):
    with server.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), migrations.schema()) == []


def test_database_of_a_newer_version_is_refused(server):
    with server.write("test") as tx:
        tx.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(Conflict, match="newer tinyship"):
        migrations.upgrade(server.engine)


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_several_processes_may_set_up_at_once(request, tmp_path, database):
    address = f"sqlite:///{tmp_path}/db"
    if database == "postgres":
        address = request.getfixturevalue("postgres").new_database()

    def set_up(_):
        variables = {"TINYSHIP_DATA": str(tmp_path), "TINYSHIP_DATABASE": address}
        return servers.run("python", "-m", "tinyship_service", "setup", **variables)

    with ThreadPoolExecutor() as pool:
        assert [(done.returncode, done.stderr) for done in pool.map(set_up, range(3))] == [(0, "")] * 3
    with closing(Server(Settings(data=tmp_path, database=address))) as server, server.read() as session:
        assert session.scalar(text("SELECT count(*) FROM tokens")) == 1
