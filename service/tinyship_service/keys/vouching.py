"""A new release key reaches the root's holder through the database. The log key vouches for it on the way.

Otherwise, whoever can write the database could put in a key of their own, and have the root sign that.
"""

from contextlib import suppress

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from tinyship_protocol.cose import Signer
from tinyship_protocol.documents import Trust
from tinyship_service.errors import Conflict

_PURPOSE = b"tinyship new release key\0"  # no checkpoint holds a NUL


def vouch(log_key: Signer, release_key: bytes) -> bytes:
    return log_key.sign(_PURPOSE + release_key)


def require(trust: Trust, release_key: bytes, voucher: bytes) -> None:
    for log_key in trust.log_keys:
        with suppress(InvalidSignature):
            return Ed25519PublicKey.from_public_bytes(log_key).verify(voucher, _PURPOSE + release_key)
    raise Conflict(
        "The new release key is not from the coordinator, so nothing was signed. "
        "Someone else may be writing to the database."
    )
