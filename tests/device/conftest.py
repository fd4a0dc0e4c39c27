import random

import pytest

from tests.device.board import Board
from tests.device.http_server import serving
from tests.device.mock_server import MockServer
from tests.device.rig import Rig


def weights(seed, size=40_000):
    return random.Random(seed).randbytes(size)


@pytest.fixture
def server():
    return MockServer()


@pytest.fixture
def first(server):
    return server.publish(weights(1), "1", security_version=1)


@pytest.fixture
def second(server):
    return server.publish(weights(2), "2", security_version=1)


@pytest.fixture
def rig(server, first):
    """An enrolled device that runs version 1."""
    rig = Rig(server).enroll()
    rig.take(first)
    server.order = None
    server.requests.clear()
    return rig


@pytest.fixture
def board(server, tmp_path):
    with serving(server.answer) as url:
        yield Board(server, url, tmp_path / "device")
