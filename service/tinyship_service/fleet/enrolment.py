"""A device joins the fleet, or joins it again.

- With the secret that it has, it stays what it is: a lost reply costs nothing, and no token regroups it.
- With a new secret it needs an id that is free or retired, or a token made for its id.
"""

import hashlib

from sqlalchemy import delete, select

from tinyship_gate.profile import Profile
from tinyship_protocol.documents import FORMAT, Runtime
from tinyship_protocol.messages import DeviceProfile, Enrolment, SlotSizes, Welcome
from tinyship_service.audit.events import Event
from tinyship_service.audit.log import record
from tinyship_service.database import Transaction
from tinyship_service.errors import Conflict, Forbidden, Invalid, Unauthenticated
from tinyship_service.fleet import presence
from tinyship_service.fleet.device import Stored, touch
from tinyship_service.fleet.tables import DeviceRow, EnrolmentTokenRow, LabelRow, Presence
from tinyship_service.keys import trust
from tinyship_service.releases import profiles
from tinyship_service.rollouts import cohorts
from tinyship_service.rollouts import plan as plans

_ANOTHER = "Make one with `tinyship enroll-token create`."


def enrol(tx: Transaction, asked: Enrolment) -> Welcome:
    tx.lock("enrolment")
    secret_sha256 = hashlib.sha256(asked.token).digest()
    token = tx.scalar(select(EnrolmentTokenRow).filter_by(secret_sha256=secret_sha256).with_for_update())
    if token is None or token.revoked_at is not None:
        raise Unauthenticated(f"The enrolment token is wrong or revoked. {_ANOTHER}")
    if token.device not in (None, asked.device):
        raise Forbidden(f"The enrolment token is for another device. {_ANOTHER}")
    device = tx.get(DeviceRow, asked.device, with_for_update=True)
    same = (
        device and device.credential_sha256 == asked.credential_sha256 and device.presence != Presence.RETIRED
    )
    if not (device and same and (device.token_id == token.id or not token.device)):
        _require_valid(token, tx.now)
        _require_free(tx, asked, device, token)
        device = _admit(tx, asked, device, token)
    elif device.profile != token.profile and not plans.load(tx).replaces(device.profile, token.profile):
        raise Conflict(f"{device.id} has profile {device.profile}. To change that, {_own_token(device)}")
    profile = described(profiles.get(tx, device.profile))
    if profile.runtime not in asked.runtimes:
        raise Invalid(
            f"Profile {profile.name} needs the {profile.runtime.name.lower()} runtime, which this device "
            "lacks. Install it, or enrol with a token for another profile."
        )
    return Welcome(
        format=FORMAT, profile=profile, trust=trust.by_fingerprint(tx, token.trust_fingerprint) or b""
    )


def described(profile: Profile) -> DeviceProfile:
    slots = tuple(
        SlotSizes(model=model, bank=slot.bank_size or 0, arena=slot.arena_size or 0)
        for model, slot in profile.models.items()
    )
    return DeviceProfile(name=profile.name, runtime=Runtime[profile.runtime.upper()], slots=slots)


def _require_valid(token: EnrolmentTokenRow, now: float) -> None:
    if token.expires_at is not None and token.expires_at <= now:
        raise Unauthenticated(f"The enrolment token has expired. {_ANOTHER}")
    if token.uses is not None and token.used >= token.uses:
        raise Unauthenticated(f"The enrolment token is used up. {_ANOTHER}")


def _require_free(
    tx: Transaction, asked: Enrolment, device: DeviceRow | None, token: EnrolmentTokenRow
) -> None:
    owner = tx.scalar(select(DeviceRow).filter_by(credential_sha256=asked.credential_sha256))
    if owner and (owner is not device or owner.presence == Presence.RETIRED):
        raise Conflict("That secret was retired, or is another device's. Enrol with a new one.")
    if device and device.presence != Presence.RETIRED and not token.device:
        raise Conflict(
            f"The id {device.id} is taken. If that is this device, after a wipe or with another profile, "
            f"{_own_token(device)}"
        )


def _own_token(device: DeviceRow) -> str:
    return f"enrol it with a token from `tinyship enroll-token create --device {device.id}`."


def _admit(
    tx: Transaction, asked: Enrolment, device: DeviceRow | None, token: EnrolmentTokenRow
) -> DeviceRow:
    again, labels = device is not None, token.labels
    if device is None:
        device = DeviceRow(
            id=asked.device, lot=cohorts.draw(asked.device), encodings=0, revision=0, changes=0
        )
        tx.add(device)
    else:
        stored = Stored(tx, device)
        stored.start_over(token.profile)
        if device.presence != Presence.RETIRED:
            labels = stored.labels | labels
        if device.presence == Presence.SILENT:
            presence.heard(tx, device)
        tx.execute(delete(LabelRow).filter_by(device=device.id))
    token.used += 1
    device.credential_sha256, device.token_id = asked.credential_sha256, token.id
    device.profile = token.profile
    device.presence, device.claims, device.report_digest = Presence.ONLINE, None, None
    device.enrolled_at = device.seen_at = tx.now
    tx.flush()
    tx.add_all(LabelRow(device=device.id, key=key, value=value) for key, value in labels.items())
    record(
        tx,
        Event.DEVICE_ENROLLED,
        device=device.id,
        profile=device.profile,
        labels=labels,
        token=token.id,
        again=again,
    )
    if again:
        touch(tx, [device.id])
    return device
