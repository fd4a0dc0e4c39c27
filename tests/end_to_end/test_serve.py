import signal
import socket

import httpx2
import psutil
import pytest

from tests import servers
from tests.needs import DEMO_MODELS


def publish(live, version):
    (release,) = live.json("publish", DEMO_MODELS / "gesture-v1.tflite", "--name", "m", "--version", version)
    return release["status"]


def running(processes):
    return [p for p in processes if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_server_replaces_dead_children_and_leaves_none_behind(tmp_path, stop):
    with servers.serve(tmp_path / "data") as live:
        supervisor = psutil.Process(live.process.pid)
        assert live.url.startswith("http://127.0.0.1:")
        assert httpx2.get(f"{live.url}/api/v1/releases", timeout=60).status_code == 401
        for child in supervisor.children():
            child.kill()
        assert publish(live, "1") == "signed"

        descendants = supervisor.children(recursive=True)
        live.process.send_signal(stop)
        assert live.process.wait(60) == (0 if stop == signal.SIGINT else -stop)
        servers.until(lambda: not running(descendants), seconds=30)


def test_worker_is_told_nothing_of_the_database_or_the_keys(live):
    (worker,) = [p for p in psutil.Process(live.process.pid).children() if "tinyship_worker" in p.cmdline()]
    assert {name for name in worker.environ() if name.startswith("TINYSHIP_")} == {
        "TINYSHIP_BLOBS",
        "TINYSHIP_BROKER",
    }


def test_port_in_use_is_named_and_nothing_is_created(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = servers.run("tinyship", "serve", "--data", tmp_path / "data", "--port", taken.getsockname()[1])
    assert "--port" in servers.refusal(done, 2)
    assert not (tmp_path / "data").exists()


def test_second_server_on_one_folder_is_refused(live):
    done = servers.run("tinyship", "serve", "--data", live.data, "--port", 0)
    assert "A server is running" in servers.refusal(done, 2)
