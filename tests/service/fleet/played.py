"""Devices that tests play over HTTP. They speak the protocol and have no flash, so they can misbehave."""

import hashlib
import secrets
from collections import Counter
from dataclasses import replace

from tests.service.bench import V1, V2
from tinyship_protocol import cbor, cose
from tinyship_protocol.documents import FORMAT, Action, Directive, Encoding, Runtime
from tinyship_protocol.failures import Failure
from tinyship_protocol.messages import (
    METRIC_SCALE,
    Bank,
    BankReport,
    BankState,
    CheckIn,
    Enrolment,
    EnrolmentToken,
    Metric,
    ModelReport,
    OrderReport,
    Phase,
)
from tinyship_service.audit import search, sequencer
from tinyship_service.fleet import presence


class Played:
    def __init__(self, http, name, releases, profile="default"):
        """`releases` holds the API's JSON of each, by document id."""
        self.http, self.id, self.releases, self.profile = http, name, releases, profile
        self.secret = secrets.token_bytes(32)
        self.models = {}
        self.online, self.defers, self.cannot_fetch = True, False, False
        self.fails, self.dies_on = set(), set()  # versions
        self.measures = {}  # by version, then metric: its mean
        self.orders, self.downloads = [], 0

    @property
    def headers(self):
        return {"Authorization": f"Bearer {self.secret.hex()}"}

    def enrol(self, token, runtimes=(Runtime.TFLM,)):
        asked = Enrolment(
            format=FORMAT,
            device=self.id,
            token=EnrolmentToken.parse(token).secret,
            credential_sha256=hashlib.sha256(self.secret).digest(),
            runtimes=runtimes,
        )
        return self.http.post("/device/v1/enroll", content=cbor.encode(asked))

    def version(self, model="gesture"):
        active = self.models[model].active if model in self.models else None
        return active and self.releases[active.release_id]["version"]

    def install(self, release):
        active = BankReport(
            bank=Bank.A, state=BankState.CONFIRMED, release_id=bytes.fromhex(release["document_id"])
        )
        self.models[release["model"]] = ModelReport(model=release["model"], active=active)

    def report(self):
        def measured(model):
            means = self.measures.get(self.version(model), {})
            return tuple(
                Metric(name=n, count=200, total=round(200 * v * METRIC_SCALE)) for n, v in means.items()
            )

        return CheckIn(
            format=FORMAT,
            device=self.id,
            nonce=secrets.token_bytes(16),
            profile=self.profile,
            trust_version=1,
            encodings=tuple(Encoding),
            models=tuple(replace(slot, metrics=measured(model)) for model, slot in self.models.items()),
        )

    def post(self, body=None):
        content = cbor.encode(self.report()) if body is None else body
        return self.http.post("/device/v1/check-in", content=content, headers=self.headers)

    def check_in(self):
        """The order, which it does not carry out."""
        response = self.post()
        assert response.status_code == 200, response.text
        order = cbor.decode(Directive, cose.parse(Directive.CONTENT_TYPE, response.content).payload).order
        self.orders += [order] if order else []
        return order

    def get(self, path, **headers):
        return self.http.get(f"/device/v1/{path}", headers=self.headers | headers, follow_redirects=False)

    def sync(self):
        """As the agent does: until there is no order, or one changes nothing."""
        while self.online and (order := self.check_in()):
            before = dict(self.models)
            self.carry_out(order)
            if self.models == before:
                return

    def carry_out(self, order):
        versions = {self.releases[item.release_id]["version"] for item in order.items}
        if order.action is Action.ACTIVATE and versions & self.dies_on:
            self.online = False
        for item in order.items:
            slot = self.models.get(item.model, ModelReport(model=item.model))
            if order.action is Action.DISCARD:
                self.models[item.model] = replace(slot, spare=replace(slot.spare, state=BankState.DISCARDED))
            else:
                step = self._stage if order.action is Action.STAGE else self._activate
                slot, phase, failure = step(slot, item.release_id, bool(versions & self.fails))
                self.models[item.model] = replace(
                    slot, order=OrderReport(id=order.id, phase=phase, failure=failure)
                )

    def _stage(self, slot, release_id, _):
        if slot.active and slot.active.release_id == release_id:
            return slot, Phase.STAGED, 0
        if not (slot.spare and slot.spare.release_id == release_id):
            if self.cannot_fetch:
                return slot, Phase.DOWNLOADING, Failure.FETCH_FAILED
            self.downloads += 1
        bank = Bank.B if slot.active and slot.active.bank is Bank.A else Bank.A
        return (
            replace(slot, spare=BankReport(bank=bank, state=BankState.STAGED, release_id=release_id)),
            Phase.STAGED,
            0,
        )

    def _activate(self, slot, release_id, fails):
        if self.defers:
            return slot, Phase.DEFERRED, 0
        if slot.active and slot.active.release_id == release_id:
            return slot, Phase.REVERTED if fails else Phase.CONFIRMED, 0
        if fails:
            failed = replace(slot, spare=replace(slot.spare, state=BankState.FAILED))
            return failed, Phase.REVERTED, Failure.HEALTH_CHECK_FAILED
        floor = max(slot.floor_security_version, self.releases[release_id]["security_version"])
        active = replace(slot.spare, state=BankState.CONFIRMED)
        return (
            replace(slot, active=active, spare=slot.active, floor_security_version=floor),
            Phase.CONFIRMED,
            0,
        )


class Field:
    """A bench with played devices, and the operator's calls in few words."""

    def __init__(self, bench):
        self.bench, self.call = bench, bench.call
        self.releases, self.devices = {}, []
        self.poll = bench.server.settings.poll_seconds

    def publish(self, version, model="gesture", **options):
        release = self.bench.publish(V1 if version == "1" else V2, model, version, **options)
        assert release["status"] == "signed", release["findings"]
        self.releases[bytes.fromhex(release["document_id"])] = release
        return release

    def add_profile(self, toml):
        self.call("POST", "/profiles", content=toml.encode())

    def token(self, **terms):
        return self.call("POST", "/enrolment-tokens", json=terms)["token"]

    def stranger(self, name, profile="default"):
        return Played(self.bench.api, name, self.releases, profile)

    def enrol(self, count=1, runs=None, profile="default", **labels):
        """`runs` is their factory release."""
        token = self.token(profile=profile, labels=labels)
        new = [self.stranger(f"dev-{len(self.devices) + n:03}", profile) for n in range(count)]
        for device in new:
            assert device.enrol(token).status_code == 200
            if runs:
                device.install(runs)
            device.sync()
        self.devices += new
        return new

    def on_version_1(self, count, **labels):
        """Devices that left the factory with version 1. Version 2 is signed too."""
        devices = self.enrol(count, self.publish("1"), **labels)
        self.publish("2")
        return devices

    def try_start(self, version, path="/rollouts", **terms):
        releases = version if isinstance(version, dict) else {"gesture": version}
        return self.bench.api.post(f"/api/v1{path}", json={"releases": releases, "soak": 0} | terms)

    def start(self, version, stages=(100,), **terms):
        response = self.try_start(version, stages=list(stages), **terms)
        assert response.is_success, response.text
        return response.json()["id"]

    def rollout(self, number):
        return self.call("GET", f"/rollouts/{number}")

    def steer(self, number, action):
        return self.call("POST", f"/rollouts/{number}/{action}")

    def show(self, device):
        return self.call("GET", f"/devices/{device.id}")

    def why(self, device, model="gesture"):
        shown = self.show(device)
        return " ".join([*shown["why"], *shown["models"].get(model, {"why": []})["why"]])

    def listed(self, **filters):
        return [device["id"] for device in self.call("GET", "/devices", params=filters)["items"]]

    def rounds(self, count=1, seconds=0):
        for _ in range(count):
            self.bench.clock.advance(seconds)
            for device in self.devices:
                device.sync()
            self.bench.step()

    def pass_deadline(self):
        self.rounds(seconds=presence.deadline(self.poll) + 1)

    def versions(self, model="gesture"):
        return Counter(device.version(model) for device in self.devices)

    def log(self, **filters):
        """Each entry's event and details, oldest first."""
        sequencer.step(self.bench.server)
        query = search.EntryQuery(limit=1000, **{name: str(value) for name, value in filters.items()})
        with self.bench.server.read() as session:
            entries = search.listing(session, query).items
        return [(entry.event, entry.details) for entry in sorted(entries, key=lambda entry: entry.index)]

    def events(self, **filters):
        return [event for event, _ in self.log(**filters)]
