"""One API process's copy of the plan and of every device, from which idle check-ins are answered.

The copy can only ever say "nothing to do". Every order, and every change, goes through the database.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from tinyship_protocol.cose import Signer
from tinyship_protocol.documents import Trust
from tinyship_service import database
from tinyship_service.fleet.device import BATCH, Device, Slot, labels_of
from tinyship_service.fleet.tables import DeviceRow, Presence, SlotRow
from tinyship_service.keys import keyring, trust
from tinyship_service.keys.roles import Role
from tinyship_service.rollouts import attempts, desire, orders
from tinyship_service.rollouts import plan as plans
from tinyship_service.rollouts.plan import Plan
from tinyship_service.rollouts.tables import AttemptRow, State
from tinyship_service.server import Server

FRESH_SECONDS = 0.25


class Current(NamedTuple):
    revision: int
    plan: Plan
    trust: Trust
    signer: Signer


@dataclass(slots=True)
class Known:
    device: Device
    report_digest: bytes | None
    changes: int
    settled_under: Plan | None = None  # the plan that was found to leave it be, whatever the time


class Roster:
    def __init__(self, server: Server) -> None:
        self.unread: str | None = ""  # the id after which devices are still to be loaded
        self._server = server
        self._lock = threading.Lock()
        self._current: Current | None = None
        self._known: dict[bytes, Known] = {}  # by credential
        self._credentials: dict[str, bytes] = {}  # by id
        self._revision = -1  # up to which changed devices have been read again
        self._full: dict[str, set[int]] = {}  # by profile: the rollouts with no turn free
        self._fresh_until, self._announcements = 0.0, 0

    def fresh(self) -> Current | None:
        """What is current, unless it is time to `refresh`."""
        timely = time.monotonic() < self._fresh_until and self._announcements == self._server.announcements
        return self._current if timely else None

    def refresh(self) -> Current:
        with self._lock, self._server.read() as session:
            started, announcements = time.monotonic(), self._server.announcements
            current = self.current(session)
            if current.revision < self._revision:  # the database was restored
                self._known, self._credentials, self.unread = {}, {}, ""
            elif current.revision > self._revision >= 0:
                changed = session.scalars(
                    select(DeviceRow.id).where(DeviceRow.revision > self._revision)
                ).all()
                self._forget(changed)
                if len(changed) <= BATCH:
                    self._load(session, current.plan, changed)
                else:  # reading them all now would hold up every check-in
                    self.unread = ""
            self._revision = current.revision
            self._full = attempts.full(current.plan, attempts.leases(session, self._server.clock()))
            self._fresh_until, self._announcements = started + FRESH_SECONDS, announcements
            return current

    def current(self, session: Session) -> Current:
        """As of this very session, which must not have changed anything yet."""
        revision, last = database.revision(session), self._current
        if last and last.revision == revision:
            return last
        plan, document = plans.load(session), trust.current(session).document
        signer = (
            last.signer
            if last and last.trust == document
            else keyring.signer(self._server, document, Role.DIRECTOR)
        )
        self._current = Current(revision, last.plan if last and last.plan == plan else plan, document, signer)
        return self._current

    def load_more(self) -> None:
        """Read one batch of devices ahead of their check-ins."""
        self.refresh()
        with self._lock, self._server.read() as session:
            following = select(DeviceRow.id).where(DeviceRow.id > (self.unread or "")).order_by(DeviceRow.id)
            ids = session.scalars(following.limit(BATCH)).all()
            self._load(session, self.current(session).plan, [i for i in ids if i not in self._credentials])
            self.unread = ids[-1] if ids else None

    def get(self, credential_sha256: bytes) -> Known | None:
        return self._known.get(credential_sha256)

    def is_idle(self, known: Known, plan: Plan) -> bool:
        if known.settled_under is plan:
            return True
        device = known.device
        if device.profile not in plan.profiles or (
            device.claims and plan.replaces(device.claims, device.profile)
        ):
            return False
        decision = orders.decide(plan, device, self._server.clock(), attempts.closed_to(device, self._full))
        # Turns and windows open with no change of plan.
        waits = any(each.wait in (orders.Wait.TURN, orders.Wait.WINDOW) for each in decision.standings)
        if decision.idle and not waits and not any(desire.seeks_canary(r, device) for r in plan.unproven):
            known.settled_under = plan
        return decision.idle

    def remember(self, credential_sha256: bytes, known: Known, revision: int) -> None:
        """`revision` is the one that the device was read at. A later one may have retired it since."""
        with self._lock:
            self._forget([known.device.id])
            if revision >= self._revision >= 0:
                self._keep(credential_sha256, known)

    def expire(self) -> None:
        """Make the next check-in refresh first."""
        self._fresh_until = 0

    def forget(self, ids: Iterable[str]) -> None:
        with self._lock:
            self._forget(ids)

    def _forget(self, ids: Iterable[str]) -> None:
        for device_id in ids:
            self._known.pop(self._credentials.pop(device_id, b""), None)

    def _keep(self, credential_sha256: bytes, known: Known) -> None:
        self._known[credential_sha256], self._credentials[known.device.id] = known, credential_sha256

    def _load(self, session: Session, plan: Plan, ids: Sequence[str]) -> None:
        for credential_sha256, known in _read(session, plan, ids) if ids else ():
            self._keep(credential_sha256, known)
            self.is_idle(known, plan)  # so that its first check-in finds the answer ready


def _read(session: Session, plan: Plan, ids: Sequence[str]) -> Iterable[tuple[bytes, Known]]:
    """The device's own row comes first: if the rest is newer, its `changes` shows the copy to be stale."""
    own = DeviceRow.id, DeviceRow.profile, DeviceRow.claims, DeviceRow.held, DeviceRow.lot
    keys = DeviceRow.credential_sha256, DeviceRow.report_digest, DeviceRow.changes, DeviceRow.presence
    rows: Any = session.connection().execute(select(*keys, *own).where(DeviceRow.id.in_(ids))).all()
    labels, slots, steps = labels_of(session, ids), _slots(session, ids), _steps(session, plan, ids)
    for credential_sha256, digest, changes, presence, name, profile, claims, held, lot in rows:
        if presence == Presence.ONLINE:
            device = Device(name, profile, claims, held, lot, labels[name], slots[name], steps[name, profile])
            yield credential_sha256, Known(device, digest, changes)


def _slots(session: Session, ids: Sequence[str]) -> dict[str, dict[str, Slot]]:
    slots: dict[str, dict[str, Slot]] = defaultdict(dict)
    alike: dict[Slot, Slot] = {}  # most devices are in the same state, and share it
    columns = [getattr(SlotRow, name) for name in ("device", "model", *Slot._fields)]
    for device, model, *values in session.connection().execute(
        select(*columns).where(SlotRow.device.in_(ids))
    ):
        slot = Slot._make(values)
        slots[device][model] = alike.setdefault(slot, slot)
    return slots


def _steps(session: Session, plan: Plan, ids: Sequence[str]) -> dict[tuple[str, str], dict[int, str]]:
    """By device and profile, and only in the rollouts that still matter.

    One that was rolled back does if it names labels: a device that has lost them must still go back.
    """
    live = [
        r.id
        for r in plan.rollouts.values()
        if (r.labels if r.state is State.ROLLED_BACK else not plan.successor(r))
    ]
    found = select(AttemptRow.device, AttemptRow.profile, AttemptRow.rollout, AttemptRow.step)
    # Adding 0 keeps the planner from walking all of a rollout's attempts.
    found = found.where(AttemptRow.device.in_(ids), (AttemptRow.rollout + 0).in_(live))
    steps: dict[tuple[str, str], dict[int, str]] = defaultdict(dict)
    for device, profile, rollout, step in session.connection().execute(found):
        steps[device, profile][rollout] = step
    return steps
