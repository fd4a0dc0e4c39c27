from contextlib import closing

import pytest

from tinyship_worker.broker import Broker


@pytest.fixture(params=["folder", "redis"])
def location(request, tmp_path):
    return request.getfixturevalue("redis").url if request.param == "redis" else str(tmp_path / "queue")


@pytest.fixture
def broker(location):
    with closing(Broker(location)) as broker:
        yield broker
