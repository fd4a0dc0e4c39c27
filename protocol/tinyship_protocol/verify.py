"""Trust logic: from signed bytes to documents that can be believed.

- A trust document is believed only through a known fingerprint, a known root, or its predecessor.
- Version N+1 needs the threshold of both the old and the new roots.
- A release or directive counts only under a key that the current trust gives that role.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, TypeVar

from tinyship_protocol import cbor, cose
from tinyship_protocol.documents import MAX_ROOTS, Directive, Release, Trust, document_id
from tinyship_protocol.failures import Failure, ProtocolError

D = TypeVar("D", Trust, Release, Directive)

MAX_SIGNATURES = 2 * MAX_ROOTS
MAX_TRUST_BYTES = 1 + MAX_SIGNATURES * cose.MAX_DOCUMENT_BYTES


@dataclass(frozen=True, slots=True)
class Opened(Generic[D]):
    """A document with the exact payload that was signed, which may hold keys this version ignores."""

    document: D
    payload: bytes

    @property
    def id(self) -> bytes:
        return document_id(self.payload)


def pack_trust(signatures: Sequence[bytes]) -> bytes:
    """Trust travels as a CBOR array of COSE_Sign1 over one payload, one for each signing root."""
    return bytes([0x80 + len(signatures)]) + b"".join(signatures)


def unpack_trust(data: bytes) -> list[bytes]:
    count = data[0] - 0x80 if data else 0
    if not 1 <= count <= MAX_SIGNATURES or (len(data) - 1) % count:
        raise ProtocolError(Failure.MALFORMED, f"trust must be an array of 1 to {MAX_SIGNATURES} signatures")
    # One payload under headers and signatures of fixed size: every item is as long as the others.
    size = (len(data) - 1) // count
    return [data[1 + size * index : 1 + size * (index + 1)] for index in range(count)]


def read_trust(data: bytes) -> Opened[Trust]:
    """A trust document that its own roots signed. That alone is no reason to believe it."""
    envelopes = _envelopes(data)
    trust = cbor.decode(Trust, envelopes[0].payload)
    keys = trust.root_keys + trust.release_keys + trust.director_keys + trust.log_keys
    if len(set(keys)) != len(keys):
        raise ProtocolError(Failure.MALFORMED, "a key may stand only once in a trust document")
    _require_threshold(envelopes, trust)
    return Opened(trust, envelopes[0].payload)


def first_trust(data: bytes, fingerprint: bytes) -> Opened[Trust]:
    opened = read_trust(data)
    if opened.id != fingerprint:
        raise ProtocolError(Failure.BROKEN_TRUST_CHAIN, "the trust document is not the one the token names")
    return opened


def next_trust(current: Trust, data: bytes) -> Opened[Trust]:
    opened = read_trust(data)
    trust = opened.document
    _require_fleet(trust.fleet, current)
    if trust.version != current.version + 1:
        raise ProtocolError(
            Failure.BROKEN_TRUST_CHAIN, f"trust version {trust.version} cannot follow {current.version}"
        )
    if trust.epoch < current.epoch:
        raise ProtocolError(Failure.BROKEN_TRUST_CHAIN, "the floor epoch may not fall")
    _require_threshold(_envelopes(data), current)
    return opened


def follow(trust: Opened[Trust], fetch: Callable[[int], bytes | None]) -> Opened[Trust]:
    """The end of the chain that goes on from `trust`. `fetch` gives a version, or None past the newest."""
    while data := fetch(trust.document.version + 1):
        trust = next_trust(trust.document, data)
    return trust


def read_release(data: bytes) -> Opened[Release]:
    """A release whose signature is not checked: one verified earlier, perhaps under a key since dropped."""
    payload = cose.parse(Release.CONTENT_TYPE, data).payload
    return Opened(cbor.decode(Release, payload), payload)


def release(trust: Trust, data: bytes) -> Opened[Release]:
    cose.parse(Release.CONTENT_TYPE, data).verify(trust.release_keys)
    opened = read_release(data)
    _require_fleet(opened.document.fleet, trust)
    if opened.document.epoch > trust.epoch:
        raise ProtocolError(Failure.UNGRANTED_EPOCH, "the release claims an epoch the roots have not granted")
    return opened


def directive(trust: Trust, data: bytes, device: str, nonce: bytes) -> Directive:
    envelope = cose.parse(Directive.CONTENT_TYPE, data)
    envelope.verify(trust.director_keys)
    document = cbor.decode(Directive, envelope.payload)
    _require_fleet(document.fleet, trust)
    if document.device != device:
        raise ProtocolError(Failure.WRONG_DEVICE, f"the directive is for device {document.device}")
    if document.nonce != nonce:
        raise ProtocolError(Failure.STALE_NONCE, "the directive does not answer this check-in")
    return document


def _envelopes(data: bytes) -> list[cose.Envelope]:
    envelopes = [cose.parse(Trust.CONTENT_TYPE, signed) for signed in unpack_trust(data)]
    if len({envelope.payload for envelope in envelopes}) != 1:
        raise ProtocolError(Failure.MALFORMED, "the roots signed different trust documents")
    return envelopes


def _require_threshold(envelopes: list[cose.Envelope], trust: Trust) -> None:
    signers = set()
    for envelope in envelopes:
        with suppress(ProtocolError):  # it may be for the other version's roots
            signers.add(envelope.verify(trust.root_keys))
    if len(signers) < trust.root_threshold:
        raise ProtocolError(
            Failure.BROKEN_TRUST_CHAIN,
            f"signed by {len(signers)} of the roots of trust version {trust.version}, "
            f"which needs {trust.root_threshold}",
        )


def _require_fleet(fleet: bytes, trust: Trust) -> None:
    if fleet != trust.fleet:
        raise ProtocolError(Failure.WRONG_FLEET, "the document belongs to another fleet")
