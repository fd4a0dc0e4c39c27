from contextlib import closing

import pytest

from tests import needs
from tests.device.runtime.banks import Bank, release_of
from tinyship_device.runtime import Host, installed
from tinyship_protocol.documents import Runtime


@pytest.fixture(params=Runtime, ids=lambda runtime: runtime.name.lower())
def runtime(request):
    if request.param not in installed():
        needs.missing(f"the {request.param.name} runtime")
    return request.param


@pytest.fixture
def host():
    with closing(Host()) as host:
        yield host


@pytest.fixture
def stage(tmp_path, runtime):
    """Writes a model into the named bank. `signed` is the model that its release was made for."""

    def stage(data, bank="a", version="1", signed=None):
        return Bank(tmp_path, bank).stage(data, release_of(signed or data, runtime, version))

    return stage
