import pytest
from hypothesis import HealthCheck, settings

from tests import servers

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def postgres():
    with servers.Postgres() as daemon:
        yield daemon


@pytest.fixture
def redis():
    with servers.Redis() as daemon:
        yield daemon


@pytest.fixture(scope="session")
def live(tmp_path_factory):
    """One real `tinyship serve` that tests share, so each uses model names and labels of its own."""
    with servers.serve(tmp_path_factory.mktemp("live") / "data") as running:
        yield running
