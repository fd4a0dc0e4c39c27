"""Private keys as PKCS#8 files that only their owner can read, encrypted if there is a passphrase."""

import os
import tempfile
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from pydantic import SecretStr

from tinyship_protocol.cose import Signer, key_id
from tinyship_protocol.p256 import P256Signer
from tinyship_service.errors import Unavailable
from tinyship_service.keys.roles import Role

PrivateKey = ec.EllipticCurvePrivateKey | ed25519.Ed25519PrivateKey


class Ed25519Signer:
    def __init__(self, private: ed25519.Ed25519PrivateKey) -> None:
        self._private = private
        self.public_key = private.public_key().public_bytes_raw()

    def sign(self, message: bytes) -> bytes:
        return self._private.sign(message)


class KeyFolder:
    """One subfolder for each role, so that each can be mounted apart. A file is named by its key's id."""

    def __init__(self, folder: Path, passphrase: SecretStr | None) -> None:
        self._folder, self._passphrase = folder, passphrase

    def path(self, role: Role, public_key: bytes) -> Path:
        return self._folder / role / f"{key_id(public_key).hex()}.pem"

    def create(self, role: Role) -> Signer:
        private = generate(role)
        signer = signer_of(private)
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        write(self.path(role, signer.public_key), encode(private, self._passphrase))
        return signer

    def find(self, role: Role, public_key: bytes) -> Signer | None:
        path = self.path(role, public_key)
        if not os.access(path, os.R_OK):
            return None
        signer = signer_of(load(path, self._passphrase))
        if signer.public_key != public_key:
            raise Unavailable(f"{path} holds another key than its name says. Restore it from a backup.")
        return signer


def generate(role: Role) -> PrivateKey:
    return (
        ed25519.Ed25519PrivateKey.generate() if role is Role.LOG else ec.generate_private_key(ec.SECP256R1())
    )


def signer_of(private: PrivateKey) -> Signer:
    return P256Signer(private) if isinstance(private, ec.EllipticCurvePrivateKey) else Ed25519Signer(private)


def encode(private: PrivateKey, passphrase: SecretStr | None) -> bytes:
    encryption = (
        serialization.BestAvailableEncryption(passphrase.get_secret_value().encode())
        if passphrase
        else serialization.NoEncryption()
    )
    return private.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, encryption)


def is_encrypted(pem: bytes) -> bool:
    return b"ENCRYPTED" in pem


def load(path: Path, passphrase: SecretStr | None) -> PrivateKey:
    pem = path.read_bytes()
    encrypted = is_encrypted(pem)
    # A key from before the passphrase was set still loads, so that it can be rotated away.
    password = passphrase.get_secret_value().encode() if passphrase and encrypted else None
    try:
        private = serialization.load_pem_private_key(pem, password)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        private = None
    if isinstance(private, ed25519.Ed25519PrivateKey) or (
        isinstance(private, ec.EllipticCurvePrivateKey) and isinstance(private.curve, ec.SECP256R1)
    ):
        return private
    if encrypted:
        raise Unavailable(f"{path} is encrypted, and TINYSHIP_KEY_PASSPHRASE is not set to its passphrase.")
    raise Unavailable(f"{path} is not a P-256 or Ed25519 private key in PEM. Is it the right file?")


def write(path: Path, data: bytes, mode: int = 0o600) -> None:
    """Whole or not at all, on disk before this returns, and at no moment more readable than `mode`."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=".")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            if mode != 0o600:  # as it was made; a USB stick's file system may refuse any change
                os.fchmod(descriptor, mode)
            os.fsync(descriptor)
        Path(name).replace(path)
    finally:
        Path(name).unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
