"""The published vectors and tables are what the code reads and writes."""

import dataclasses
import json
import re
import struct
import zlib
from enum import IntEnum

import pytest
import scitt_cose
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from tests.protocol import vectors
from tinyship_device import records
from tinyship_device.flash.chip import ChipFlash
from tinyship_device.flash.simulated import SimulatedChip
from tinyship_device.status import status
from tinyship_device.storage import Storage
from tinyship_protocol import cbor, cose, documents, failures, messages, verify
from tinyship_protocol.failures import ProtocolError

PUBLISHED = json.loads(vectors.FILE.read_text())
SPECIFICATION = vectors.FILE.with_name("protocol.md").read_text()
TYPES = {
    kind
    for module in (documents, messages, failures, records)
    for kind in vars(module).values()
    if isinstance(kind, type)
    and kind.__module__ == module.__name__
    and (issubclass(kind, IntEnum) or dataclasses.is_dataclass(kind))
} - {messages.EnrolmentToken}


def test_published_vectors_are_what_the_code_writes():
    assert vectors.vectors() == PUBLISHED


@pytest.mark.parametrize("case", PUBLISHED["documents"], ids=lambda case: f"{case['kind']}: {case['name']}")
def test_document_gets_its_published_verdict(case):
    fingerprint = messages.EnrolmentToken.parse(PUBLISHED["token"]).fingerprint
    trust = verify.first_trust(bytes.fromhex(PUBLISHED["first_trust"]["bytes"]), fingerprint).document
    read = {
        "release": verify.release,
        "trust": verify.next_trust,
        "directive": lambda trust, data: verify.directive(trust, data, vectors.DEVICE, vectors.NONCE),
    }
    try:
        read[case["kind"]](trust, bytes.fromhex(case["bytes"]))
    except ProtocolError as error:
        assert error.code == case["failure"]
    else:
        assert case["failure"] == 0


@pytest.mark.parametrize("name", vectors.MESSAGES)
def test_message_reads_back(name):
    message = vectors.MESSAGES[name]
    assert cbor.decode(type(message), bytes.fromhex(PUBLISHED["messages"][name])) == message


def test_flash_image_boots():
    chip = SimulatedChip(vectors.GEOMETRY)
    for start, written in PUBLISHED["flash"]["written"].items():
        chip.program(int(start), bytes.fromhex(written).ljust(4096, b"\xff"))
    model = status(Storage(ChipFlash(chip)))["models"]["wakeword"]
    assert (model["version"], model["bank"], model["state"], model["floor"]) == (
        "1.2.0",
        "A",
        "confirmed",
        [0, 3],
    )


def test_flash_image_reads_as_the_specification_says():
    written = {int(start): bytes.fromhex(data) for start, data in PUBLISHED["flash"]["written"].items()}
    region, offset, frames = written[8192], 0, []
    while offset < len(region):
        magic, length, sequence, parent, crc = struct.unpack_from(">2sHIII", region, offset)
        payload = region[offset + 16 : offset + 16 + length]
        assert (magic, crc) == (b"\xa5\x4a", zlib.crc32(region[offset : offset + 12] + payload))
        offset += -(-(16 + length) // 16) * 16 + 16
        assert region[offset - 16 : offset] == bytes(16)
        frames.append((sequence, parent, payload))
    assert frames[1] == (3, 2, cbor.encode(vectors.RECORD))
    release = vectors.signed(vectors.RELEASE, "release")
    assert (written[32768], written[36864]) == (len(release).to_bytes(2) + release, vectors.MODEL)


@pytest.mark.parametrize(
    ("document", "key"),
    [(vectors.TRUST, "root"), (vectors.RELEASE, "release"), (vectors.DIRECTIVE, "director")],
)
def test_independent_cose_library_verifies_our_documents(document, key):
    private = vectors.KEYS[key].private
    pem = private.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    signed = documents.sign(document, vectors.P256Signer(private))
    opened = scitt_cose.verify_sign1(signed, public_key_pem=pem)
    assert opened.payload == cbor.encode(document)
    assert opened.protected == {1: -7, 3: document.CONTENT_TYPE, 4: cose.key_id(vectors.KEYS[key].public_key)}
    with pytest.raises(scitt_cose.CoseError):
        scitt_cose.verify_sign1(signed.replace(vectors.FLEET, bytes(16)), public_key_pem=pem)


@pytest.mark.parametrize("kind", sorted(TYPES, key=str), ids=lambda kind: kind.__name__)
def test_specification_lists_every_key_and_number(kind):
    if issubclass(kind, IntEnum):
        listed = re.search(rf"^{kind.__name__} = &\((.*?)\)$", SPECIFICATION, re.M | re.S)[1]
        pairs = re.findall(r"([a-z_]+): (\d+)", listed)
        assert {name.upper(): int(number) for name, number in pairs} == kind.__members__
    else:
        listed = re.search(rf"^{kind.__name__} = {{(.*?)^}}", SPECIFICATION, re.M | re.S)[1]
        assert re.findall(r"^  (\? )?(\d+): .*?; (\w+)", listed, re.M) == [
            ("" if field.default is dataclasses.MISSING else "? ", str(field.metadata["key"]), field.name)
            for field in dataclasses.fields(kind)
        ]
