"""ECDSA on P-256 with SHA-256. A key is an uncompressed point, and a signature is r‖s."""

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, utils

ECDSA = ec.ECDSA(hashes.SHA256())


class P256Signer:
    """A key in memory."""

    def __init__(self, private: ec.EllipticCurvePrivateKey | None = None) -> None:
        self._private = private or ec.generate_private_key(ec.SECP256R1())
        point = self._private.public_key().public_numbers()
        self.public_key = b"\x04" + point.x.to_bytes(32) + point.y.to_bytes(32)

    def sign(self, message: bytes) -> bytes:
        r, s = utils.decode_dss_signature(self._private.sign(message, ECDSA))
        return r.to_bytes(32) + s.to_bytes(32)


def verifies(public_key: bytes, signature: bytes, message: bytes) -> bool:
    der = utils.encode_dss_signature(int.from_bytes(signature[:32]), int.from_bytes(signature[32:]))
    try:
        ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP256R1(), public_key).verify(der, message, ECDSA)
    except (InvalidSignature, ValueError):
        return False
    return True
