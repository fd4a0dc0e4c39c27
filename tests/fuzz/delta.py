"""Coverage-guided fuzzing of the patch decoder: `python -m tests.fuzz.delta --minutes 30` (needs atheris).

The decoder may raise only `PatchError`, must keep within both banks, and must give the same bytes when it
resumes. The first input that breaks a promise or a limit of time or memory is saved, and ends the run.
"""

import contextlib
import io
import sys
import warnings

import atheris

with atheris.instrument_imports(include=["tinyship_protocol"]):
    from tinyship_protocol.delta import START, PatchError, decode

from tests.delta.craft import header, stored, vectors
from tests.delta.models import convert, trained, tuned
from tests.fuzz import campaign
from tinyship_protocol.delta.block import unpack
from tinyship_protocol.delta.cursor import Cursor
from tinyship_protocol.delta.layout import HEADER
from tinyship_worker.delta import make

LAYERS = trained(1, 24, 16, 8)
BASE = convert(LAYERS) + convert(LAYERS, "float32")
SIZE = 100_000
LIMITS = ["-max_len=4096", "-timeout=10", "-rss_limit_mb=512"]


def read_base(offset, count):
    assert 0 <= offset < offset + count <= len(BASE)
    return BASE[offset : offset + count]


def outcome(patch, size, start):
    """The pieces and restart points, up to the end or the refusal."""
    pieces = []
    read = io.BytesIO(patch[start.patch_offset :]).read
    with contextlib.suppress(PatchError):
        pieces += decode(read, read_base, base_size=len(BASE), size=size, start=start)
    return pieces


def check(data):
    # Mutations seldom get past a checksum or LZMA, so the input is also tried as blocks and as bare runs.
    sound = header(BASE, SIZE)
    outcome(data, int.from_bytes(data[12:16], "little") % SIZE, START)
    for patch in (sound + data, sound + stored(data) * 2):
        pieces = outcome(patch, SIZE, START)
        assert sum(len(piece) for piece, _ in pieces) <= SIZE
        if pieces:
            assert outcome(patch, SIZE, pieces[0][1]) == pieces[1:]


def seeds():
    patches = [patch for _, patch, _ in vectors().values()]
    narrow = [LAYERS[0][:12], LAYERS[1][:, :12]]
    pruned = [weights * (abs(weights) > 0.05) for weights in LAYERS]
    for type in ("int8", "float32"):
        for layers in (tuned(LAYERS, 1e-4), tuned(LAYERS, 1e-2), narrow, pruned):
            patches.append(make(convert(LAYERS, type), convert(layers, type)).data)
    for patch in patches:
        blocks = patch[HEADER.size :]
        yield from (patch, blocks, unpack(Cursor(io.BytesIO(blocks).read, "a seed")))


def main():
    minutes, _, places = campaign.prepare(__doc__, seeds())
    warnings.simplefilter("error")
    atheris.Setup([sys.argv[0], *LIMITS, f"-max_total_time={max(round(minutes * 60), 1)}", *places], check)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
