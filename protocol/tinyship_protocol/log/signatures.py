"""What a signed release must have behind it: a trusted key, and a passing report for the same bytes."""

import json
from base64 import b64decode
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from tinyship_protocol import bundle, cose, verify
from tinyship_protocol.documents import Release, Trust
from tinyship_protocol.failures import ProtocolError
from tinyship_protocol.log import LogError, checkpoint, entries, model_signature
from tinyship_protocol.log.entries import Event
from tinyship_protocol.log.roots import Chain, Roots, public_pem
from tinyship_protocol.verify import Opened

RELEASE_KEY = "release-key.pub"  # the bundle's member that OpenSSF tools verify with


@dataclass(frozen=True, slots=True)
class SignedRelease:
    index: int  # of the entry that records its first signature
    model: str
    version: str
    profile: str
    sha256: str
    was_run: bool
    approved_by: str | None = None

    @classmethod
    def of(cls, index: int, release: Release, approved_by: str | None = None) -> "SignedRelease":
        names = release.model, release.version, release.profile
        return cls(index, *names, release.sha256.hex(), release.self_test is not None, approved_by)


def document_in(details: Mapping[str, Any]) -> bytes:
    try:
        return b64decode(details["document"], validate=True)
    except (KeyError, TypeError, ValueError):
        raise LogError("It carries no signed document.") from None


def describe(signed: bytes) -> dict[str, str]:
    """The details that the entry of a signature repeats from its document."""
    release = verify.read_release(signed).document
    return {
        "model": release.model,
        "version": release.version,
        "profile": release.profile,
        "sha256": release.sha256.hex(),
        "key": cose.parse(Release.CONTENT_TYPE, signed).key_id.hex(),
    }


def describe_trust(trust: Trust) -> dict[str, Any]:
    roles = {
        "root": trust.root_keys,
        "release": trust.release_keys,
        "director": trust.director_keys,
        "log": trust.log_keys,
    }
    return {
        "trust_version": trust.version,
        "epoch": trust.epoch,
        "root_threshold": trust.root_threshold,
        "keys": {role: [cose.key_id(key).hex() for key in keys] for role, keys in roles.items()},
    }


def open_release(trust: Trust, signed: bytes) -> Opened[Release]:
    try:
        return verify.release(trust, signed)
    except ProtocolError as error:
        raise LogError(f"The release is not valid under trust version {trust.version}: {error}.") from None


def passed_for(report: bytes) -> tuple[str, str] | None:
    """The hash of the bytes and the profile that a gate report passes, if it passes any."""
    try:
        read = json.loads(report)
        passed = all(finding["severity"] != "error" for finding in read["findings"])
        return (str(read["sha256"]), str(read["profile"])) if passed else None
    except (ValueError, KeyError, TypeError, RecursionError):
        return None


def require_report(release: Release, passed: tuple[str, str] | None) -> None:
    """`passed` is from the report whose hash the release names."""
    if passed != (release.sha256.hex(), release.profile):
        raise LogError(
            f"{release.model}@{release.version} was signed with no passing report for the same bytes "
            "and profile."
        )


def logged(proof: str, trust: Trust, release: Opened[Release]) -> int:
    """The index at which a proof shows this release to have been signed, perhaps under an earlier key."""
    index, data = checkpoint.verify_proof(proof, trust)
    entry = entries.decode(data)
    with suppress(ProtocolError):
        signing = entry["event"] == Event.RELEASE_SIGNED
        if signing and verify.read_release(document_in(entry["details"])).id == release.id:
            return index
    raise LogError(f"Entry {index} is not the signing of this release.")


def verify_bundle(data: bytes, roots: Roots) -> SignedRelease:
    try:
        members = bundle.unpack(data)
    except ProtocolError as error:
        raise LogError(f"It is {error}.") from None
    if lacking := {bundle.REPORT, bundle.PROOF, bundle.MODEL_SIGNATURE, RELEASE_KEY} - members.keys():
        raise LogError(f"The bundle lacks {', '.join(sorted(lacking))}.")
    # 1. The trust chain hangs from the root file.
    chain = Chain()
    while signed := members.get(bundle.trust_member(len(chain.versions) + 1)):
        chain.extend(signed)
    chain.require(roots)
    # 2. A release key of the newest version signed these bytes, in both formats.
    opened = open_release(chain.newest, members[bundle.RELEASE])
    release = opened.document
    if sha256(members[bundle.MODEL]).digest() != release.sha256:
        raise LogError(f"{bundle.MODEL} is not the model that was signed.")
    model_signature.verify(members[bundle.MODEL_SIGNATURE], release.sha256, chain.newest.release_keys)
    if members[RELEASE_KEY] not in map(public_pem, chain.newest.release_keys):
        raise LogError(f"{RELEASE_KEY} is not the key that the trust document names.")
    # 3. They passed the gate.
    if sha256(members[bundle.REPORT]).digest() != release.report_sha256:
        raise LogError(f"{bundle.REPORT} is not the report that the release names.")
    require_report(release, passed_for(members[bundle.REPORT]))
    # 4. The signing is in the log.
    index = logged(members[bundle.PROOF].decode(errors="replace"), chain.newest, opened)
    return SignedRelease.of(index, release)
