from dataclasses import replace

import cbor2
import pytest
from sqlalchemy import event

from tests.service.fleet.played import Played
from tinyship_protocol import cbor, cose
from tinyship_protocol.documents import Action, Directive
from tinyship_protocol.failures import Failure
from tinyship_protocol.messages import MAX_MESSAGE_BYTES, Metric, ModelReport, OrderReport, Phase
from tinyship_service.fleet import device_api, glance, presence
from tinyship_service.keys import trust
from tinyship_service.rollouts import coordinator, lifecycle


def test_idle_check_in_is_signed_and_recorded_with_no_query_of_its_own(field):
    (device,) = field.on_version_1(1)
    field.start("2", where={"ring": "other"})
    field.rounds()
    entries = len(field.log())
    field.bench.clock.advance(30)
    device.measures = {"1": {"latency_ms": 12.5}}
    statements = []
    event.listen(field.bench.server.engine, "before_cursor_execute", lambda *call: statements.append(call[2]))

    report = device.report()
    envelope = cose.parse(Directive.CONTENT_TYPE, device.post(cbor.encode(report)).content)

    assert not [each for each in statements if "credential_sha256" in each]
    with field.bench.server.read() as session:
        envelope.verify(trust.current(session).document.director_keys)
    directive = cbor.decode(Directive, envelope.payload)
    assert (directive.device, directive.nonce, directive.order) == (device.id, report.nonce, None)
    field.bench.step()
    shown = field.show(device)
    assert shown["seen_at"] > shown["enrolled_at"]
    assert shown["models"]["gesture"]["metrics"] == {"latency_ms": {"samples": 200, "mean": 12.5}}
    assert len(field.log()) == entries


def test_malformed_check_in_is_refused_and_changes_nothing(field):
    (device,) = field.on_version_1(1)
    good, before = cbor.encode(device.report()), field.show(device)
    plain = cbor2.loads(good)
    bad_metric = plain | {7: [plain[7][0] | {8: [{1: "errors", 2: 0, 3: 0}]}]}
    bodies = [
        b"",
        b"[]",
        good[:-1],
        good + b"\0",
        *map(cbor.dumps, [plain | {3: b"short"}, plain | {1: True}, bad_metric]),
    ]

    assert {device.post(body).status_code for body in bodies} == {400}
    assert device.post(bytes(MAX_MESSAGE_BYTES + 1)).status_code == 413
    for header in ("", "Bearer", "Bearer zz", f"Bearer {'00' * 32}", f"Bearer {field.bench.token}"):
        refusal = field.bench.api.post("/device/v1/check-in", content=good, headers={"Authorization": header})
        assert refusal.status_code == 401
    assert field.show(device) == before


def test_glance_ignores_only_the_nonce_and_the_metrics():
    report = Played(None, "a", {}).report()
    model = ModelReport(model="m")
    measured = replace(model, metrics=(Metric(name="errors", count=2, total=-5),))

    def at(**changes):
        return glance.at(cbor.encode(replace(report, **{"models": (model,)} | changes)))

    assert at(nonce=bytes(16), models=(measured,)) == (bytes(16), at().digest, {"m": {"errors": (2, -5)}})
    others = [
        at(),
        at(device="b"),
        at(profile="p"),
        at(trust_version=2),
        at(models=(replace(model, fault=60),)),
    ]
    assert len({each.digest for each in others}) == len(others)


def test_log_tells_what_a_device_ran_and_when_it_was_unheard(field):
    (device,) = field.on_version_1(1)
    field.start("2")
    field.rounds()
    device.online = False
    field.pass_deadline()
    assert field.listed(state="silent") == [device.id]
    assert "has not checked in since" in field.why(device)

    slot = device.models["gesture"]
    device.models["gesture"] = replace(slot, active=slot.spare, spare=None, fault=Failure.BANK_CORRUPT)
    device.online = True
    device.sync()

    assert [(name, details.get("version")) for name, details in field.log(device=device.id)] == [
        ("device.enrolled", None),
        ("device.running", "1"),
        ("device.confirmed", "2"),
        ("device.silent", None),
        ("device.returned", None),
        ("device.running", "1"),
        ("device.confirmed", "2"),  # ordered again, after its bank was found corrupt
    ]


def test_return_that_crosses_the_sweep_is_logged_with_the_time_that_it_was_unheard(field):
    (device,) = field.on_version_1(1)
    field.rounds()
    field.bench.clock.advance(3600)
    field.bench.app.state.devices.flush()

    device.sync()  # answered from memory, and not yet written
    presence.sweep(field.bench.server)
    field.bench.step()

    (_, silent), (event, returned) = field.log(device=device.id)[-2:]
    assert (event, returned["last_seen"]) == ("device.returned", silent["last_seen"])
    assert field.listed(state="online") == [device.id]


def test_no_deadline_runs_while_the_api_is_down(field):
    (device,) = field.on_version_1(1)
    bench, deadline = field.bench, presence.deadline(field.poll)
    bench.app.state.devices.flush = lambda: None
    bench.clock.advance(10 * deadline)
    coordinator.step(bench.server)
    restarted = device_api.DeviceApi(bench.server)

    for seconds, silent in ((0, []), (deadline + 1, []), (presence.LONGEST_BACK_OFF, [device.id])):
        bench.clock.advance(seconds)
        restarted.flush()
        coordinator.step(bench.server)
        assert field.listed(state="silent") == silent


def test_order_that_was_confirmed_but_does_not_run_is_no_success(field):
    (device,) = field.on_version_1(1)
    number = field.start("2")
    order = device.check_in()
    device.models["gesture"] = replace(
        device.models["gesture"], order=OrderReport(id=order.id, phase=Phase.CONFIRMED)
    )

    assert device.check_in().action is Action.STAGE
    assert field.rollout(number)["counts"]["confirmed"] == 0


def test_refusal_is_remembered_after_the_device_forgets_it(field):
    (device,) = field.on_version_1(1)
    field.call("POST", f"/devices/{device.id}/pin", json={"releases": {"gesture": "2"}})
    slot = device.models["gesture"]
    refusal = OrderReport(
        id=device.check_in().id, phase=Phase.REFUSED, failure=Failure.TOO_LARGE, detail="9 > 8"
    )
    device.models["gesture"] = replace(slot, order=refusal)

    assert device.check_in() is None
    device.models["gesture"] = slot
    assert device.check_in() is None

    assert "failed: too large. 9 > 8" in field.why(device)
    assert (field.listed(state="failed"), field.events(device=device.id)[-1]) == (
        [device.id],
        "device.failed",
    )
    field.call("POST", f"/devices/{device.id}/pin", json={"releases": {"gesture": "2"}})
    assert device.check_in().action is Action.STAGE


@pytest.mark.parametrize(
    ("bench", "lost"), [("postgres", "order"), ("sqlite", "release")], indirect=["bench"]
)
def test_device_from_beyond_a_restored_backup_is_held_until_it_is_released(field, lost):
    moved, unmoved = field.on_version_1(2)
    field.start("1")
    field.rounds()
    running = field.start("2", where={"ring": "beta"})
    with field.bench.server.write("test") as tx:
        assert lifecycle.pause_all(tx, "restored") == [1, running]
    later = {"model": "gesture", "version": "3", "document_id": "33" * 32}
    field.releases[bytes.fromhex(later["document_id"])] = later
    moved.install(later if lost == "release" else field.publish("3"))
    if lost == "order":
        moved.models["gesture"] = replace(
            moved.models["gesture"], order=OrderReport(id=bytes(16), phase=Phase.CONFIRMED)
        )

    field.steer(1, "resume")
    field.rounds(2)

    assert (moved.version(), moved.orders, field.listed(state="held")) == ("3", [], [moved.id])
    assert "device release" in field.why(moved)
    assert field.call("POST", "/fleet/release", json={"devices": None}) == {"devices": 1, "changed": 1}
    field.rounds()
    assert (moved.version(), unmoved.version(), field.listed(state="held")) == ("1", "1", [])


def test_busy_server_takes_news_but_begins_no_more_updates(field, monkeypatch):
    canary, begun, fresh = field.on_version_1(3)
    field.start("2")
    canary.sync()
    begun.carry_out(begun.check_in())
    monkeypatch.setattr(device_api, "BUSY", 0)
    field.bench.clock.advance(presence.deadline(field.poll))

    field.rounds(seconds=1)

    assert (begun.version(), fresh.orders, field.listed(state="silent")) == ("2", [], [])
