"""The coordinator's new keys travel through the database, so its present log key vouches for them.

Otherwise, whoever can write the database could put in a key of their own, and have the root sign that.
"""

from contextlib import suppress

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from tinyship_protocol.cose import Signer
from tinyship_protocol.documents import Trust
from tinyship_service.errors import Conflict

_PURPOSE = b"tinyship new key\0"  # no checkpoint holds a NUL


def vouch(log_key: Signer, new_key: bytes) -> bytes:
    return log_key.sign(_PURPOSE + new_key)


def require(trust: Trust, new_key: bytes, voucher: bytes) -> None:
    for log_key in trust.log_keys:
        with suppress(InvalidSignature):
            return Ed25519PublicKey.from_public_bytes(log_key).verify(voucher, _PURPOSE + new_key)
    raise Conflict(
        "The log key does not vouch for the new key, so nothing was signed. If the coordinator has lost it, "
        "run `tinyship keys rotate log --log-key-lost`. If not, someone else is writing to the database."
    )
