import json
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from standardwebhooks import Webhook

from tests.service.bench import HYBRID
from tinyship_service.webhooks import outbox, sending


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.calls.append((self.path, dict(self.headers), body))
        self.send_response(self.server.status(json.loads(body)))
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver():
    with HTTPServer(("127.0.0.1", 0), Receiver) as listening:
        listening.calls, listening.status = [], lambda message: 204
        listening.url = f"http://localhost:{listening.server_port}/hidden-path"
        listening.types = lambda: [json.loads(body)["type"] for *_, body in listening.calls]
        threading.Thread(target=listening.serve_forever, args=(0.02,)).start()
        yield listening
        listening.shutdown()


@pytest.fixture
def hook(bench, receiver):
    bench.server.settings.private_webhooks = True
    return bench.call("POST", "/webhooks", json={"name": "chat", "url": receiver.url})


def test_verdicts_and_rollout_events_arrive_once_and_verify_with_the_standard_library(bench, receiver, hook):
    bench.publish(HYBRID)
    bench.publish()
    bench.call("POST", "/rollouts", json={"releases": {"gesture": "1"}})
    bench.step()
    bench.step()

    messages = [Webhook(hook["secret"]).verify(body, headers) for _, headers, body in receiver.calls]
    assert receiver.types()[:4] == ["release.verdict", "release.verdict", "release.signed", "rollout.started"]
    assert messages[0]["data"]["verdict"] == "reject"
    assert messages[0]["data"]["findings"][0]["fix"]
    assert len({headers["webhook-id"] for _, headers, _ in receiver.calls}) == len(messages)
    assert receiver.calls[0][1]["host"] == f"localhost:{receiver.server_port}"


def test_refused_message_is_retried_under_its_id_and_holds_up_no_other(bench, receiver, hook):
    receiver.status = lambda message: 500 if message["type"] == "release.verdict" else 200
    bench.publish()
    bench.step()
    bench.step()
    assert receiver.types() == ["release.verdict", "release.signed"]
    assert bench.call("GET", "/webhooks")[0]["waiting"] == 1

    receiver.status = lambda message: 200
    bench.clock.advance(outbox.RETRY_SECONDS[0])
    bench.step()

    assert receiver.calls[2][1]["webhook-id"] == receiver.calls[0][1]["webhook-id"]
    (listed,) = bench.call("GET", "/webhooks")
    assert (listed["waiting"], listed["trouble"]) == (0, None)


def test_receiver_that_fails_is_tried_once_a_round_and_slows_no_other(bench, receiver, hook):
    bench.call("POST", "/webhooks", json={"name": "down", "url": f"{receiver.url}/down"})
    receiver.status = lambda message: 500 if receiver.calls[-1][0].endswith("down") else 200
    for _ in range(5):
        bench.publish(HYBRID)
    bench.step()

    assert Counter(path for path, *_ in receiver.calls) == {"/hidden-path": 5, "/hidden-path/down": 1}
    assert [listed["waiting"] for listed in bench.call("GET", "/webhooks")] == [0, 5]


def test_redirect_is_not_followed_and_the_message_is_given_up_in_the_end(bench, receiver, hook):
    receiver.status = lambda message: 307
    bench.publish(HYBRID)
    for pause in (*outbox.RETRY_SECONDS, 86400, 86400):
        bench.step()
        bench.clock.advance(pause)

    assert [path for path, *_ in receiver.calls] == ["/hidden-path"] * (len(outbox.RETRY_SECONDS) + 1)
    (listed,) = bench.call("GET", "/webhooks")
    assert (listed["waiting"], listed["dropped"], listed["trouble"]) == (0, 1, "localhost answered 307.")


def test_private_address_is_refused_when_added_and_again_when_sending(bench, receiver, hook):
    bench.server.settings.private_webhooks = False
    refused = bench.api.post("/api/v1/webhooks", json={"name": "other", "url": receiver.url})
    bench.publish(HYBRID)
    bench.step()

    assert refused.status_code == 400
    assert "TINYSHIP_PRIVATE_WEBHOOKS" in refused.json()["detail"]
    assert "private address" in bench.call("GET", "/webhooks")[0]["trouble"]
    assert receiver.calls == []


def test_removed_webhook_gets_nothing_and_its_path_is_not_in_the_log(bench, receiver, hook):
    receiver.status = lambda message: 500
    bench.publish(HYBRID)
    bench.step()
    bench.call("DELETE", "/webhooks/chat")
    bench.clock.advance(3600)
    bench.step()

    assert len(receiver.calls) == 1
    log = json.dumps(bench.call("GET", "/audit/entries"))
    assert "webhook.added" in log
    assert "hidden-path" not in log


@pytest.mark.parametrize(
    "address",
    [
        "127.0.0.1",
        "10.1.2.3",
        "100.64.0.1",
        "169.254.0.1",
        "0.0.0.0",
        "224.0.0.1",
        "::1",
        "fd00::1",
        "fe80::1",
        "fec0::1",
        "::10.1.2.3",
        "64:ff9b:1::a01:203",
        "::ffff:10.1.2.3",
        "64:ff9b::a01:203",
        "2002:a01:203::1",
    ],
)
def test_only_addresses_of_the_internet_count_as_public(address):
    assert not sending.is_public(address)
    assert sending.is_public("1.2.3.4")
