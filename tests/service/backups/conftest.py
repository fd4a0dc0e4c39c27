import os

import pytest
from fastapi.testclient import TestClient

from tests.service.desk import Desk
from tinyship_service.api import create_app


class Node(Desk):
    """A desk whose server is one data folder, which the local commands find through the environment."""

    def __init__(self, folder, monkeypatch, capsys, database=None):
        super().__init__(folder, monkeypatch, capsys, database)
        self.data = folder / "data"
        for role in ("release", "log"):
            (self.server.settings.keys / role).rename(self.data / "keys" / role)
        self.server = self.api_server
        monkeypatch.setenv("TINYSHIP_DATA", str(self.data))
        monkeypatch.setenv("TINYSHIP_DATABASE", database or "")

    def stop(self):
        self.api.__exit__()
        self.server.close()

    def start(self):
        self.app = create_app(self.server)
        self.api = self.enter_context(TestClient(self.app, headers=self.api.headers))

    def go_back(self, *arguments):
        self.stop()
        restored = self.json("restore", *arguments, "--yes")
        self.start()
        return restored


@pytest.fixture
def node(request, tmp_path, monkeypatch, capsys):
    on_postgres = getattr(request, "param", None) == "postgres"
    database = request.getfixturevalue("postgres").new_database() if on_postgres else None
    mask = os.umask(0o022)  # the commands change it
    with Node(tmp_path, monkeypatch, capsys, database) as running:
        yield running
    os.umask(mask)
