"""A release bundle: a ZIP file with all that a device or an auditor needs to check one release offline."""

import io
import zipfile
from collections.abc import Mapping

from tinyship_protocol.failures import Failure, ProtocolError

MODEL = "model.tflite"
RELEASE = "release.cose"
REPORT = "report.json"
PROOF = "inclusion.tlog-proof"
MODEL_SIGNATURE = "model.sig"


def trust_member(version: int) -> str:
    """The bundle holds every trust version from 1 to the newest."""
    return f"trust/{version}.cbor"


def pack(members: Mapping[str, bytes]) -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data)
    return packed.getvalue()


def unpack(data: bytes) -> dict[str, bytes]:
    # Members are stored, never compressed, so a bundle cannot unpack to more than its own size.
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            entries = archive.infolist()
            if any(entry.compress_type != zipfile.ZIP_STORED for entry in entries):
                raise zipfile.BadZipFile("it was compressed again")
            if sum(entry.compress_size for entry in entries) > len(data):
                raise zipfile.BadZipFile("its members overlap")
            members = {entry.filename: archive.read(entry) for entry in entries}
            if len(members) != len(entries):  # tools differ on which of the two they extract
                raise zipfile.BadZipFile("it names a member twice")
            if lacking := {MODEL, RELEASE, trust_member(1)} - members.keys():
                raise zipfile.BadZipFile(f"it lacks {', '.join(sorted(lacking))}")
    except (zipfile.BadZipFile, RuntimeError, EOFError, ValueError) as error:
        raise ProtocolError(
            Failure.MALFORMED, f"not a release bundle ({error}): make one with `tinyship release export`"
        ) from None
    return members
