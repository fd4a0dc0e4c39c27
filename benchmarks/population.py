"""A fleet of any size, written straight into a server's database as its check-ins would have left it."""

import hashlib
import random
from itertools import islice

from sqlalchemy import delete, insert, select, update

from tinyship_protocol import cbor
from tinyship_protocol.documents import FORMAT, Encoding
from tinyship_protocol.messages import (
    ERRORS,
    LATENCY,
    METRIC_SCALE,
    Bank,
    BankReport,
    BankState,
    CheckIn,
    Metric,
    ModelReport,
    OrderReport,
    Phase,
)
from tinyship_service.fleet import enrolment_tokens, glance
from tinyship_service.fleet.device import BATCH, EMPTY, touch
from tinyship_service.fleet.tables import DeviceRow, LabelRow, OrderRow, Presence, SlotRow
from tinyship_service.releases.tables import ReleaseRow
from tinyship_service.rollouts import cohorts
from tinyship_service.rollouts import plan as plans
from tinyship_service.rollouts.plan import Release
from tinyship_service.rollouts.tables import AttemptRow, CoverageRow, RolloutRow, Step
from tinyship_service.server import Server

SITES = ("berlin", "osaka", "lagos", "denver", "lima")
ENCODINGS = tuple(Encoding)
METRICS = {ERRORS: (5000, 0), LATENCY: (5000, 5000 * 12 * METRIC_SCALE)}


def name(number: int) -> str:
    return f"device-{number:07}"


def secret(device: str) -> bytes:
    return hashlib.sha256(device.encode()).digest()


def check_in(device: str, release: Release | ReleaseRow) -> bytes:
    """The idle check-in of a device that runs this release."""
    model = ModelReport(
        model=release.model,
        active=BankReport(bank=Bank.A, state=BankState.CONFIRMED, release_id=release.document_id),
        order=OrderReport(id=secret(device)[:16], phase=Phase.CONFIRMED),
        metrics=tuple(Metric(name=metric, count=n, total=total) for metric, (n, total) in METRICS.items()),
    )
    report = CheckIn(
        format=FORMAT,
        device=device,
        nonce=random.randbytes(16),
        profile=release.profile,
        trust_version=1,
        encodings=ENCODINGS,
        models=(model,),
    )
    return cbor.encode(report)


def fill(server: Server, count: int, release_id: int) -> None:
    """Add devices that run a signed release. Each has a `site` label, and one in a thousand `ring=lab`."""
    with server.write("benchmark") as tx:
        release = plans.load(tx).releases[release_id]
        token = enrolment_tokens.create(tx, enrolment_tokens.NewEnrolmentToken(profile=release.profile))
        common = {"token_id": token.id, "enrolled_at": tx.now, "seen_at": tx.now, "profile": release.profile}
        common |= {"presence": Presence.ONLINE, "trust_version": 1, "revision": 0, "changes": 0}
        common["encodings"] = sum(1 << encoding for encoding in ENCODINGS)
        for start in range(0, count, BATCH):
            names = {n: name(n) for n in range(start, min(start + BATCH, count))}
            rows = {
                DeviceRow: [common | _identity(device, release) for device in names.values()],
                SlotRow: [_slot(device, release) for device in names.values()],
                OrderRow: [{"device": device, "id": secret(device)[:16]} for device in names.values()],
                LabelRow: [
                    {"device": d, "key": "site", "value": SITES[n % len(SITES)]} for n, d in names.items()
                ]
                + [{"device": d, "key": "ring", "value": "lab"} for n, d in names.items() if n % 1000 == 999],
            }
            for table, values in rows.items():
                tx.connection().execute(insert(table), values)


def move(server: Server, rollout_id: int, share: float, failing: float = 0) -> set[str]:
    """Take a rollout through this share of the fleet, in the order of its stages. Returns who has moved."""
    with server.write("benchmark") as tx:
        plan = plans.load(tx)
        rollout = plan.rollouts[rollout_id]
        (release,) = plan.releases_of(rollout, rollout.profiles)
        lots = dict(tx.execute(select(DeviceRow.id, DeviceRow.lot)).all())
        reached = [
            d for d, lot in lots.items() if lot * rollout.cohorts.lot % cohorts.PRIME < share * cohorts.PRIME
        ]
        failed = set(random.Random(0).sample(reached, round(failing * len(reached))))
        stages = {device: rollout.cohorts.stage(lots[device]) for device in reached}
        common = {"rollout": rollout_id, "profile": release.profile, "ended_at": tx.now}
        outcomes = {
            False: {"step": Step.CONFIRMED, "reason": None, "before": {release.model: METRICS}},
            True: {"step": Step.FAILED, "reason": "health check failed", "before": None},
        }
        attempts = [common | outcomes[d in failed] | {"device": d, "stage": stages[d]} for d in reached]
        tx.connection().execute(insert(AttemptRow), attempts)
        moved = iter(device for device in reached if device not in failed)
        while batch := list(islice(moved, BATCH)):
            tx.execute(delete(SlotRow).where(SlotRow.device.in_(batch), SlotRow.model == release.model))
            tx.connection().execute(insert(SlotRow), [_slot(device, release) for device in batch])
            tx.execute(update(DeviceRow), [_identity(device, release) for device in batch])
        tx.execute(update(CoverageRow).filter_by(rollout=rollout_id).values(proven=True))
        tx.execute(update(RolloutRow).filter_by(id=rollout_id).values(stage=max(stages.values()), due_at=0))
        touch(tx, reached)
    return set(reached) - failed


def _identity(device: str, release: Release) -> dict[str, object]:
    return {
        "id": device,
        "lot": cohorts.draw(device),
        "credential_sha256": hashlib.sha256(secret(device)).digest(),
        "report_digest": glance.at(check_in(device, release)).digest,
    }


def _slot(device: str, release: Release) -> dict[str, object]:
    state = EMPTY._replace(running=release.id, active_state=BankState.CONFIRMED)._asdict()
    return state | {
        "device": device,
        "model": release.model,
        "lot": cohorts.draw(device),
        "running_document": release.document_id,
        "active_bank": Bank.A,
        "metrics": METRICS,
    }
