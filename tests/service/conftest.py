import pytest

from tests.service.bench import Bench


@pytest.fixture(params=["sqlite", "postgres"])
def bench(request, tmp_path):
    database = request.getfixturevalue("postgres").new_database() if request.param == "postgres" else None
    with Bench(tmp_path, database) as running:
        yield running


@pytest.fixture
def server(bench):
    return bench.server


@pytest.fixture
def api(bench):
    return bench.api


@pytest.fixture
def publish(bench):
    return bench.publish
