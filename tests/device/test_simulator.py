import pytest

from tests.servers import until
from tinyship.errors import TinyshipError
from tinyship.simulator import Fleet


def test_offline_flaky_and_failing_devices(board, server):
    with Fleet(server, server.token, 20, offline=0.2, flaky=0.5) as fleet:
        failing = next(device for device in fleet.devices if device.online)
        server.roll_out(board.publish(1))
        until(lambda: fleet.sync() or fleet.census() == {("wakeword", "1"): 16}, pause=0)
        failing.failing = True
        for device in fleet.devices:
            device.online = True
        server.roll_out(board.publish(2))
        until(
            lambda: fleet.sync() or fleet.census() == {("wakeword", "1"): 1, ("wakeword", "2"): 19}, pause=0
        )
        assert sum(device.power_cuts for device in fleet.devices) > 0


def test_power_cut_in_a_download_leaves_the_old_model_running(board, server):
    with Fleet(server, server.token, 1) as fleet:
        [device] = fleet.devices
        server.roll_out(board.publish(1))
        device.sync()
        server.roll_out(board.publish(2))
        device.cut_power(after=8)
        device.sync()
        assert (device.power_cuts, device.versions) == (1, {"wakeword": "1"})
        assert device.status()["models"]["wakeword"]["spare"]["state"] == "downloading"
        device.sync()
        assert device.versions == {"wakeword": "2"}


def test_fleet_polls_over_http_and_reports_what_it_infers(board, server):
    server.roll_out(board.publish(1))
    with Fleet(board.url, server.token, 5) as fleet, fleet.running():
        until(lambda: fleet.census() == {("wakeword", "1"): 5})
        until(lambda: [(m.name, m.total) for m in server.reported().metrics] == [("errors", 0)])


def test_refused_enrolment_is_explained(server):
    with pytest.raises(TinyshipError, match="not an enrolment token"):
        Fleet(server, "wrong", 1)


def test_simulate_enrols_devices_with_a_real_server(live):
    lines = live.json("simulate", "--devices", 3, "--seconds", 0.5, "--prefix", "simulate-test")
    assert (lines[-1]["devices"], lines[-1]["errors"]) == (3, 0)
    assert {f"simulate-test-{n}" for n in "123"} <= {device["id"] for device in live.json("device", "list")}
    again = live.run("simulate", "--devices", 3, "--seconds", 0, "--prefix", "simulate-test")
    assert (again.returncode, "could not enrol" in again.stderr) == (2, True)
