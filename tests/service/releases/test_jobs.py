from sqlalchemy import select

from tinyship_service import coordinator
from tinyship_service.releases import jobs
from tinyship_service.releases.tables import JobRow
from tinyship_worker.jobs import JobFailed, WorkerAlive


def heartbeat(bench, runtimes=("tflm", "litert"), holding=(), full=False):
    coordinator.take(
        bench.server, WorkerAlive(worker="w", runtimes=list(runtimes), jobs=list(holding), full=full)
    )


def attempts(bench):
    jobs.send_again(bench.server)
    with bench.server.read() as session:
        return session.scalars(select(JobRow.attempts)).one()


def test_job_of_a_lost_worker_is_sent_again_and_is_no_verdict(bench):
    release = bench.upload().json()
    for attempt in range(2, 12):
        bench.clock.advance(jobs.LONGEST_RETRY_SECONDS)
        heartbeat(bench)
        assert attempts(bench) == attempt
    bench.work()
    assert bench.call("GET", f"/releases/{release['id']}")["status"] == "signed"


def test_job_that_a_worker_holds_is_not_sent_again(bench):
    bench.upload()
    (job,) = bench.owed()
    for _ in range(3):
        bench.clock.advance(jobs.LONGEST_QUEUE_SECONDS)
        heartbeat(bench, holding=[job.id])
        assert attempts(bench) == 1


def test_lost_job_waits_only_behind_a_worker_that_is_full(bench):
    bench.upload()
    for full, expected in ((True, 1), (False, 2)):
        bench.clock.advance(jobs.LEASE_SECONDS)
        heartbeat(bench, holding=["another"], full=full)
        assert attempts(bench) == expected


def test_release_says_that_no_worker_has_its_runtime(bench):
    release = bench.upload().json()
    bench.clock.advance(60)
    heartbeat(bench, runtimes=["litert"])

    shown = bench.call("GET", f"/releases/{release['id']}")

    assert (shown["status"], shown["blocked"]) == ("checking", True)
    assert "No worker has the tflm runtime" in shown["waiting"]
    assert attempts(bench) == 1


def test_trouble_on_a_worker_is_shown_and_is_no_verdict(bench):
    release = bench.upload().json()
    heartbeat(bench)
    coordinator.take(bench.server, JobFailed(id=bench.owed()[0].id, reason="out of disk"))
    shown = bench.call("GET", f"/releases/{release['id']}")
    assert shown["status"] == "checking"
    assert "out of disk" in shown["waiting"]


def test_an_answer_that_cannot_be_taken_costs_no_other_answer(bench, monkeypatch):
    ids = [bench.upload(version=version).json()["id"] for version in "12"]
    first, second = map(bench.answer, bench.owed())
    answers = [first.model_copy(update={"self_test": "00"}), second]
    monkeypatch.setattr(bench.server.broker, "receive", lambda timeout: answers)

    coordinator.listen(bench.server)

    assert [bench.call("GET", f"/releases/{n}")["status"] for n in ids] == ["checking", "signed"]
