"""An OpenSSF Model Signing signature over one file: an in-toto statement in a Sigstore bundle."""

import json
from base64 import b64decode
from collections.abc import Iterable
from contextlib import suppress
from hashlib import sha256

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.utils import encode_dss_signature

from tinyship_protocol.bundle import MODEL
from tinyship_protocol.cose import Signer
from tinyship_protocol.log import LogError
from tinyship_protocol.log.checkpoint import to_base64
from tinyship_protocol.log.roots import public_pem
from tinyship_protocol.p256 import ECDSA

PAYLOAD_TYPE = "application/vnd.in-toto+json"


def sign(model_sha256: bytes, signer: Signer) -> bytes:
    statement = _statement(model_sha256)
    raw = signer.sign(_to_be_signed(statement))
    signature = encode_dss_signature(int.from_bytes(raw[:32]), int.from_bytes(raw[32:]))
    bundle = {
        "mediaType": "application/vnd.dev.sigstore.bundle.v0.3+json",
        "verificationMaterial": {
            "publicKey": {"hint": sha256(public_pem(signer.public_key)).hexdigest()},
            "tlogEntries": [],
        },
        "dsseEnvelope": {
            "payload": to_base64(statement),
            "payloadType": PAYLOAD_TYPE,
            "signatures": [{"sig": to_base64(signature), "keyid": ""}],
        },
    }
    return json.dumps(bundle).encode()


def verify(signature: bytes, model_sha256: bytes, keys: Iterable[bytes]) -> None:
    statement = _statement(model_sha256)
    for key in keys:
        with suppress(InvalidSignature, ValueError, LookupError, TypeError, RecursionError):
            envelope = json.loads(signature)["dsseEnvelope"]
            point = ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP256R1(), key)
            point.verify(b64decode(envelope["signatures"][0]["sig"]), _to_be_signed(statement), ECDSA)
            if b64decode(envelope["payload"]) == statement:
                return
    raise LogError("The OpenSSF model signature is not a release key's signature of this model.")


def _statement(model_sha256: bytes) -> bytes:
    statement = {
        "_type": "https://in-toto.io/Statement/v1",
        "subject": [{"name": MODEL, "digest": {"sha256": sha256(model_sha256).hexdigest()}}],
        "predicateType": "https://model_signing/signature/v1.0",
        "predicate": {
            "serialization": {"method": "files", "hash_type": "sha256", "allow_symlinks": False},
            "resources": [{"name": ".", "algorithm": "sha256", "digest": model_sha256.hex()}],
        },
    }
    return json.dumps(statement).encode()


def _to_be_signed(statement: bytes) -> bytes:
    """DSSE's encoding. No COSE structure begins like it, so the release key can safely sign both."""
    return b"DSSEv1 %d %b %d %b" % (len(PAYLOAD_TYPE), PAYLOAD_TYPE.encode(), len(statement), statement)
