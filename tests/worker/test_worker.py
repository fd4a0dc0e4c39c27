"""`perform`, and the real Celery worker around it."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.servers import clean_environment, until
from tests.worker.models import GESTURE, GESTURE_2, GESTURE_SET, LITERT, codes, endless
from tinyship_gate.profile import DEFAULT
from tinyship_protocol import cbor, delta
from tinyship_protocol.self_test import SelfTest
from tinyship_worker.blobs import Blobs
from tinyship_worker.jobs import DeltaJob, Evaluation, JobFailed, SmokeJob, WorkerAlive
from tinyship_worker.work import perform

COMMAND = [sys.executable, "-m", "tinyship_worker"]


@pytest.fixture
def blobs(tmp_path):
    return Blobs(str(tmp_path / "blobs"))


def job(blobs, data=GESTURE, id="1", profile=DEFAULT, **more):
    return SmokeJob(id=id, sha256=blobs.put(data), model="gesture", profile=profile, **more)


@contextmanager
def worker(location, folder, concurrency=2):
    variables = {"BROKER": location, "BLOBS": str(folder / "blobs"), "CONCURRENCY": str(concurrency)}
    environment = clean_environment(**{f"TINYSHIP_{name}": value for name, value in variables.items()})
    with subprocess.Popen(COMMAND, env=environment, start_new_session=True) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def hear(broker, wanted):
    return until(lambda: next(filter(wanted, broker.receive(1)), None), pause=0)


def answer(broker, job):
    broker.send(job)
    return hear(broker, lambda message: getattr(message, "id", None) == job.id)


def children(pid):
    return [
        int(child)
        for path in Path(f"/proc/{pid}/task").glob("*/children")
        for child in path.read_text().split()
    ]


def test_a_pass_carries_what_the_release_needs_and_says_that_accuracy_went_unchecked(blobs):
    result = perform(job(blobs), blobs)
    assert cbor.decode(SelfTest, bytes.fromhex(result.self_test)).runs == result.smoke.runs
    assert result.arena > result.smoke.smallest_arena
    assert (codes(result), codes(result, "note")) == ([], ["accuracy-unchecked"])


def test_the_report_names_the_release_that_it_was_compared_with(blobs):
    evaluation = Evaluation(sha256=blobs.put(GESTURE_SET.read_bytes()), max_drop=0)
    result = perform(job(blobs, GESTURE_2, evaluation=evaluation, baseline_sha256=blobs.put(GESTURE)), blobs)
    assert result.findings == []
    assert result.smoke.baseline_sha256 == blobs.put(GESTURE)
    assert result.smoke.score.accuracy > result.smoke.baseline.accuracy


def test_a_maximum_drop_with_nothing_deployed_checks_nothing_and_says_so(blobs):
    evaluation = Evaluation(sha256=blobs.put(GESTURE_SET.read_bytes()), max_drop=0)
    assert codes(perform(job(blobs, evaluation=evaluation), blobs), "note") == ["accuracy-unchecked"]


def test_a_damaged_blob_is_trouble_and_no_verdict(blobs, tmp_path):
    owed = job(blobs)
    (tmp_path / "blobs" / owed.sha256).write_bytes(b"rot")
    failure = perform(owed, blobs)
    assert isinstance(failure, JobFailed)
    assert "corrupt" in failure.reason


def test_a_worker_answers_every_kind_of_job_and_stops_cleanly(broker, location, blobs, tmp_path):
    with worker(location, tmp_path) as process:
        assert hear(broker, lambda message: isinstance(message, WorkerAlive)).runtimes == ["tflm", "litert"]
        for owed in (job(blobs, id="tflm"), job(blobs, id="litert", profile=LITERT)):
            assert answer(broker, owed) == perform(owed, blobs)
        patch = answer(broker, DeltaJob(id="2", sha256=blobs.put(GESTURE_2), base_sha256=blobs.put(GESTURE)))
        assert delta.apply(GESTURE, blobs.get(patch.patch_sha256), max_size=2**20) == GESTURE_2
        process.terminate()
        assert process.wait(60) == 0


@pytest.mark.parametrize("location", ["folder"], indirect=True)
def test_a_heartbeat_names_the_jobs_in_hand(broker, location, blobs, tmp_path):
    broker.send(job(blobs, endless(), id="slow"))
    with worker(location, tmp_path):
        assert hear(broker, lambda message: message.jobs).jobs == ["slow"]


@pytest.mark.parametrize("location", ["folder"], indirect=True)
def test_a_worker_whose_pool_may_be_stuck_exits_to_be_restarted(broker, location, blobs, tmp_path):
    with worker(location, tmp_path) as process:
        answer(broker, job(blobs))
        os.kill(children(process.pid)[0], signal.SIGKILL)
        assert process.wait(60) == 1


@pytest.mark.parametrize("location", ["redis"], indirect=True)
def test_jobs_are_answered_after_the_pool_was_killed(broker, location, blobs, tmp_path):
    with worker(location, tmp_path) as process:
        answer(broker, job(blobs))
        for child in (killed := children(process.pid)):
            os.kill(child, signal.SIGKILL)
        until(lambda: len(set(children(process.pid)) - set(killed)) == len(killed))
        assert answer(broker, job(blobs, id="2")).self_test


@pytest.mark.parametrize("location", ["redis"], indirect=True)
def test_a_worker_outlives_redis(broker, location, redis, blobs, tmp_path):
    with worker(location, tmp_path, concurrency=1):
        answer(broker, job(blobs))
        redis.stop(signal.SIGKILL)
        broker.close()
        redis.start()
        assert answer(broker, job(blobs, id="2")).self_test


@pytest.mark.parametrize("location", ["redis"], indirect=True)
def test_a_busy_worker_outlives_redis(broker, location, redis, blobs, tmp_path):
    with worker(location, tmp_path, concurrency=1):
        for number in range(30):
            broker.send(job(blobs, id=str(number)))
        hear(broker, lambda message: message.kind == "smoke")
        redis.stop(signal.SIGKILL)
        broker.close()
        time.sleep(1)  # the outage, in which it starts a job that it had fetched ahead
        redis.start()
        assert answer(broker, job(blobs, id="after")).kind == "smoke"


def test_a_missing_setting_is_named():
    done = subprocess.run(COMMAND, env=clean_environment(TINYSHIP_BLOBS="x"), capture_output=True, text=True)
    assert done.returncode == 2
    assert "TINYSHIP_BROKER" in done.stderr
    assert "Traceback" not in done.stderr
