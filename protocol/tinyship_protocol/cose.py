"""The envelope of every document: a tagged COSE_Sign1 with ES256 (RFC 9052)."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Protocol

from tinyship_protocol import cbor
from tinyship_protocol.failures import Failure, ProtocolError

MAX_DOCUMENT_BYTES = 2048
TAG = b"\xd2"  # CBOR tag 18
ALGORITHM, CONTENT_TYPE, KEY_ID = 1, 3, 4
ES256 = -7


class Signer(Protocol):
    """A private key, wherever it is kept."""

    @property
    def public_key(self) -> bytes:
        """An uncompressed P-256 point (65 bytes), or an Ed25519 key (32 bytes) for the log."""

    def sign(self, message: bytes) -> bytes:
        """64 bytes: r‖s for P-256 with SHA-256, or an Ed25519 signature."""


def key_id(public_key: bytes) -> bytes:
    return hashlib.sha256(public_key).digest()[:8]


@dataclass(frozen=True, slots=True)
class Envelope:
    """A well-formed COSE_Sign1. Nothing in it can be believed until `verify` returns."""

    content_type: str
    key_id: bytes
    payload: bytes
    signature: bytes

    def verify(self, keys: Iterable[bytes]) -> bytes:
        """The one of `keys` that signed this."""
        signer = next((key for key in keys if key_id(key) == self.key_id), None)
        if signer is None:
            raise ProtocolError(Failure.UNKNOWN_KEY, f"key {self.key_id.hex()} may not sign this document")
        from tinyship_protocol import p256  # here, as reading a document does not need OpenSSL loaded

        signed = _to_be_signed(_protected(self.content_type, self.key_id), self.payload)
        if not p256.verifies(signer, self.signature, signed):
            raise ProtocolError(Failure.BAD_SIGNATURE, "the signature does not match the document")
        return signer


def sign(content_type: str, payload: bytes, signer: Signer) -> bytes:
    protected = _protected(content_type, key_id(signer.public_key))
    signed = TAG + cbor.dumps([protected, {}, payload, signer.sign(_to_be_signed(protected, payload))])
    if len(signed) > MAX_DOCUMENT_BYTES:
        raise ProtocolError(Failure.TOO_LARGE, f"a document may take {MAX_DOCUMENT_BYTES} bytes at most")
    return signed


def parse(content_type: str, data: bytes) -> Envelope:
    if len(data) > MAX_DOCUMENT_BYTES or not data.startswith(TAG):
        raise ProtocolError(Failure.MALFORMED, f"not a COSE_Sign1 of at most {MAX_DOCUMENT_BYTES} bytes")
    match cbor.loads(data[1:]):
        case [bytes(protected), dict(unprotected), bytes(payload), bytes(signature)] if not unprotected:
            match cbor.loads(protected):
                case {3: str(kind), 4: bytes(signer)} if (
                    len(signer) == 8 and len(signature) == 64 and protected == _protected(kind, signer)
                ):
                    if kind != content_type:
                        raise ProtocolError(Failure.WRONG_KIND, f"the document is not an {content_type}")
                    return Envelope(kind, signer, payload, signature)
    raise ProtocolError(Failure.MALFORMED, "not an ES256 COSE_Sign1 with a content type and a key id")


@lru_cache(maxsize=32)
def _protected(content_type: str, signer: bytes) -> bytes:
    return cbor.dumps({ALGORITHM: ES256, CONTENT_TYPE: content_type, KEY_ID: signer})


def _to_be_signed(protected: bytes, payload: bytes) -> bytes:
    return cbor.dumps(["Signature1", protected, b"", payload])
