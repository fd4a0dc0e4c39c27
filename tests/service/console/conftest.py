import pytest

from tests.service.bench import Bench
from tests.service.console.visitor import Visitor
from tests.service.fleet.played import Field


@pytest.fixture
def field(tmp_path):
    """On SQLite alone: pages hold no SQL, and the sessions' own tests take `bench` for both databases."""
    with Bench(tmp_path) as bench:
        yield Field(bench)


@pytest.fixture
def admin(field):
    return Visitor(field.bench).sign_in(field.bench.token)
