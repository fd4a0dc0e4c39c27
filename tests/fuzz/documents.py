"""Fuzz the readers of documents, messages, bundles and flash: `python -m tests.fuzz.documents [--count N]`.

Valid inputs are mutated as bytes and as CBOR values, then signed or checksummed again, so that the damage
reaches what lies behind those checks. A reader may only accept or refuse, and what it accepts is canonical.
"""

import argparse
import copy
import random
from collections import Counter
from functools import cache

from tests.device.mock_server import MockServer
from tests.device.rig import Rig
from tests.protocol import vectors
from tinyship_device.errors import FlashError
from tinyship_device.flash import Area
from tinyship_device.flash.chip import ChipFlash
from tinyship_device.flash.simulated import Geometry, SimulatedChip
from tinyship_device.journal import Journal
from tinyship_protocol import bundle, cbor, cose, verify
from tinyship_protocol.failures import ProtocolError

VALUES = [
    *range(-1, 8),
    2**32 - 1,
    2**32,
    2**64 - 1,
    True,
    None,
    1.0,
    "",
    "wakeword",
    "é",
    b"",
    bytes(32),
    [],
    {},
]
# Lengths that lie, tags, shared values, indefinite items, deep nesting, odd keys and bad UTF-8.
PIECES = [
    "5bffffffffffffffff",
    "9affffffff",
    "c249",
    "d81c",
    "d81d00",
    "bf",
    "ff",
    "81" * 40,
    "a1a0",
    "f97e00",
    "62c328",
]


def mutate_bytes(data, chance):
    for _ in range(chance.randint(1, 3)):
        at = chance.randint(0, len(data))
        new = chance.choice(
            [b"", chance.randbytes(1), bytes.fromhex(chance.choice(PIECES)), data[at - 8 : at]]
        )
        data = data[:at] + new + data[at + chance.choice([0, 1, 1, len(new), 8, 2**16]) :]
    return data


def places(value):
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def mutate(data, chance):
    if chance.random() < 0.35:
        return mutate_bytes(data, chance)
    plain = cbor.loads(data)
    for _ in range(chance.randint(1, 2)):
        everywhere = list(places(plain))
        (holder, key), (other, other_key) = chance.choices(everywhere, k=2)
        value = copy.deepcopy(chance.choice([other[other_key], chance.choice(VALUES), chance.randint(1, 6)]))
        match chance.randrange(5):
            case 0:
                del holder[key]
            case 1 if isinstance(holder, dict):
                holder[chance.randint(-3, 10)] = value
            case 1:
                holder.append(copy.deepcopy(holder[key]))
            case _:
                holder[key] = value
    return cbor.dumps(plain)


def require_canonical(document, data):
    plain = cbor.loads(data)
    for holder, key in list(places(plain)):
        if type(key) is int and key < 0:
            del holder[key]
    assert cbor.encode(document) == cbor.dumps(plain)


def signed(document, keys, chance):
    """One signature for each key, over a damaged payload or damaged afterwards."""
    payload, late = cbor.encode(document), chance.random() < 0.2
    payload = payload if late else mutate(payload, chance)
    signatures = [cose.sign(document.CONTENT_TYPE, payload, vectors.KEYS[key]) for key in keys]
    return payload, [mutate_bytes(each, chance) if late else each for each in signatures]


def release(chance):
    payload, [data] = signed(vectors.RELEASE, ["release"], chance)
    require_canonical(verify.release(vectors.TRUST, data).document, payload)


def directive(chance):
    payload, [data] = signed(vectors.DIRECTIVE, ["director"], chance)
    require_canonical(verify.directive(vectors.TRUST, data, vectors.DEVICE, vectors.NONCE), payload)


def trust(chance):
    payload, signatures = signed(vectors.NEXT_TRUST, ["root", "next root"], chance)
    require_canonical(verify.next_trust(vectors.TRUST, verify.pack_trust(signatures)).document, payload)


def message(chance):
    original = chance.choice(list(vectors.MESSAGES.values()))
    data = mutate(cbor.encode(original), chance)
    require_canonical(cbor.decode(type(original), data), data)


def bundled(chance):
    members = dict.fromkeys([bundle.MODEL, bundle.RELEASE, bundle.trust_member(1)], b"member")
    assert bundle.MODEL in bundle.unpack(mutate_bytes(bundle.pack(members), chance))


@cache
def veteran():
    """A device with both banks of two models in use."""
    server = MockServer()
    rig = Rig(server, SimulatedChip(Geometry(size=2**29))).enroll()
    for version in "12":
        rig.take(
            *(server.publish(f"{model} {version}".encode(), version, model) for model in ("front", "back"))
        )
    return rig


def boot(chip):
    rig = Rig(veteran().server, chip)
    assert all(data in rig.server.signed_models for data in rig.loaded)
    rig.updater.reports()
    return rig


def boot_record(chance):
    """Any record with a good checksum. The device loads only signed bytes, and does not fail or hang."""
    chip = veteran().chip.clone(0)
    journal = Journal(ChipFlash(chip), chance.choice([Area.BOOT] * 4 + [Area.IDENTITY]))
    journal.append(mutate(journal.payload, chance))
    boot(chip)


def flash_bytes(chance):
    """Noise over a journal. The device may lose a model to that, and still loads only signed bytes."""
    chip = veteran().chip.clone(0)
    for region in chance.sample(
        ChipFlash(chip).journal(area := chance.choice(list(Area))), chance.randint(1, 2)
    ):
        data = mutate_bytes(region.read(0, region.size).rstrip(b"\xff"), chance)
        region.erase(0, region.size)
        region.program(0, data[: region.size])
    rig = boot(chip)
    if rig.versions.keys() != {"front", "back"}:
        raise FlashError(f"{area.name} is too damaged")


TARGETS = [release, directive, trust, message, bundled, boot_record, flash_bytes]


def run(target, seed, count):
    outcomes = Counter()
    for case in range(count):
        try:
            target(random.Random(f"{seed}/{case}"))
            outcomes["accepted"] += 1
        except (ProtocolError, FlashError):
            outcomes["refused"] += 1
        except BaseException as error:
            error.add_note(f"{target.__name__}: seed {seed}, case {case}")
            raise
    return outcomes


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--count", type=int, default=50_000, help="inputs for each reader")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    for target in TARGETS:
        print(target.__name__, dict(run(target, options.seed, options.count)), flush=True)


if __name__ == "__main__":
    main()
