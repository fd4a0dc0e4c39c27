"""A thousand real agents on simulated flash, through a good release and two bad ones."""

from tests.service.bench import Bench
from tests.service.fleet.played import Field
from tests.service.fleet.wire import Wire
from tinyship.simulator import Fleet
from tinyship_service.fleet import presence

DEVICES = 1000
STAGES = [5, 25, 100]


def count_triggers(device, model):
    model.record("triggers", 9 if model.version == "3" else 1)


def test_thousand_devices_get_a_good_release_and_are_spared_two_bad_ones(tmp_path):
    with Bench(tmp_path) as bench:
        field, wire = Field(bench), Wire(bench)
        for version in "123":
            field.publish(version)
        fleet = bench.enter_context(
            Fleet(wire, field.token(), DEVICES, prefix="d", offline=0.2, workload=count_triggers)
        )

        def run(number):
            for _ in range(8):
                bench.clock.advance(presence.deadline(field.poll) / 2)
                fleet.sync()
                bench.step()
                if (shown := field.rollout(number))["state"] != "running":
                    return shown
            raise AssertionError(shown)

        # A good release completes with a fifth of the fleet offline, and those catch up.
        good = run(field.start("1", STAGES))
        assert (good["state"], good["counts"]["confirmed"], good["counts"]["offline"]) == (
            "complete",
            800,
            200,
        )
        for device in fleet.devices:
            device.online = True
        fleet.sync()
        assert fleet.census() == {("gesture", "1"): DEVICES}

        # One that fails its trial, on every device but the canary, never gets past the first stage.
        for device in fleet.devices[1:]:
            device.health_check = lambda device, model: model.version != "2"
        wire.blobs.clear()
        failing = run(field.start("2", STAGES))
        assert (failing["state"], failing["stage"]) == ("rolled_back", 0)
        assert 30 < len(wire.blobs) == failing["by_stage"][0]["devices"] < 70

        # One that passes its trial and breaks a guard is undone with no operator and no download.
        guarded = run(field.start("3", STAGES, soak=3600, guards=["triggers<=2x,samples=30"]))
        assert (guarded["state"], guarded["stage"], guarded["counts"]["failed"]) == ("rolled_back", 0, 0)
        assert fleet.census()["gesture", "3"] == guarded["counts"]["confirmed"] > 30
        wire.blobs.clear()
        fleet.sync()
        assert (fleet.census(), wire.blobs) == ({("gesture", "1"): DEVICES}, [])
