import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tinyship_device.errors import BankInUse, FlashError, Unreadable
from tinyship_device.flash import Area
from tinyship_device.flash.chip import ChipFlash
from tinyship_device.flash.files import FileFlash
from tinyship_device.flash.mtd import MtdChip
from tinyship_device.flash.simulated import Geometry, IllegalUse, PowerCut, SimulatedChip
from tinyship_device.journal import Journal
from tinyship_protocol.messages import Bank


@pytest.fixture(params=["files", "chip"])
def bank(request, tmp_path):
    flash = FileFlash(tmp_path) if request.param == "files" else ChipFlash(SimulatedChip())
    bank = flash.bank([4096], Bank.A)
    with bank.rewrite(4096) as region:
        region.erase(0, 4096)
        region.program(0, b"model")
    return bank


def test_held_bank_cannot_be_rewritten(bank):
    held = bank.hold(5)
    with pytest.raises(BankInUse), bank.rewrite(4096):
        pass
    assert held.read() == b"model"
    held.release()
    with bank.rewrite(4096) as region:
        region.erase(0, 4096)
        assert region.read(0, 2) == b"\xff\xff"


def test_bank_held_by_another_process_cannot_be_rewritten(tmp_path):
    bank = FileFlash(tmp_path).bank([0], Bank.A)
    with bank.rewrite(10):
        pass
    holder = "import fcntl, sys; f = open(sys.argv[1]); fcntl.flock(f, fcntl.LOCK_SH); print(); input()"
    line = [sys.executable, "-uS", "-c", holder, bank.path]
    with subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        with pytest.raises(BankInUse), bank.rewrite(10):
            pass
        process.communicate(b"\n")


def test_ordinary_file_is_not_taken_for_mtd(tmp_path):
    (tmp_path / "mtd").touch()
    with pytest.raises(FlashError, match="not an MTD character device"):
        MtdChip(Path(tmp_path / "mtd"), writable=True)


@pytest.mark.parametrize(
    ("ecc", "misuse"),
    [
        (False, lambda chip: chip.program(0, b"\xff" * 4)),
        (False, lambda chip: chip.program(6, bytes(4))),
        (False, lambda chip: chip.program(8, bytes(3))),
        (False, lambda chip: chip.erase(100)),
        (False, lambda chip: chip.read(2**32, 1)),
        (True, lambda chip: chip.program(0, bytes(4))),
    ],
    ids=[
        "zero to one",
        "unaligned",
        "part of a word",
        "part of a sector",
        "outside",
        "second write with ECC",
    ],
)
def test_simulated_chip_refuses(ecc, misuse):
    chip = SimulatedChip(Geometry(ecc=ecc))
    chip.program(0, b"\x0f" * 4)
    with pytest.raises(IllegalUse):
        misuse(chip)


def test_torn_writes_take_every_form_and_need_an_erase():
    forms = set()
    for seed in range(100):
        chip = SimulatedChip(Geometry(ecc=True), seed)
        chip.cut_power(0)
        with pytest.raises(PowerCut):
            chip.program(0, bytes(16))
        chip.restore_power()
        try:
            reads = {chip.read(0, 16) for _ in range(12)}
            known = {bytes(16): "whole", b"\xff" * 16: "blank"}
            forms.add("unstable" if len(reads) > 1 else known.get(reads.pop(), "partial"))
        except Unreadable:
            forms.add("ECC error")
        with pytest.raises(IllegalUse):
            chip.program(0, bytes(16))
    assert forms == {"whole", "blank", "partial", "unstable", "ECC error"}


@given(
    st.sampled_from([Geometry(4096, 1), Geometry(8192, 8, ecc=True), Geometry(4096, 256, ecc=True)]),
    st.integers(0, 2**32),
    st.lists(st.integers(0, 30), min_size=10, max_size=40),
)
def test_journal_never_goes_back_on_what_it_acknowledged_or_showed(geometry, seed, cuts):
    chip, allowed, count = SimulatedChip(geometry, seed), {None}, 0
    for after in cuts:
        chip.restore_power()
        chip.cut_power(after)
        journal = Journal(ChipFlash(chip), Area.BOOT)
        assert journal.payload in allowed
        with suppress(PowerCut):
            journal.settle()
            allowed = {journal.payload} if journal.payload else allowed
            while True:
                count += 1
                allowed.add(payload := count.to_bytes(2) * 450)
                journal.append(payload)
                allowed = {payload}
