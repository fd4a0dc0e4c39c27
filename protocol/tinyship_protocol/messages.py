"""The unsigned messages of the device API, as canonical CBOR.

    POST /device/v1/enroll           Enrolment -> Welcome
    POST /device/v1/check-in         CheckIn -> a signed directive
    GET  /device/v1/profile          the DeviceProfile that the server holds for the caller
    GET  /device/v1/trust/{version}  a trust document, or 404 past the newest
    GET  /device/v1/releases/{id}    a signed release
    GET  /device/v1/blobs/{sha256}   bytes, with Range; may redirect to a host that gets no credential

All but enrolment carry `Authorization: Bearer` with the device's secret in hex. A refusal is an HTTP
status with the JSON body `{"detail": "..."}`.
"""

import base64
from dataclasses import dataclass
from enum import IntEnum
from typing import Annotated

from tinyship_protocol import names
from tinyship_protocol.cbor import I64, U32, Digest, Matches, Random128, Within, key
from tinyship_protocol.documents import DeviceId, Encoding, Floor, Format, Name, Positive, Runtime
from tinyship_protocol.failures import MAX_DETAIL, Failure, ProtocolError
from tinyship_protocol.verify import MAX_TRUST_BYTES

MEDIA_TYPE = "application/cbor"
MAX_MESSAGE_BYTES = 64 * 1024
MAX_MODELS = 16
MAX_METRICS = 32
METRIC_SCALE = 1_000_000

# The two metrics that the agent records for every inference.
ERRORS = "errors"
LATENCY = "latency_ms"

Code = Annotated[int, Within(0, 65535)]  # a Failure, or one that a newer device knows


@dataclass(frozen=True, slots=True)
class EnrolmentToken:
    """What an operator hands a device. It names the trust document, so nothing is trusted on first use."""

    secret: bytes  # 16 bytes
    fingerprint: bytes  # the id of a trust document

    def __str__(self) -> str:
        return "tse_" + base64.urlsafe_b64encode(self.secret + self.fingerprint).decode()

    @classmethod
    def parse(cls, text: str) -> "EnrolmentToken":
        prefix, _, body = text.strip().partition("_")
        try:
            raw = base64.b64decode(body, b"-_", validate=True)
        except ValueError:
            raw = b""
        if prefix != "tse" or len(raw) != 48:
            raise ProtocolError(
                Failure.MALFORMED,
                "that is not an enrolment token: make one with `tinyship enroll-token create`",
            )
        return cls(raw[:16], raw[16:])


@dataclass(frozen=True, slots=True, kw_only=True)
class Enrolment:
    format: Format = key(1)
    device: DeviceId = key(2)
    token: Random128 = key(3)
    credential_sha256: Digest = key(4)  # of the 32-byte secret that the device made
    runtimes: Annotated[tuple[Runtime, ...], Within(0, 8)] = key(5)


@dataclass(frozen=True, slots=True, kw_only=True)
class SlotSizes:
    model: Name = key(1)
    bank: U32 = key(2, 0)  # 0: sized to the release
    arena: U32 = key(3, 0)  # 0: the release's figure


@dataclass(frozen=True, slots=True, kw_only=True)
class DeviceProfile:
    name: Name = key(1)
    runtime: Runtime = key(2)
    slots: Annotated[tuple[SlotSizes, ...], Within(0, MAX_MODELS)] = key(3, ())


@dataclass(frozen=True, slots=True, kw_only=True)
class Welcome:
    format: Format = key(1)
    profile: DeviceProfile = key(2)
    trust: Annotated[bytes, Within(1, MAX_TRUST_BYTES)] = key(3)  # the version that the token names


class Bank(IntEnum):
    A = 1
    B = 2


class BankState(IntEnum):
    DOWNLOADING = 1
    STAGED = 2
    TRIAL = 3
    CONFIRMED = 4
    FAILED = 5  # its trial failed
    DISCARDED = 6  # never to be fallen back on


class Phase(IntEnum):
    """How far an order has come."""

    DOWNLOADING = 1  # with a failure code, the last try failed and another will follow
    STAGED = 2
    DEFERRED = 3  # told to activate, but the application said not now
    TRIAL = 4
    CONFIRMED = 5
    REVERTED = 6  # the trial failed, which is final for this order
    REFUSED = 7  # the device cannot take this order: too large, under its floor, another profile's


@dataclass(frozen=True, slots=True, kw_only=True)
class BankReport:
    bank: Bank = key(1)
    state: BankState = key(2)
    release_id: Digest = key(3)


@dataclass(frozen=True, slots=True, kw_only=True)
class OrderReport:
    """The last `stage` or `activate` order for a model. A discard shows in the spare bank's state."""

    id: Random128 = key(1)
    phase: Phase = key(2)
    failure: Code = key(3, 0)
    detail: Annotated[str, Matches(rf"[ -~]{{0,{MAX_DETAIL}}}")] = key(4, "")


@dataclass(frozen=True, slots=True, kw_only=True)
class Metric:
    """Samples of one quantity since the active release was last loaded. Their mean is what guards judge."""

    name: Annotated[str, Matches(names.METRIC)] = key(1)
    count: Annotated[int, Within(1, 2**63 - 1)] = key(2)
    total: I64 = key(3)  # the sum of the samples, times METRIC_SCALE


@dataclass(frozen=True, slots=True, kw_only=True)
class ModelReport:
    model: Name = key(1)
    floor_epoch: U32 = key(2, 0)
    floor_security_version: U32 = key(3, 0)
    active: BankReport | None = key(4, None)
    spare: BankReport | None = key(5, None)
    order: OrderReport | None = key(6, None)
    fault: Code = key(7, 0)  # what a boot found wrong, until the next confirm
    metrics: Annotated[tuple[Metric, ...], Within(0, MAX_METRICS)] = key(8, ())

    @property
    def floor(self) -> Floor:
        return Floor(self.floor_epoch, self.floor_security_version)


@dataclass(frozen=True, slots=True, kw_only=True)
class CheckIn:
    """A device's whole state, so that repeating or losing one is harmless."""

    format: Format = key(1)
    device: DeviceId = key(2)
    nonce: Random128 = key(3)
    profile: Name = key(4)
    trust_version: Positive = key(5)
    encodings: Annotated[tuple[Encoding, ...], Within(1, 8)] = key(6)
    models: Annotated[tuple[ModelReport, ...], Within(0, MAX_MODELS)] = key(7, ())
