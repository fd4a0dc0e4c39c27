import json

import pytest

from tests import servers
from tests.needs import DEMO_MODELS
from tinyship_gate.limits import MAX_MODEL_BYTES

V1 = DEMO_MODELS / "gesture-v1.tflite"


def publish(live, file, *options, version="1", **variables):
    return live.run("publish", file, "--name", "bad-input", "--version", version, *options, **variables)


@pytest.mark.parametrize("data", [b"", V1.read_bytes()[:5000], b"just some text"], ids=len)
def test_file_that_is_no_model_is_rejected_with_a_next_step(live, tmp_path, data):
    (tmp_path / "model.tflite").write_bytes(data)
    done = publish(live, tmp_path / "model.tflite", "--json", version="never")
    release = json.loads(done.stdout)
    assert (done.returncode, done.stderr, release["status"]) == (1, "", "rejected")
    assert all(finding["message"] and finding["fix"] for finding in release["findings"])


def test_oversized_file_is_refused_with_the_limit(live, tmp_path):
    with (tmp_path / "huge.tflite").open("wb") as file:
        file.truncate(MAX_MODEL_BYTES + 1)
    assert f"{MAX_MODEL_BYTES:,} bytes" in servers.refusal(publish(live, file.name), 1)


def test_wrong_token_says_where_to_get_one(live):
    assert "tinyship token create" in servers.refusal(publish(live, V1, TINYSHIP_TOKEN="tsk_wrong"), 2)


def test_server_that_is_down_says_how_to_start_it(live):
    done = publish(live, V1, TINYSHIP_URL=f"http://127.0.0.1:{servers.free_port()}")
    assert "tinyship serve" in servers.refusal(done, 2)


def test_other_bytes_under_a_signed_version_are_refused(live):
    assert publish(live, V1).returncode == 0
    assert "new version" in servers.refusal(publish(live, DEMO_MODELS / "gesture-v2.tflite"), 1)


def test_destructive_command_without_a_terminal_needs_yes(live):
    live.json("token", "create", "bad-input")
    assert "--yes" in servers.refusal(live.run("token", "revoke", "bad-input"), 2)
    assert live.json("token", "revoke", "bad-input", "--yes")[0]["revoked_at"]


def test_wrong_address_of_a_live_server_says_what_to_change(live):
    with_path = live.run("release", "list", TINYSHIP_URL=f"{live.url}/api/v1")
    assert "Check TINYSHIP_URL" in servers.refusal(with_path, 2)
    with_tls = live.run("release", "list", TINYSHIP_URL=live.url.replace("http", "https"))
    assert "http:// only" in servers.refusal(with_tls, 2)
