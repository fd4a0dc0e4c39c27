import resource
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

from tests import needs
from tests.device.runtime.banks import ONES, Bank, install, times
from tests.servers import until
from tinyship_device.errors import BankInUse
from tinyship_device.runtime import Host, NoModel, builder
from tinyship_protocol.documents import Runtime
from tinyship_protocol.failures import Failure, ProtocolError


def factor(model):
    (only,) = set(model.infer(ONES).ravel().tolist())
    return only


@contextmanager
def fails_with(code):
    with pytest.raises(ProtocolError) as caught:
        yield
    assert caught.value.code == code


@contextmanager
def callers(call, count=4):
    """Threads that make the call until the block ends. The list then holds how often each gave what."""
    stop, tallies = threading.Event(), []

    def repeat():
        tally = Counter()
        while not stop.wait(0.0002):
            tally[call()] += 1
        return tally

    with ThreadPoolExecutor(count) as pool:
        futures = [pool.submit(repeat) for _ in range(count)]
        try:
            yield tallies
        finally:
            stop.set()
        tallies += [future.result() for future in futures]


def proc(name):
    path = Path("/proc/self", name)
    return path.read_text() if path.exists() else needs.missing("Linux")


def test_a_bank_cannot_be_written_until_its_interpreter_is_gone(host, stage, tmp_path):
    model = host.model("m")
    install(host, m=stage(times(2), "a"))
    with pytest.raises(BankInUse):
        Bank(tmp_path, "a").write(times(3))
    assert factor(model) == 2
    install(host, m=stage(times(5), "b"))
    Bank(tmp_path, "a").write(bytes(len(times(2))))
    assert factor(model) == 5


@pytest.mark.parametrize("runtime", [Runtime.LITERT], indirect=True)
def test_litert_runs_from_the_bank_and_a_saved_exception_keeps_no_mapping(host, stage, tmp_path):
    install(host, m=stage(times(2), "a"))
    assert str(Bank(tmp_path, "a").path) in proc("maps")
    with pytest.raises(ValueError, match="shape") as saved:
        host.model("m").infer([1, 2])
    install(host, m=stage(times(3), "b"))
    assert saved.tb
    assert str(Bank(tmp_path, "a").path) not in proc("maps")


def test_nothing_is_built_while_the_old_interpreter_lives(stage, runtime, tmp_path):
    built = []

    def build(bank, arena):
        built.append(builder(runtime)(bank, arena))
        return built[-1]

    with closing(Host(build)) as host:
        install(host, m=stage(times(2), "a"))
        leaked, new = built[0]._proof(), stage(times(3), "b")
        with fails_with(Failure.BANK_IN_USE):
            install(host, m=new)
        assert len(built) == 1
        with pytest.raises(BankInUse):
            Bank(tmp_path, "a").write(times(4))
        del leaked
        install(host, m=new)
        assert factor(host.model("m")) == 3


def test_wrong_outputs_fail_the_trial_and_the_old_model_returns(host, stage, tmp_path):
    old = stage(times(2), "a")
    install(host, m=old)
    with callers(lambda: factor(host.model("m"))) as tallies, host.swap(["m"]) as swap:
        with fails_with(Failure.SELF_TEST_FAILED):
            swap.trial({"m": stage(times(-3), "b", signed=times(3))})
        swap.load({"m": old})
    assert {*sum(tallies, Counter()), factor(host.model("m"))} == {2}
    Bank(tmp_path, "b").write(times(4))


@pytest.mark.parametrize("runtime", [Runtime.TFLM], indirect=True)
def test_a_model_that_does_not_load_releases_its_bank(host, stage, tmp_path):
    load = stage(times(2))
    with fails_with(Failure.LOAD_FAILED):
        install(host, m=replace(load, arena=int(load.release.arena / 1.1) - 64))
    Bank(tmp_path, "a").write(times(3))


@pytest.mark.parametrize("check", [lambda: False, lambda: 1 / 0], ids=["no", "raises"])
def test_a_failed_health_check_fails_the_trial(host, stage, check):
    with fails_with(Failure.HEALTH_CHECK_FAILED):
        install(host, check, m=stage(times(2)))
    with pytest.raises(NoModel):
        host.model("m").infer(ONES)


def test_a_hung_health_check_costs_only_the_trial(host, stage):
    hang = threading.Event()
    with fails_with(Failure.HEALTH_CHECK_FAILED), host.swap(["m"]) as swap:
        swap.trial({"m": stage(times(2))}, hang.wait, timeout=0.05)
    hang.set()


def test_a_model_on_trial_answers_only_the_health_check(host, stage):
    model, seen = host.model("m"), []
    install(host, m=stage(times(2), "a"))
    with ThreadPoolExecutor(1) as pool, host.swap(["m"]) as swap:
        waiting = pool.submit(factor, model)
        until(waiting.running)
        swap.trial({"m": stage(times(3), "b")}, lambda: seen.append(factor(model)))
        assert (seen, waiting.done()) == ([3], False)
        swap.commit()
    assert waiting.result() == 3


def test_a_trial_that_is_not_committed_never_serves(host, stage):
    with pytest.raises(OSError, match="full"), host.swap(["m"]) as swap:
        swap.trial({"m": stage(times(2))})
        raise OSError("the disk is full")
    assert host.model("m").version is None


def test_a_swap_does_not_pause_other_models(host, stage):
    install(host, other=stage(times(2)))
    with ThreadPoolExecutor(1) as pool, host.swap(["m"]):
        assert pool.submit(factor, host.model("other")).result(60) == 2


def test_a_matched_set_is_never_a_mixture(host, stage):
    def pair():
        with host.together("front", "back") as (front, back):
            return factor(front), factor(back)

    groups = [{name: stage(times(n), f"{name}{n}") for name in ("front", "back")} for n in (2, 3)]
    install(host, **groups[0])
    with callers(pair) as tallies:
        for number in range(200):
            install(host, **groups[number % 2])
            pair()
    assert set(sum(tallies, Counter())) == {(2, 2), (3, 3)}


def test_four_threads_infer_through_a_thousand_swaps(host, stage):
    model, resident = host.model("m"), []
    install(host, m=stage(times(2), "b"))
    with callers(lambda: factor(model)) as tallies:
        for number in range(1000):
            # Each swap goes into the bank that the last one left, erased and written afresh.
            install(host, m=stage(times(2 + number % 3), "ab"[number % 2]))
            assert factor(model) == 2 + number % 3
            resident.append(int(proc("statm").split()[1]) * resource.getpagesize())
    assert [set(tally) for tally in tallies] == [{2, 3, 4}] * 4
    assert resident[-1] - resident[200] < 2**20
