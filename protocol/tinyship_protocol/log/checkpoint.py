"""Signed tree heads and proofs as text: c2sp.org/tlog-checkpoint, /signed-note and /tlog-proof."""

import re
from base64 import b64decode, b64encode
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from tinyship_protocol.cose import Signer
from tinyship_protocol.documents import Trust
from tinyship_protocol.log import LogError, tree

ED25519 = b"\x01"
PROOF_HEADER = "c2sp.org/tlog-proof@v1"

_NUMBER = "0|[1-9][0-9]{0,18}"
_HASH = "[A-Za-z0-9+/]{43}="
_BASE64 = "(?:[A-Za-z0-9+/]{4})*+(?:[A-Za-z0-9+/]{3}=|[A-Za-z0-9+/]{2}==)?"
_NOTE = re.compile(rf"(([!-~]+)\n({_NUMBER})\n({_HASH})\n)\n((?:— \S+ {_BASE64}\n){{1,100}})")
_PROOF = re.compile(
    rf"{re.escape(PROOF_HEADER)}\nextra ({_BASE64})\nindex ({_NUMBER})\n((?:{_HASH}\n){{0,64}})\n(.*)", re.S
)


@dataclass(frozen=True, slots=True)
class Checkpoint:
    origin: str
    size: int
    root: bytes


def origin(trust: Trust) -> str:
    """The log's name, which is also the name of each of its keys."""
    return f"tinyship/{trust.fleet.hex()}"


def verifier_key(name: str, public_key: bytes) -> str:
    """A log key as note verifiers and witnesses take it."""
    return f"{name}+{_key_hash(name, public_key).hex()}+{to_base64(ED25519 + public_key)}"


def sign(checkpoint: Checkpoint, signer: Signer) -> str:
    body = f"{checkpoint.origin}\n{checkpoint.size}\n{to_base64(checkpoint.root)}\n"
    signature = _key_hash(checkpoint.origin, signer.public_key) + signer.sign(body.encode())
    return f"{body}\n— {checkpoint.origin} {to_base64(signature)}\n"


def read(note: str) -> Checkpoint:
    """What a checkpoint says, with its signature unchecked."""
    _, name, size, root, _ = _parts(note)
    return Checkpoint(name, int(size), b64decode(root))


def verify(note: str, trust: Trust) -> Checkpoint:
    """A checkpoint that a log key of this trust version signed. Witnesses' signatures are passed over."""
    body, name, size, _, signatures = _parts(note)
    if name != origin(trust):
        raise LogError(f"The checkpoint is of the log {name}, not of {origin(trust)}.")
    keys = {_key_hash(name, key): key for key in trust.log_keys}
    for line in signatures.split("\n")[:-1]:
        _, signed_by, encoded = line.split(" ")
        signature = b64decode(encoded)
        if signed_by == name and (key := keys.get(signature[:4])):
            with suppress(InvalidSignature):
                Ed25519PublicKey.from_public_bytes(key).verify(signature[4:], body.encode())
                return read(note)
    raise LogError(
        f"The checkpoint of size {size} is not signed by a log key of trust version {trust.version}."
    )


def write_proof(entry: bytes, index: int, hashes: Iterable[bytes], note: str) -> str:
    """An inclusion proof that stands alone: its `extra` line carries the entry."""
    lines = [PROOF_HEADER, f"extra {to_base64(entry)}", f"index {index}", *map(to_base64, hashes)]
    return "\n".join(lines) + "\n\n" + note


def verify_proof(proof: str, trust: Trust) -> tuple[int, bytes]:
    """The index and the entry that a proof shows to be in the log."""
    if not (match := _PROOF.fullmatch(proof)):
        raise LogError(f"The inclusion proof is not in the form {PROOF_HEADER}.")
    entry, index, hashes = b64decode(match[1]), int(match[2]), list(map(b64decode, match[3].split()))
    head = verify(match[4], trust)
    tree.verify_inclusion(tree.leaf_hash(entry), index, head.size, hashes, head.root)
    return index, entry


def to_base64(data: bytes) -> str:
    return b64encode(data).decode()


def _parts(note: str) -> tuple[str, ...]:
    if not (match := _NOTE.fullmatch(note)):
        raise LogError("The checkpoint is not a signed note with an origin, a size and a root hash.")
    return match.groups()


def _key_hash(name: str, public_key: bytes) -> bytes:
    return sha256(name.encode() + b"\n" + ED25519 + public_key).digest()[:4]
