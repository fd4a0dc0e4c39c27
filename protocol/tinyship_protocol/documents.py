"""The three signed documents: trust, release and directive. docs/protocol.md gives every byte."""

import hashlib
from dataclasses import dataclass
from enum import IntEnum
from typing import Annotated, ClassVar, NamedTuple

from tinyship_protocol import cbor, cose, names
from tinyship_protocol.cbor import U32, Digest, Matches, Random128, Within, key
from tinyship_protocol.self_test import SelfTest

FORMAT = 1
MAX_GROUP = 8  # as many models as one order can name within a document's size
MAX_ROOTS = 8

Format = Annotated[int, Within(FORMAT, FORMAT)]
Positive = Annotated[int, Within(1, 2**32 - 1)]
Name = Annotated[str, Matches(names.NAME)]
Version = Annotated[str, Matches(names.VERSION)]
DeviceId = Annotated[str, Matches(names.DEVICE_ID)]
P256Key = Annotated[bytes, Within(65, 65)]
Ed25519Key = Annotated[bytes, Within(32, 32)]


class Runtime(IntEnum):
    TFLM = 1
    LITERT = 2


class Action(IntEnum):
    STAGE = 1
    ACTIVATE = 2
    DISCARD = 3


class Encoding(IntEnum):
    RAW = 1
    COMPRESSED = 2
    PATCH = 3


class Floor(NamedTuple):
    """The oldest release that a device still takes for one model. Compares as a pair."""

    epoch: int = 0
    security_version: int = 0


@dataclass(frozen=True, slots=True, kw_only=True)
class Trust:
    """Which keys hold each role. Signed by a threshold of roots."""

    CONTENT_TYPE: ClassVar[str] = "application/vnd.tinyship.trust+cbor"

    format: Format = key(1)
    fleet: Random128 = key(2)
    version: Positive = key(3)
    root_keys: Annotated[tuple[P256Key, ...], Within(1, MAX_ROOTS)] = key(4)
    root_threshold: Annotated[int, Within(1, MAX_ROOTS)] = key(5)
    release_keys: Annotated[tuple[P256Key, ...], Within(1, 4)] = key(6)
    director_keys: Annotated[tuple[P256Key, ...], Within(1, 4)] = key(7)
    log_keys: Annotated[tuple[Ed25519Key, ...], Within(1, 4)] = key(8)
    epoch: U32 = key(9)


@dataclass(frozen=True, slots=True, kw_only=True)
class Release:
    """These bytes passed the gate for this profile. Signed by a release key."""

    CONTENT_TYPE: ClassVar[str] = "application/vnd.tinyship.release+cbor"

    format: Format = key(1)
    fleet: Random128 = key(2)
    model: Name = key(3)
    version: Version = key(4)
    profile: Name = key(5)
    runtime: Runtime = key(6)
    epoch: U32 = key(7)
    security_version: U32 = key(8)
    size: Positive = key(9)
    sha256: Digest = key(10)
    contract_sha256: Digest = key(11)
    report_sha256: Digest = key(12)
    arena: U32 = key(13, 0)  # bytes to give the interpreter, margin included; 0 where none was measured
    self_test: SelfTest | None = key(14, None)  # absent only where an admin approved a model unrun

    @property
    def floor(self) -> Floor:
        return Floor(self.epoch, self.security_version)


@dataclass(frozen=True, slots=True, kw_only=True)
class Transfer:
    """The blob to fetch. It is only a hint: the release's own hash judges the bank."""

    encoding: Encoding = key(1)
    size: Positive = key(2)
    sha256: Digest = key(3)
    base_sha256: Digest | None = key(4, None)


@dataclass(frozen=True, slots=True, kw_only=True)
class OrderItem:
    model: Name = key(1)
    release_id: Digest = key(2)
    transfer: Transfer | None = key(3, None)  # absent in a discard


@dataclass(frozen=True, slots=True, kw_only=True)
class Order:
    """What one device should do next, for one model or one `together` group."""

    id: Random128 = key(1)
    action: Action = key(2)
    items: Annotated[tuple[OrderItem, ...], Within(1, MAX_GROUP)] = key(3)


@dataclass(frozen=True, slots=True, kw_only=True)
class Directive:
    """The answer to one check-in. Signed by a director key."""

    CONTENT_TYPE: ClassVar[str] = "application/vnd.tinyship.directive+cbor"

    format: Format = key(1)
    fleet: Random128 = key(2)
    device: DeviceId = key(3)
    nonce: Random128 = key(4)
    trust_version: Positive = key(5)
    next_poll: Positive = key(6)  # seconds
    order: Order | None = key(7, None)


def sign(document: Trust | Release | Directive, signer: cose.Signer) -> bytes:
    return cose.sign(document.CONTENT_TYPE, cbor.encode(document), signer)


def document_id(payload: bytes) -> bytes:
    """A document keeps its id when it is signed again under a new key."""
    return hashlib.sha256(payload).digest()
