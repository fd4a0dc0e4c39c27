import queue
import threading
from dataclasses import replace

import numpy as np
import pytest
from tflite_micro.python.tflite_micro.runtime import Interpreter

from tests.device.board import gesture
from tests.servers import until
from tinyship_device import Agent, DeviceError, NoModel, pacing
from tinyship_device.folder import Folder, Settings
from tinyship_protocol.messages import SlotSizes


def bare(number, features):
    interpreter = Interpreter.from_bytes(gesture(number))
    interpreter.set_input(features, 0)
    interpreter.invoke()
    return interpreter.get_output(0)


def test_handle_follows_an_update_made_in_the_background(board, server):
    swaps = queue.Queue()
    server.roll_out(board.publish(1))
    with Agent(board.enroll().directory, on_swap=swaps.put) as agent:
        model = agent.model("wakeword")
        assert model.wait(60)
        features = np.random.default_rng(0).integers(-128, 128, model.inputs[0].shape, np.int8)
        for number in 1, 2:
            assert swaps.get(timeout=60)["wakeword"].version == str(number)
            assert np.array_equal(model.infer(features), bare(number, features))
            if number == 1:
                server.roll_out(board.publish(2))
                agent.wake()
        model.record("triggers", 1)
        agent.sync()
        assert {m.name: m.count for m in server.reported().metrics} == {
            "errors": 1,
            "latency_ms": 1,
            "triggers": 1,
        }
    with pytest.raises(NoModel):
        model.infer(features)


def test_device_boots_and_infers_with_no_server_and_catches_up(board, server, monkeypatch, caplog):
    board.enroll().take(board.publish(1))
    monkeypatch.setattr(pacing, "FIRST_RETRY", 0.01)
    server.bend["check-in"] = lambda _: (503, {}, b"")
    server.roll_out(board.publish(2))
    with Agent(board.directory) as agent:
        model = agent.model("wakeword")
        until(lambda: "next try" in caplog.text)
        assert (model.version, model.infer(np.zeros(model.inputs[0].shape)).size) == ("1", 4)
        server.bend.clear()
        until(lambda: model.version == "2")


def test_leaving_does_not_wait_for_a_server_that_hangs(board, server):
    asked, released = threading.Event(), threading.Event()
    server.bend["check-in"] = lambda data: asked.set() or (released.wait() and data)
    with Agent(board.enroll().directory):
        assert asked.wait(60)
    released.set()
    assert not any(thread.name == "tinyship-agent" for thread in threading.enumerate())


def test_health_check_can_infer_and_veto(board, server):
    board.enroll().take(board.publish(1))
    server.roll_out(board.publish(2))

    def check(models):
        model = models["wakeword"]
        return model.infer(np.zeros(model.inputs[0].shape)).sum() > 99

    with Agent(board.directory, health_check=check, background=False) as agent:
        assert agent.sync().orders["wakeword"].detail == "the health check said no"
        assert agent.model("wakeword").version == agent.status()["models"]["wakeword"]["version"] == "1"


def test_smaller_arena_for_the_next_release_does_not_cost_the_confirmed_one(board, server):
    board.enroll().take(board.publish(1))
    server.profile = replace(server.profile, slots=(SlotSizes(model="wakeword", arena=2048),))
    server.stage_only = True
    board.take(board.publish(2))
    board.json("sync")  # in a process of its own, as too small an arena can crash it
    assert server.reported().active


def test_hook_that_calls_sync_gets_an_error_and_no_deadlock(board, server, caplog):
    server.roll_out(board.publish(1))
    with Agent(board.enroll().directory, on_swap=lambda _: agent.sync(), background=False) as agent:
        agent.sync()
    assert "inside a hook" in caplog.text


def test_folder_with_no_device_says_what_to_do(tmp_path):
    with pytest.raises(DeviceError, match="tinyship-device enroll"), Agent(tmp_path / "nothing"):
        pass


@pytest.mark.parametrize("text", ["", "[]", '{"url": 5}', '{"uri": "https://updates.invalid"}'])
def test_bad_settings_name_their_file(tmp_path, text):
    (tmp_path / "settings.json").write_text(text)
    with pytest.raises(DeviceError, match=r"settings\.json"):
        Folder(tmp_path).settings()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_settings_as_an_editor_saves_them(tmp_path, encoding):
    (tmp_path / "settings.json").write_text('{\r\n"url": "https://updates.invalid"\r\n}\r\n', encoding)
    assert Folder(tmp_path).settings() == Settings("https://updates.invalid")
