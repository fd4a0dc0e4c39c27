"""Patches put together field by field, and the test vectors of docs/patches.md."""

import lzma
import re
import zlib

from tests.needs import ROOT
from tinyship_protocol.delta.layout import HEADER, LZMA_FILTER, MAGIC, SEEK, Run
from tinyship_worker.delta.varints import signed, varint


def header(base, size, crc=0):
    return HEADER.pack(MAGIC, len(base), zlib.crc32(base), size, crc)


def stored(runs):
    return varint(len(runs) << 1) + runs


def squeeze(runs):
    return lzma.compress(runs, lzma.FORMAT_RAW, filters=[LZMA_FILTER])


def packed(stream):
    return varint(len(stream) << 1 | 1) + stream


def run(kind, count, body=b"", seek=None):
    if seek is None:
        return varint(count << 3 | kind) + body
    return varint(count << 3 | SEEK | kind) + signed(seek) + body


def numbers(count, element, source, form, body=b""):
    return run(Run.NUMBERS, count, bytes([element | source << 2 | form << 4]) + body)


def vectors():
    """The base, patch and result of each, by name."""
    text = (ROOT / "docs" / "patches.md").read_text().partition("## Test vectors")[2]
    return {
        name: tuple(bytes.fromhex(re.sub("#.*", "", field)) for field in fields)
        for name, *fields in re.findall(
            r"### (.+?)\n.*?^base(.*?)^patch(.*?)^result(.*?)```", text, re.S | re.M
        )
    }
