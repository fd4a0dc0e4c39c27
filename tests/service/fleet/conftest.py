import pytest

from tests.service.fleet.played import Field


@pytest.fixture
def field(bench):
    return Field(bench)
