"""Makes docs/protocol-vectors.json: `python -m tests.protocol.vectors`. A test holds the file to this."""

import hashlib
import json
from dataclasses import replace
from pathlib import Path

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, utils

from tinyship_device.flash.chip import ChipFlash
from tinyship_device.flash.simulated import Geometry, SimulatedChip
from tinyship_device.records import BankRecord, BootRecord, Identity, Slot
from tinyship_device.storage import Storage
from tinyship_protocol import cbor, cose, documents, messages, verify
from tinyship_protocol.documents import (
    Action,
    Directive,
    Encoding,
    Order,
    OrderItem,
    Release,
    Runtime,
    Transfer,
    Trust,
)
from tinyship_protocol.failures import Failure
from tinyship_protocol.messages import (
    Bank,
    BankReport,
    BankState,
    Metric,
    ModelReport,
    OrderReport,
    Phase,
    SlotSizes,
)
from tinyship_protocol.p256 import P256Signer
from tinyship_protocol.self_test import Expectation, Range, SelfTest

FILE = Path(__file__).resolve().parents[2] / "docs" / "protocol-vectors.json"


def sha256(data):
    return hashlib.sha256(data).digest()


class Key:
    """Its private scalar is the SHA-256 of its name, and it signs as RFC 6979 does."""

    def __init__(self, name):
        self.private = ec.derive_private_key(int.from_bytes(sha256(name.encode())), ec.SECP256R1())
        self.public_key = P256Signer(self.private).public_key

    def sign(self, message):
        der = self.private.sign(message, ec.ECDSA(hashes.SHA256(), deterministic_signing=True))
        return b"".join(number.to_bytes(32) for number in utils.decode_dss_signature(der))


KEYS = {name: Key(name) for name in ("root", "next root", "release", "director", "stranger")}
FLEET, NONCE, ORDER, TOKEN = (bytes([byte]) * 16 for byte in (0xF1, 0x4E, 0x0D, 0x70))
DEVICE, SECRET, MODEL = "sensor-7", bytes(range(32)), b"stands in for a model"
SIZES = (SlotSizes(model="wakeword", bank=8192, arena=30_000),)

TRUST = Trust(
    format=1,
    fleet=FLEET,
    version=1,
    root_keys=(KEYS["root"].public_key,),
    root_threshold=1,
    release_keys=(KEYS["release"].public_key,),
    director_keys=(KEYS["director"].public_key,),
    log_keys=(b"\x10" * 32,),
    epoch=0,
)
NEXT_TRUST = replace(TRUST, version=2, root_keys=(KEYS["next root"].public_key,))
RELEASE = Release(
    format=1,
    fleet=FLEET,
    model="wakeword",
    version="1.2.0",
    profile="mark-1",
    runtime=Runtime.TFLM,
    epoch=0,
    security_version=3,
    size=len(MODEL),
    sha256=sha256(MODEL),
    contract_sha256=b"\xc0" * 32,
    report_sha256=b"\x4e" * 32,
    arena=24_512,
    self_test=SelfTest(
        seed=7,
        runs=2,
        ranges=(Range(low=-128, high=127),),
        expectations=(
            Expectation(output=0, positions=(1,), values=b"\0\0\x20\x41", tolerance=b"\0\0\x80\x3f"),
        ),
    ),
)
TRUST_ID, RELEASE_ID = sha256(cbor.encode(TRUST)), sha256(cbor.encode(RELEASE))
TRANSFER = Transfer(encoding=Encoding.PATCH, size=900, sha256=b"\x9a" * 32, base_sha256=b"\xba" * 32)
DIRECTIVE = Directive(
    format=1,
    fleet=FLEET,
    device=DEVICE,
    nonce=NONCE,
    trust_version=1,
    next_poll=300,
    order=Order(
        id=ORDER,
        action=Action.STAGE,
        items=(OrderItem(model="wakeword", release_id=RELEASE_ID, transfer=TRANSFER),),
    ),
)
CONFIRMED = OrderReport(id=ORDER, phase=Phase.CONFIRMED)
REPORT = ModelReport(
    model="wakeword",
    floor_security_version=3,
    active=BankReport(bank=Bank.A, state=BankState.CONFIRMED, release_id=RELEASE_ID),
    order=CONFIRMED,
    metrics=(Metric(name="errors", count=200, total=1_000_000),),
)
IDENTITY = Identity(
    format=1,
    device=DEVICE,
    secret=SECRET,
    first_trust_id=TRUST_ID,
    first_trust_version=1,
    profile="mark-1",
    limits=SIZES,
    layout=(SlotSizes(model="wakeword", bank=8192),),
)
ACTIVE = BankRecord(bank=Bank.A, state=BankState.CONFIRMED, release_id=RELEASE_ID, group=1)
RECORD = BootRecord(
    format=1, slots=(Slot(model="wakeword", floor_security_version=3, active=ACTIVE, order=CONFIRMED),)
)
GEOMETRY = Geometry(erase_size=4096, word=4, size=65536)


def signed(document, key):
    return documents.sign(document, KEYS[key])


def trust(document, *keys):
    return verify.pack_trust([signed(document, key) for key in keys])


MESSAGES = {
    "enrolment": messages.Enrolment(
        format=1, device=DEVICE, token=TOKEN, credential_sha256=sha256(SECRET), runtimes=(Runtime.TFLM,)
    ),
    "welcome": messages.Welcome(
        format=1,
        profile=messages.DeviceProfile(name="mark-1", runtime=Runtime.TFLM, slots=SIZES),
        trust=trust(TRUST, "root"),
    ),
    "check_in": messages.CheckIn(
        format=1,
        device=DEVICE,
        nonce=NONCE,
        profile="mark-1",
        trust_version=1,
        encodings=(*Encoding,),
        models=(REPORT,),
    ),
}


def cases():
    """What a device that holds the first trust document, and has sent the check-in, must make of each."""
    payload, release = cbor.encode(RELEASE), signed(RELEASE, "release")
    plain, more = cbor.loads(payload), bytes([payload[0] + 1]) + payload[1:]

    def with_payload(data):
        return cose.sign(Release.CONTENT_TYPE, data, KEYS["release"])

    releases = [
        ("as issued", release, Failure.NONE),
        ("unknown negative key", with_payload(cbor.dumps(plain | {-1: "later"})), Failure.NONE),
        ("nested extension", with_payload(cbor.dumps(plain | {-1: [{0: b"", -1: False}]})), Failure.NONE),
        ("float in an extension", with_payload(cbor.dumps(plain | {-1: [0.5]})), Failure.MALFORMED),
        ("long key in an extension", with_payload(cbor.dumps(plain | {-1: {100: 0}})), Failure.MALFORMED),
        ("unknown positive key", with_payload(cbor.dumps(plain | {23: 0})), Failure.MALFORMED),
        (
            "missing key",
            with_payload(cbor.dumps({k: v for k, v in plain.items() if k != 10})),
            Failure.MALFORMED,
        ),
        ("default written out", with_payload(cbor.dumps(plain | {13: 0})), Failure.MALFORMED),
        ("true for 1", with_payload(cbor.dumps(plain | {1: True})), Failure.MALFORMED),
        ("format 2", with_payload(cbor.dumps(plain | {1: 2})), Failure.MALFORMED),
        (
            "integer not in its shortest form",
            with_payload(payload[:2] + b"\x18" + payload[2:]),
            Failure.MALFORMED,
        ),
        ("keys out of order", with_payload(payload[:1] + payload[3:] + payload[1:3]), Failure.MALFORMED),
        ("repeated key", with_payload(more[:3] + more[1:]), Failure.MALFORMED),
        ("indefinite length", with_payload(b"\xbf" + payload[1:] + b"\xff"), Failure.MALFORMED),
        ("byte after the payload", with_payload(payload + b"\0"), Failure.MALFORMED),
        ("byte after the envelope", release + b"\0", Failure.MALFORMED),
        ("no tag", release[1:], Failure.MALFORMED),
        ("changed after signing", release.replace(b"1.2.0", b"1.2.1"), Failure.BAD_SIGNATURE),
        ("foreign key", signed(RELEASE, "stranger"), Failure.UNKNOWN_KEY),
        ("key of another role", signed(RELEASE, "director"), Failure.UNKNOWN_KEY),
        ("another kind", signed(DIRECTIVE, "release"), Failure.WRONG_KIND),
        ("another fleet", signed(replace(RELEASE, fleet=bytes(16)), "release"), Failure.WRONG_FLEET),
        ("epoch not granted", signed(replace(RELEASE, epoch=1), "release"), Failure.UNGRANTED_EPOCH),
    ]
    directives = [
        ("as issued", signed(DIRECTIVE, "director"), Failure.NONE),
        ("no order", signed(replace(DIRECTIVE, order=None), "director"), Failure.NONE),
        ("another device", signed(replace(DIRECTIVE, device="sensor-8"), "director"), Failure.WRONG_DEVICE),
        ("another nonce", signed(replace(DIRECTIVE, nonce=bytes(16)), "director"), Failure.STALE_NONCE),
    ]
    both, broken = ("root", "next root"), Failure.BROKEN_TRUST_CHAIN
    trusts = [
        ("old and new roots", trust(NEXT_TRUST, *both), Failure.NONE),
        ("old root alone", trust(NEXT_TRUST, "root"), broken),
        ("new root alone", trust(NEXT_TRUST, "next root"), broken),
        ("one root counted twice", trust(replace(NEXT_TRUST, root_threshold=2), *both, "next root"), broken),
        ("version skipped", trust(replace(NEXT_TRUST, version=3), *both), broken),
        (
            "one key in two roles",
            trust(replace(NEXT_TRUST, director_keys=TRUST.release_keys), *both),
            Failure.MALFORMED,
        ),
    ]
    for kind, rows in ("release", releases), ("directive", directives), ("trust", trusts):
        for name, data, failure in rows:
            yield {"kind": kind, "name": name, "failure": failure.value, "bytes": data.hex()}


def flash_image():
    chip = SimulatedChip(GEOMETRY)
    storage = Storage(ChipFlash(chip))
    storage.save_identity(IDENTITY)
    storage.save_trust(verify.read_trust(trust(TRUST, "root")))
    with storage.bank("wakeword", Bank.A).rewrite(8192) as region:
        region.program(0, MODEL)
    storage.save_release("wakeword", Bank.A, signed(RELEASE, "release"))
    storage.commit(
        RECORD.updated([Slot(model="wakeword", active=replace(ACTIVE, state=BankState.TRIAL), attempts=1)])
    )
    storage.commit(RECORD)
    sectors = {start: chip.read(start, 4096).rstrip(b"\xff") for start in range(0, chip.size, 4096)}
    return {str(start): data.hex() for start, data in sectors.items() if data}


def vectors():
    return {
        "keys": {
            name: {"public": key.public_key.hex(), "id": cose.key_id(key.public_key).hex()}
            for name, key in KEYS.items()
        },
        "device": {"id": DEVICE, "secret": SECRET.hex(), "nonce": NONCE.hex()},
        "token": str(messages.EnrolmentToken(TOKEN, TRUST_ID)),
        "first_trust": {"id": TRUST_ID.hex(), "bytes": trust(TRUST, "root").hex()},
        "release_id": RELEASE_ID.hex(),
        "messages": {name: cbor.encode(message).hex() for name, message in MESSAGES.items()},
        "documents": list(cases()),
        "flash": {"size": 65536, "sector": 4096, "word": 4, "written": flash_image()},
    }


if __name__ == "__main__":
    FILE.write_text(json.dumps(vectors(), indent=2) + "\n")
