"""The next trust document, on its way through the hands of the root keys' holders. No I/O, and no server.

A proposal carries every earlier version, so a holder far from the server can see what changes.
"""

import dataclasses
import json
from base64 import b64decode
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from cryptography.hazmat.primitives.asymmetric import ec

from tinyship_protocol import cbor, cose, verify
from tinyship_protocol.cose import Signer, key_id
from tinyship_protocol.documents import Trust, document_id
from tinyship_protocol.failures import ProtocolError
from tinyship_protocol.log import LogError
from tinyship_protocol.log.checkpoint import to_base64
from tinyship_protocol.log.roots import Chain
from tinyship_service.errors import Conflict, Invalid
from tinyship_service.keys.roles import Role


def require_safe(chain: Chain, trust: Trust) -> None:
    """Refuse what devices could not follow, or what no later version could mend."""
    current = chain.newest
    if trust.fleet != current.fleet:
        raise Conflict("That trust document is for another fleet.")
    if trust.version != current.version + 1:
        raise Conflict(
            f"That is trust version {trust.version}, and devices take only {current.version + 1} next. "
            "Start again with `tinyship keys rotate`."
        )
    if trust.root_threshold > len(trust.root_keys):
        raise Conflict(
            f"{len(trust.root_keys)} root keys can never meet a threshold of {trust.root_threshold}. "
            "Add a root with --new-root, or lower --threshold."
        )
    if trust.epoch - current.epoch not in (0, 1):
        raise Conflict(f"The epoch may only stay at {current.epoch} or rise by one.")
    seen = {key for earlier in chain.versions for role in Role for key in role.keys(earlier.document)}
    for role in Role:
        for key in role.keys(trust):
            if key in seen and (key not in role.keys(current) or role.keys(trust).count(key) > 1):
                raise Conflict(f"Key {key_id(key).hex()} was dropped, or is already in use. Use a new one.")
            seen.add(key)
            if role is not Role.LOG and not _on_curve(key):
                raise Conflict(f"The {role} key {key_id(key).hex()} is no P-256 key, so nothing can sign.")


def _on_curve(key: bytes) -> bool:
    try:
        ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP256R1(), key)
    except ValueError:
        return False
    return True


@dataclass
class Proposal:
    history: list[bytes]
    payload: bytes
    # Releases that were first signed at or after this log entry are revoked instead of signed again.
    distrust_from: int | None = None
    signatures: dict[bytes, bytes] = field(default_factory=dict)  # by key id

    def __post_init__(self) -> None:
        try:
            self.chain, self.trust = Chain(self.history), cbor.decode(Trust, self.payload)
            require_safe(self.chain, self.trust)
        except (LogError, ProtocolError) as error:
            raise Invalid(f"That makes no valid trust document: {error}") from None

    @classmethod
    def read(cls, data: bytes) -> "Proposal":
        try:
            match json.loads(data):
                case {
                    "tinyship_trust_proposal": 1,
                    "history": list(history),
                    "payload": str(payload),
                    "distrust_from": int() | None as distrust_from,
                    "signatures": list(signatures),
                }:
                    proposal = cls(list(map(b64decode, history)), b64decode(payload), distrust_from)
                    proposal.add(list(map(b64decode, signatures)))
                    return proposal
        except (ValueError, TypeError, RecursionError, ProtocolError):
            pass
        raise Invalid("That is not a proposal from `tinyship keys rotate --out`, or it was changed.")

    def written(self) -> bytes:
        content = {
            "tinyship_trust_proposal": 1,
            "history": list(map(to_base64, self.history)),
            "payload": to_base64(self.payload),
            "distrust_from": self.distrust_from,
            "signatures": list(map(to_base64, self.signatures.values())),
        }
        return json.dumps(content, indent=2).encode() + b"\n"

    @property
    def fingerprint(self) -> str:
        return document_id(self.payload).hex()

    @property
    def roots(self) -> tuple[bytes, ...]:
        """The keys whose signatures count: the old roots and the new."""
        return tuple(dict.fromkeys(self.chain.newest.root_keys + self.trust.root_keys))

    def require_roots(self, signers: Sequence[Signer]) -> None:
        for signer in signers:
            if signer.public_key not in self.roots:
                stranger = key_id(signer.public_key).hex()
                raise Conflict(f"Key {stranger} is not a root of this fleet. See `tinyship keys list`.")

    def sign(self, root: Signer) -> None:
        self.add([cose.sign(Trust.CONTENT_TYPE, self.payload, root)])

    def add(self, signatures: Sequence[bytes]) -> None:
        for signed in signatures:
            envelope = cose.parse(Trust.CONTENT_TYPE, signed)
            if envelope.payload != self.payload:
                raise Invalid("Those signatures are for different proposals.")
            self.signatures[key_id(envelope.verify(self.roots))] = signed

    def follows_signature_of(self, root: bytes) -> bool:
        """Whether this key signed an earlier version, which proves to its holder that the history is real."""
        for signed in self.history:
            for item in verify.unpack_trust(signed):
                try:
                    return bool(cose.parse(Trust.CONTENT_TYPE, item).verify([root]))
                except ProtocolError:
                    continue
        return False

    def lacking(self, signers: Sequence[Signer] = ()) -> list[str]:
        """The signatures that it needs beyond those of `signers`, in words."""
        have = {*self.signatures, *(key_id(signer.public_key) for signer in signers)}
        needs = []
        for trust in (self.chain.newest, self.trust):
            absent = [key_id(key).hex() for key in trust.root_keys if key_id(key) not in have]
            if (more := trust.root_threshold - len(trust.root_keys) + len(absent)) > 0:
                needs.append(f"{more} of {', '.join(absent)}")
        return list(dict.fromkeys(needs))

    def signed(self) -> bytes:
        if lacking := self.lacking():
            raise Conflict(
                f"It still needs root signatures: {' and '.join(lacking)}. Use `tinyship keys sign`."
            )
        return verify.pack_trust(list(self.signatures.values()))

    def changes(self) -> Iterator[str]:
        old, new = self.chain.newest, self.trust
        for role in Role:
            for verb, these, those in (("drop", old, new), ("add", new, old)):
                for key in role.keys(these):
                    if key not in role.keys(those):
                        yield f"{verb} {role} key {key_id(key).hex()}"
        if (old.root_threshold, old.root_keys) != (new.root_threshold, new.root_keys):
            yield f"require {new.root_threshold} of {len(new.root_keys)} root keys"
        if new.epoch != old.epoch:
            yield f"raise the epoch to {new.epoch}, which ends rollback from later releases to earlier ones"
        if self.distrust_from is not None:
            yield f"revoke the releases that were signed from log entry {self.distrust_from} on"


def following(
    current: Trust, keys: dict[Role, tuple[bytes, ...]], threshold: int | None, raise_epoch: bool
) -> bytes:
    """The payload of the next version."""
    return cbor.encode(
        dataclasses.replace(
            current,
            version=current.version + 1,
            root_keys=keys.get(Role.ROOT, current.root_keys),
            release_keys=keys.get(Role.RELEASE, current.release_keys),
            director_keys=keys.get(Role.DIRECTOR, current.director_keys),
            log_keys=keys.get(Role.LOG, current.log_keys),
            root_threshold=threshold or current.root_threshold,
            epoch=current.epoch + raise_epoch,
        )
    )
