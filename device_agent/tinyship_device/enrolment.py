"""Joining a fleet. The token names the trust document, so nothing that the server sends is taken on faith."""

import hashlib
import re
import secrets
from collections.abc import Sequence
from dataclasses import replace

from tinyship_device.errors import DeviceError, NetworkError
from tinyship_device.link import Link
from tinyship_device.storage import Storage
from tinyship_device.transport import Transport
from tinyship_protocol import names, verify
from tinyship_protocol.documents import FORMAT, Runtime, Trust
from tinyship_protocol.failures import Failure, ProtocolError
from tinyship_protocol.messages import DeviceProfile, Enrolment, EnrolmentToken, Welcome
from tinyship_protocol.verify import Opened

REFUSED = (401, 403, 409)
START_AFRESH = "or add --wipe to forget its models"


def enroll(
    storage: Storage,
    transport: Transport,
    token: str,
    device: str,
    runtimes: Sequence[Runtime],
    wipe: bool = False,
) -> DeviceProfile:
    """Safe to repeat. Until the server has said yes, the device stays what it was."""
    if not re.fullmatch(names.DEVICE_ID, device):
        raise DeviceError(f"{device!r} cannot be a device id: use up to 64 letters, digits and . _ : -")
    try:
        parsed = EnrolmentToken.parse(token)
    except ProtocolError as error:
        raise DeviceError(str(error)) from None
    storage.settle()

    def offer(held: bytes | None) -> tuple[bytes, Welcome]:
        secret = held or _new_secret(storage)
        digest = hashlib.sha256(secret).digest()
        enrolment = Enrolment(
            format=FORMAT, device=device, token=parsed.secret, credential_sha256=digest, runtimes=(*runtimes,)
        )
        return secret, Link(transport).enroll(enrolment)

    # To its own fleet a device that enrols again must not look like a stranger who takes the id over.
    # Another fleet must not be left with the old credential, and neither must one that has retired it.
    identity, held = storage.identity, storage.opened_trust
    known = identity.secret if identity.device == device else None
    own_fleet = parsed.fingerprint in (identity.first_trust_id, held and held.id)
    try:
        secret, welcome = offer(known if own_fleet else None)
    except NetworkError as error:
        if not known or error.status not in REFUSED:
            raise
        secret, welcome = offer(None if own_fleet else known)
    first = verify.first_trust(welcome.trust, parsed.fingerprint)

    profile = welcome.profile
    if profile.runtime not in runtimes:
        raise DeviceError(
            f"profile {profile.name} needs {profile.runtime.name}, which this device lacks: install it, "
            "use a token for another profile, or name an external program's runtime with --runtime"
        )
    if wipe:
        storage.wipe()
    elif profile.name != identity.profile and storage.in_service():
        raise DeviceError(
            f"this device runs profile {identity.profile}, and the token is for {profile.name}: "
            f"use a token for its own profile, {START_AFRESH}"
        )
    storage.save_trust(_reconcile(held, first, Link(transport, secret)) if held and not wipe else first)
    storage.save_identity(
        replace(
            storage.identity,
            device=device,
            secret=secret,
            offered_secret=None,
            first_trust_id=first.id,
            first_trust_version=first.document.version,
            profile=profile.name,
            limits=profile.slots,
        )
    )
    return profile


def _new_secret(storage: Storage) -> bytes:
    """On flash before the server hears of it, so that an enrolment whose reply is lost can be repeated."""
    secret = storage.identity.offered_secret or secrets.token_bytes(32)
    storage.save_identity(replace(storage.identity, offered_secret=secret))
    return secret


def _reconcile(held: Opened[Trust], named: Opened[Trust], link: Link) -> Opened[Trust]:
    """The newer of the two, once it is shown to descend from the older: the stored models rest on `held`."""
    older, newer = sorted((held, named), key=lambda trust: trust.document.version)
    if older.document.fleet == newer.document.fleet:
        last = newer.document.version
        if verify.follow(older, lambda n: link.trust(n) if n <= last else None).id == newer.id:
            return newer
    raise ProtocolError(
        Failure.WRONG_FLEET,
        f"this device trusts another fleet's keys: use that fleet's token, {START_AFRESH}",
    )
