import itertools

import pytest

from tests.faults.power_cuts import GEOMETRIES, Loss, Trial
from tinyship_device import boot
from tinyship_device.records import Checkpoint
from tinyship_device.runner import Runner
from tinyship_device.staging import Stager
from tinyship_protocol.documents import Encoding, Floor


@pytest.mark.parametrize(("seed", "kind"), list(enumerate(itertools.product(GEOMETRIES, Encoding))))
def test_no_power_cut_costs_the_model(seed, kind):
    geometry, encoding = kind
    assert Trial(geometry, encoding, seed, share=0.04).run().total() > 40


def confirm_before_the_trial(monkeypatch):
    try_out = Runner.try_out

    def reordered(runner, record):
        group = boot.on_trial(record)[0]
        runner._storage.commit(boot.confirm(record, group, {slot.model: Floor() for slot, _ in group}))
        try_out(runner, record)

    monkeypatch.setattr(Runner, "try_out", reordered)


def erase_before_recording_the_download(monkeypatch):
    monkeypatch.setattr(Stager, "_begin", lambda stager, transfer, resume: Checkpoint(transfer=transfer))


@pytest.mark.parametrize(
    ("reorder", "loss"),
    [
        (confirm_before_the_trial, "it runs {}"),
        (erase_before_recording_the_download, "spare that is not whole"),
    ],
)
def test_two_steps_in_the_wrong_order_are_caught(monkeypatch, reorder, loss):
    reorder(monkeypatch)
    Trial(GEOMETRIES[3], Encoding.RAW, 0, share=0).run()  # with steady power, nothing shows
    with pytest.raises(Loss, match=loss):
        Trial(GEOMETRIES[3], Encoding.RAW, 0).run()
