"""root.pub, the one thing that a verifier must get from elsewhere, and the trust chain that hangs from it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat, load_pem_public_key

from tinyship_protocol import verify
from tinyship_protocol.documents import Trust
from tinyship_protocol.failures import ProtocolError
from tinyship_protocol.log import LogError
from tinyship_protocol.verify import Opened

_PEM = re.compile(rb"-----BEGIN PUBLIC KEY-----[^-]+-----END PUBLIC KEY-----")
_FINGERPRINT = re.compile(rb"(?i)fingerprint:\s*([0-9a-f]{64})")


def public_pem(public_key: bytes) -> bytes:
    point = ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP256R1(), public_key)
    return point.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)


@dataclass(frozen=True, slots=True)
class Roots:
    """Root keys, and the trust document that they were taken from.

    Keys alone do not say how many must sign, so without a fingerprint all of them must.
    """

    keys: tuple[bytes, ...]
    fingerprint: bytes | None = None

    @classmethod
    def of(cls, trust: Opened[Trust]) -> "Roots":
        return cls(trust.document.root_keys, trust.id)

    @classmethod
    def parse(cls, data: bytes) -> "Roots":
        points = []
        for block in _PEM.findall(data):
            try:
                key = load_pem_public_key(block)
            except (ValueError, UnsupportedAlgorithm):
                raise LogError("It holds a damaged public key.") from None
            if not (isinstance(key, ec.EllipticCurvePublicKey) and isinstance(key.curve, ec.SECP256R1)):
                raise LogError("It holds a key that is not P-256.")
            points.append(key.public_bytes(Encoding.X962, PublicFormat.UncompressedPoint))
        if not points:
            raise LogError("It holds no PEM public key.")
        named = _FINGERPRINT.search(data)
        return cls(tuple(points), bytes.fromhex(named[1].decode()) if named else None)

    def pem(self) -> bytes:
        heading = f"Trust fingerprint: {self.fingerprint.hex()}\n" if self.fingerprint else ""
        return heading.encode() + b"".join(map(public_pem, self.keys))

    def anchor(self, trust: Opened[Trust]) -> bool:
        document = trust.document
        exact = (
            trust.id == self.fingerprint if self.fingerprint else document.root_threshold == len(self.keys)
        )
        return exact and set(document.root_keys) == set(self.keys)


class Chain:
    """Trust versions from 1 upward, each signed by the roots of the one before."""

    def __init__(self, documents: Iterable[bytes] = ()) -> None:
        self.versions: list[Opened[Trust]] = []
        for signed in documents:
            self.extend(signed)

    def extend(self, signed: bytes) -> None:
        version = len(self.versions) + 1
        try:
            opened = verify.next_trust(self.newest, signed) if self.versions else verify.read_trust(signed)
        except ProtocolError as error:
            raise LogError(f"Trust version {version} is not valid: {error}.") from None
        if opened.document.version != version:
            raise LogError("The trust chain does not begin with version 1.")
        self.versions.append(opened)

    @property
    def newest(self) -> Trust:
        if not self.versions:
            raise LogError("No trust document comes before it.")
        return self.versions[-1].document

    def require(self, roots: Roots) -> None:
        if not any(map(roots.anchor, self.versions)):
            raise LogError(
                "No trust version here matches the root file: this is from another fleet, "
                "is older than that file, or is forged."
            )
