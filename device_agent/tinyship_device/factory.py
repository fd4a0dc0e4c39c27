"""Putting an exported release into an empty slot, with no server: at the factory, or with new firmware."""

import hashlib
import io
from dataclasses import replace

from tinyship_device import boot
from tinyship_device.errors import DeviceError
from tinyship_device.staging import Stager, Verified
from tinyship_device.storage import Storage
from tinyship_protocol import bundle, verify
from tinyship_protocol.documents import Release
from tinyship_protocol.failures import Failure, ProtocolError


def install(storage: Storage, packed: bytes, profile: str | None = None) -> Release:
    """Leaves the release on trial for the next boot. Nothing is written unless all of the bundle verifies.

    A blank device takes its trust from its first bundle, and enrolment later proves that trust or refuses.
    """
    members = bundle.unpack(packed)
    trust = verify.follow(
        storage.opened_trust or verify.read_trust(members[bundle.trust_member(1)]),
        lambda version: members.get(bundle.trust_member(version)),
    )
    opened = verify.release(trust.document, members[bundle.RELEASE])
    release, model = opened.document, members[bundle.MODEL]
    if hashlib.sha256(model).digest() != release.sha256:
        raise ProtocolError(Failure.HASH_MISMATCH, "the bundle's model is not the one that was signed")
    profile = profile or storage.identity.profile or release.profile
    storage.admit(release, profile)

    storage.settle()
    storage.declare(profile)
    storage.save_trust(trust)
    storage.commit(boot.repair(storage.recovered(), storage.check))
    slot = storage.record.slot(release.model)
    fault = storage.check(slot, slot.active) if slot.active else Failure.NONE
    if slot.active and not fault:
        if slot.active.release_id == opened.id:
            return release
        raise DeviceError(f"this device already holds {release.model}: change its version with a rollout")

    storage.reserve(release)
    Stager(storage, Verified(opened.id, release, members[bundle.RELEASE]), None).copy(io.BytesIO(model))
    record = storage.record.updated([replace(storage.record.slot(release.model), order=None)])
    storage.commit(boot.begin_trial(record, {release.model: fault}))
    return release
