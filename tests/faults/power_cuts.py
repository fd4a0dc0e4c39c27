"""Cut the power at every flash operation of a device's life, cleanly and torn, and again as it recovers.

    python -m tests.faults.power_cuts [--cuts 100000] [--seed 0]

Each step of the life runs once while the chip notes its state before every erase and program. A cut starts
from such a note, so it costs only the recovery. The life goes on from one of the survivors, scars and all.
"""

import argparse
import itertools
import random
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from tests.device.mock_server import MockServer
from tests.device.rig import BAD, Rig
from tinyship_device import factory
from tinyship_device.flash import Area
from tinyship_device.flash.simulated import Geometry, PowerCut, SimulatedChip
from tinyship_protocol.documents import Action, Encoding
from tinyship_protocol.failures import Failure
from tinyship_protocol.messages import BankState, DeviceProfile, SlotSizes
from tinyship_worker import delta

GEOMETRIES = [
    Geometry(erase_size=4096, word=1),
    Geometry(erase_size=2048, word=8, ecc=True),
    Geometry(erase_size=16384, word=256, ecc=True),
    Geometry(erase_size=131072, word=32, ecc=True),
]
RESYNC_SHARE = 0.1  # of the operations that follow the recovering boot; those of the boot are all cut


class Loss(AssertionError):
    pass


class NotingChip(SimulatedChip):
    notes = None

    def __init__(self, geometry, seed):
        super().__init__(geometry, seed)
        self.credentials = {}  # what the server has heard in this chip's history

    def clone(self, seed):
        twin = super().clone(seed)
        twin.notes, twin.credentials = None, dict(self.credentials)
        return twin

    def erase(self, offset):
        self._note(SimulatedChip.erase, offset)

    def program(self, offset, data):
        for start in range(0, len(data), self.erase_size):  # longer writes start on a sector's boundary
            self._note(SimulatedChip.program, offset + start, data[start : start + self.erase_size])

    def _note(self, operation, *arguments):
        if self.notes is not None:
            self.notes.append((self.clone(0), operation, arguments))
        operation(self, *arguments)


@dataclass
class Step:
    name: str
    after: dict  # the versions that must run in the end
    act: Callable = Rig.sync
    before: dict | None = None  # those that may run until then; by default, what runs as it begins
    reboot: bool = False


def life(server, encoding, sector, chance, rig):
    """The steps, each with the server set for it. `rig()` is the device as the last one left it."""
    # Long enough for a download to pass a checkpoint.
    size = max(sector, 4 * min(sector, 4096)) + 777
    weights = bytearray((chance.randbytes(997) * (size // 997 + 1))[:size])
    slots = tuple(SlotSizes(model=model, bank=size) for model in ("wakeword", "front", "back"))
    server.profile = DeviceProfile(name="default", runtime=server.profile.runtime, slots=slots)

    def order(version, base=None, bad=False, **changes):
        weights[:4] = BAD if bad else chance.randbytes(4)
        weights[-300:] = chance.randbytes(300)
        published = server.publish(bytes(weights), version, **changes)
        if encoding is not Encoding.RAW:
            base = base if encoding is Encoding.PATCH else None
            patch = delta.make(base and base.data, published.data, restart_interval=8192)
            published = server.encoded(published, patch.data, base)
            del server.blobs[published.release.sha256]  # or a broken resume could hide behind the fallback
        server.roll_out(published)
        return published

    def small(model, version, head=b""):
        return server.publish(head + chance.randbytes(100), version, model)

    yield Step("enrolment", {}, Rig.enroll)
    first = order("1")
    yield Step("first install", {"wakeword": "1"})
    second = order("2", first)
    yield Step("update", {"wakeword": "2"})
    order("3", second, bad=True, security_version=5)
    yield Step("revert", {"wakeword": "2"})
    fourth = order("4", second)
    yield Step("update after a revert", {"wakeword": "4"})
    del server.blobs[second.transfer.sha256]
    server.roll_out(second)
    yield Step("rollback", {"wakeword": "2"})
    server.roll_out(fourth, action=Action.DISCARD)
    yield Step("discard", {"wakeword": "2"})
    server.blobs[second.release.sha256] = second.data
    server.roll_out(second)
    rig().corrupt()
    yield Step("corrupt bank, no fall back", {"wakeword": "2"}, before={}, reboot=True)
    server.order = None
    server.rotate()
    yield Step("trust change", {"wakeword": "2"})
    latest = second
    for version, security_version in ("5", 1), ("6", 2), ("7", 2):
        latest = order(version, latest, security_version=security_version)
        yield Step("three updates in a row", {"wakeword": version})
    server.blobs[latest.release.sha256] = latest.data
    rig().corrupt()
    yield Step("corrupt bank", {"wakeword": "7"}, before={"wakeword": "6"}, reboot=True)
    rig().lose(Area.BOOT)
    yield Step("lost records", {"wakeword": "7"}, reboot=True)

    packed = server.bundle(small("front", "1"))

    def install(device):
        factory.install(device.storage, packed)
        device.boot()

    yield Step("factory install", {"wakeword": "7", "front": "1"}, install)
    server.roll_out(small("front", "2"), small("back", "2"))
    yield Step("group update", {"wakeword": "7", "front": "2", "back": "2"})
    server.roll_out(small("front", "3"), small("back", "3", BAD))
    yield Step("group revert", {"wakeword": "7", "front": "2", "back": "2"})


class Trial:
    """One life on one geometry. `share` of its flash operations are cut."""

    def __init__(self, geometry, encoding, seed, share=1.0):
        self.chance, self.share, self.cuts = random.Random(seed), share, Counter()
        self.name = (
            f"sector {geometry.erase_size}, word {geometry.word}, {encoding.name.lower()}, seed {seed}"
        )
        self.server = MockServer()
        self.rig = Rig(self.server, NotingChip(geometry, seed))
        self.steps = life(self.server, encoding, geometry.erase_size, self.chance, lambda: self.rig)

    def run(self):
        for step in self.steps:
            rig, self.step = self.rig, step
            self.before = rig.versions if step.before is None else step.before
            self.floors = {slot.model: slot.floor for slot in rig.storage.record.slots}
            self.trust_version = rig.storage.trust.version if rig.storage.trust else 0
            rig.chip.notes = notes = []
            self.finish(rig.boot() if step.reboot else rig)
            for chip in self.cut(notes, self.share):
                self.cuts[step.name] += 1
                survivor = self.recover(chip, again=True)
                if self.chance.random() < 0.2:
                    self.rig = survivor
        return self.cuts

    def cut(self, notes, share):
        for (noted, operation, arguments), torn in itertools.product(notes, (False, True)):
            if self.chance.random() < share:
                chip = noted.clone(self.chance.getrandbits(32))
                chip.cut_power(0, torn)
                with suppress(PowerCut):
                    operation(chip, *arguments)
                yield chip

    def recover(self, chip, again):
        chip.notes = notes = [] if again else None
        rig = Rig(self.server, chip)
        booted = len(notes or ())
        self.check(rig, self.before, self.step.after)
        if self.chance.random() < 0.25:  # what a torn write left may read differently the next time
            seen = rig.versions
            self.check(rig.boot(), seen, self.step.after)
        self.finish(rig)
        if again:
            for chip in itertools.chain(self.cut(notes[:booted], 1), self.cut(notes[booted:], RESYNC_SHARE)):
                self.cuts["again in recovery"] += 1
                self.recover(chip, again=False)
        return rig

    def finish(self, rig):
        """Let the step run to its end, and see that the result lasts through a boot."""
        self.server.credentials = rig.chip.credentials
        self.step.act(rig)
        rig.chip.notes = None
        self.check(rig, self.step.after)
        self.require(
            not rig.storage.trust or rig.storage.trust == self.server.trust, "its trust is out of date"
        )
        self.check(Rig(self.server, rig.chip.clone(self.chance.getrandbits(32))), self.step.after)

    def check(self, rig, *allowed):
        storage, versions = rig.storage, rig.versions
        self.require(versions in allowed, f"it runs {versions}, and should run one of {allowed}")
        signed = self.server.signed_models
        self.require(all(data in signed for data in rig.loaded), "it loaded bytes that nobody signed")
        rig.loaded.clear()
        self.require((storage.trust.version if storage.trust else 0) >= self.trust_version, "its trust fell")
        for model, floor in self.floors.items():
            self.require(storage.record.slot(model).floor >= floor, "its floor fell")
        for slot in storage.record.slots:
            if self.step.name == "lost records":
                self.require(slot.fault == Failure.RECORDS_LOST, "it does not say that its records were lost")
            if slot.spare and slot.spare.state in (BankState.STAGED, BankState.CONFIRMED):
                whole = storage.check(slot, slot.spare) is not Failure.BANK_CORRUPT
                self.require(whole, "its record vouches for a spare that is not whole")

    def require(self, condition, otherwise):
        if not condition:
            raise Loss(f"{self.step.name} ({self.name}): {otherwise}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cuts", type=int, default=100_000, help="repeat, with new seeds, until this many")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    cuts = Counter()
    kinds = list(itertools.product(GEOMETRIES, Encoding))
    for seed, (geometry, encoding) in enumerate(itertools.cycle(kinds), options.seed):
        trial = Trial(geometry, encoding, seed)
        cuts += trial.run()
        print(f"{cuts.total():>8} cuts, {time.process_time():5.0f} s of CPU: {trial.name}", flush=True)
        if cuts.total() >= options.cuts and (geometry, encoding) == kinds[-1]:
            break
    print(*(f"{count:>8} {name}" for name, count in cuts.items()), sep="\n")
    print(f"{cuts.total()} power cuts, no loss")


if __name__ == "__main__":
    main()
