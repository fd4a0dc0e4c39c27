"""Two API processes and two coordinators on one database, with devices that call either."""

import itertools
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx2
import pytest

from tests import servers
from tests.service.bench import Bench
from tests.service.fleet.played import Field
from tinyship_protocol.documents import Action

DEVICES, CAP = 24, 3


@contextmanager
def process(role, **variables):
    environment = servers.clean_environment(**{f"TINYSHIP_{k.upper()}": str(v) for k, v in variables.items()})
    with subprocess.Popen([sys.executable, "-m", "tinyship_service", role], env=environment) as running:
        try:
            yield
        finally:
            running.terminate()


class Balancer:
    """Sends each request to the other API process than the last."""

    def __init__(self, clients):
        self.clients, self._turns = clients, itertools.cycle(clients)

    def post(self, *arguments, **options):
        return next(self._turns).post(*arguments, **options)


@pytest.fixture(params=["sqlite", "postgres"])
def cluster(request, tmp_path):
    settings = {}
    if request.param == "postgres":
        database, redis = request.getfixturevalue("postgres").new_database(), request.getfixturevalue("redis")
        settings = {"database": database, "broker": redis.url}
    with Bench(tmp_path, **settings) as bench:
        field = Field(bench)
        field.on_version_1(DEVICES)
        ports = [servers.free_port(), servers.free_port()]
        for port, role in itertools.product(ports, ("api", "coordinator")):
            bench.enter_context(process(role, data=bench.server.settings.data, port=port, **settings))
        servers.until(lambda: all(map(servers.listening, ports)))
        balancer = Balancer(
            [bench.enter_context(httpx2.Client(base_url=f"http://127.0.0.1:{p}", timeout=60)) for p in ports]
        )
        for device in field.devices:
            device.http = balancer
        if settings:
            redis.stop()  # nothing here may need it
        yield field, balancer


def test_races_never_overshoot_the_cap_skip_a_stage_or_count_a_device_twice(cluster):
    field, balancer = cluster
    number = field.start("2", [25, 50, 100], max_downloads=CAP)
    peaks = []

    def visit(device):
        """Each check-in is sent twice at once, as after a time-out."""
        orders = list(twins.map(lambda _: device.check_in(), range(2)))
        assert len({order.id for order in orders if order}) <= 1
        return next(filter(None, orders), None)

    def wave():
        # No download ends before all have asked, so every slot that was handed out is seen taken.
        orders = dict(zip(field.devices, pool.map(visit, field.devices), strict=True))
        ordered = [device for device, order in orders.items() if order]
        peaks.append(sum(orders[device].action is Action.STAGE for device in ordered))
        list(pool.map(lambda device: device.sync(), ordered))
        return field.rollout(number)["state"] == "complete" and field.versions() == {"2": DEVICES}

    with ThreadPoolExecutor(8) as pool, ThreadPoolExecutor(16) as twins:
        servers.until(wave, seconds=240, pause=0.3)

    assert (next(filter(None, peaks)), max(peaks)) == (1, CAP)
    assert field.rollout(number)["counts"]["confirmed"] == DEVICES
    entries = field.log(rollout=number)
    assert sorted(d["device"] for name, d in entries if name == "device.confirmed") == field.listed()
    assert [(name, d.get("stage")) for name, d in entries if name.startswith("rollout.")] == [
        ("rollout.started", None),
        ("rollout.advanced", 2),
        ("rollout.advanced", 3),
        ("rollout.completed", None),
    ]
    stages = [stage["devices"] for stage in field.rollout(number)["by_stage"]]
    names = [name for name, _ in entries]
    opened = [n for n, name in enumerate(names) if name == "rollout.advanced"]
    for stage, position in enumerate(opened):
        assert 0.9 * stages[stage] <= names[:position].count("device.confirmed") <= sum(stages[: stage + 1])

    # A retired device is refused within a second by both, though each has it cached.
    device = field.devices[0]
    assert [device.post().status_code for _ in range(4)] == [200] * 4
    field.call("POST", f"/devices/{device.id}/retire")
    time.sleep(1)
    assert [device.post().status_code for _ in balancer.clients] == [401, 401]
