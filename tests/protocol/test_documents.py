import io
import zipfile
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.fuzz import documents as fuzz
from tests.protocol.vectors import DIRECTIVE, KEYS, NEXT_TRUST, RELEASE, TRUST, Key, signed, trust
from tinyship_protocol import bundle, cbor, cose, documents, names, self_test, verify
from tinyship_protocol.documents import MAX_GROUP, MAX_ROOTS, Release
from tinyship_protocol.failures import ProtocolError, describe
from tinyship_protocol.messages import EnrolmentToken

LONGEST, LARGEST = "n" * 63, 2**32 - 1


@given(
    st.from_regex(names.NAME, fullmatch=True), st.integers(0, LARGEST), st.binary(min_size=32, max_size=32)
)
def test_release_round_trips(model, number, digest):
    release = replace(RELEASE, model=model, arena=number, security_version=number, sha256=digest)
    assert cbor.decode(Release, cbor.encode(release)) == release


def test_document_keeps_its_id_under_a_new_key():
    assert len({verify.read_release(signed(RELEASE, key)).id for key in KEYS}) == 1


def test_largest_directive_fits():
    [item] = DIRECTIVE.order.items
    item = replace(item, model=LONGEST, transfer=replace(item.transfer, size=LARGEST))
    order = replace(DIRECTIVE.order, items=(item,) * MAX_GROUP)
    directive = replace(DIRECTIVE, device="d" * 64, trust_version=LARGEST, next_poll=LARGEST, order=order)
    assert (
        verify.directive(TRUST, signed(directive, "director"), directive.device, directive.nonce) == directive
    )


def test_largest_release_fits():
    samples = self_test.MAX_SAMPLES // self_test.MAX_EXPECTATIONS
    expectation = self_test.Expectation(
        output=LARGEST, positions=(LARGEST,) * samples, values=bytes(4 * samples), tolerance=bytes(4)
    )
    test = replace(
        RELEASE.self_test,
        seed=LARGEST,
        ranges=(self_test.Range(low=-(2**31), high=2**31 - 1),) * self_test.MAX_RANGES,
        expectations=(expectation,) * self_test.MAX_EXPECTATIONS,
        stateful=True,
    )
    numbers = dict.fromkeys(["security_version", "size", "arena"], LARGEST)
    release = replace(RELEASE, model=LONGEST, version=LONGEST, profile=LONGEST, self_test=test, **numbers)
    assert verify.release(TRUST, signed(release, "release")).document == release


def test_largest_trust_fits_and_needs_every_root_of_its_threshold():
    keys = [Key(str(number)) for number in range(MAX_ROOTS + 8)]
    public = tuple(key.public_key for key in keys)
    largest = replace(
        NEXT_TRUST,
        root_keys=public[:MAX_ROOTS],
        root_threshold=MAX_ROOTS,
        release_keys=public[-8:-4],
        director_keys=public[-4:],
        log_keys=tuple(bytes([number]) * 32 for number in range(4)),
    )
    signatures = [documents.sign(largest, key) for key in [KEYS["root"], *keys[:MAX_ROOTS]]]
    assert verify.next_trust(TRUST, verify.pack_trust(signatures)).document == largest
    with pytest.raises(ProtocolError, match="signed by 7 of the roots"):
        verify.next_trust(TRUST, verify.pack_trust(signatures[:-1]))


def test_floor_epoch_never_falls():
    with pytest.raises(ProtocolError, match="may not fall"):
        verify.next_trust(replace(TRUST, epoch=1), trust(NEXT_TRUST, "root", "next root"))


def test_oversized_document_is_not_signed():
    with pytest.raises(ProtocolError, match="2048 bytes"):
        cose.sign(Release.CONTENT_TYPE, bytes(2000), KEYS["release"])


def test_token_survives_pasting_and_nothing_else_passes_for_one():
    token = EnrolmentToken(b"\xff" * 16, b"\xfb" * 32)
    assert EnrolmentToken.parse(f" {token}\r\n") == token
    for text in "", str(token)[:-1], str(token).replace("tse", "tsa"), "tse_é":
        with pytest.raises(ProtocolError, match="not an enrolment token"):
            EnrolmentToken.parse(text)


def test_bundle_that_was_compressed_again_is_refused():
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(bundle.MODEL, bytes(10**6))
    with pytest.raises(ProtocolError, match="compressed again"):
        bundle.unpack(packed.getvalue())


def test_bundle_that_names_a_member_twice_is_refused():
    members = dict.fromkeys(["other.tflite", bundle.MODEL, bundle.RELEASE, bundle.trust_member(1)], b"")
    with pytest.raises(ProtocolError, match="twice"):
        bundle.unpack(bundle.pack(members).replace(b"other.tflite", bundle.MODEL.encode()))


def test_failure_from_a_newer_device_still_has_words():
    assert (describe(21), describe(999)) == ("hash mismatch", "failure 999")


@pytest.mark.parametrize("target", fuzz.TARGETS, ids=lambda target: target.__name__)
def test_reader_survives_fuzzing(target):
    outcomes = fuzz.run(target, seed=0, count=600)
    assert outcomes["accepted"] and outcomes["refused"]
