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

    def offer(secret: bytes) -> tuple[bytes, Welcome]:
        digest = hashlib.sha256(secret).digest()
        enrolment = Enrolment(
            format=FORMAT, device=device, token=parsed.secret, credential_sha256=digest, runtimes=(*runtimes,)
        )
        return secret, Link(transport).enroll(enrolment)

    identity = storage.identity
    try:
        # A script that enrols at every start must not look like a stranger who takes the id over.
        known = identity.secret if identity.device == device and not identity.offered_secret else None
        secret, welcome = offer(known or _new_secret(storage))
        first = verify.first_trust(welcome.trust, parsed.fingerprint)
        if known and wipe and storage.trust and storage.trust.fleet != first.document.fleet:
            raise NetworkError("another fleet must not learn the old one's credential", 409)
    except NetworkError as error:
        if not known or error.status != 409:
            raise
        secret, welcome = offer(_new_secret(storage))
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
    held = None if wipe else storage.opened_trust
    storage.save_trust(_reconcile(held, first, Link(transport, secret)) if held else first)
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
