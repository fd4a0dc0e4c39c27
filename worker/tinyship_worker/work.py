"""From a job to its answer. Trouble of the worker's own is an answer too, and never a verdict."""

import logging

from tinyship_gate.evaluation import read_evaluation
from tinyship_gate.smoke import Smoke, Thresholds
from tinyship_protocol import cbor
from tinyship_worker import delta
from tinyship_worker.blobs import BlobError, Blobs
from tinyship_worker.jobs import DeltaJob, DeltaResult, Job, JobFailed, Message, SmokeJob, SmokeResult
from tinyship_worker.sandbox.client import SandboxError
from tinyship_worker.smoke import accuracy
from tinyship_worker.smoke.procedure import smoke_test

log = logging.getLogger(__name__)


def perform(job: Job, blobs: Blobs) -> Message:
    try:
        return _smoke(job, blobs) if isinstance(job, SmokeJob) else _delta(job, blobs)
    except (BlobError, SandboxError) as error:
        log.warning("The job for %s failed: %s", job.sha256[:12], error)
        return JobFailed(id=job.id, reason=str(error)[:500])
    except Exception as error:
        log.exception("The job for %s failed", job.sha256[:12])
        return JobFailed(id=job.id, reason=repr(error)[:500])


def _smoke(job: SmokeJob, blobs: Blobs) -> SmokeResult:
    verdict = smoke_test(blobs.get(job.sha256), job.profile, job.model, _exam(job, blobs))
    if verdict.smoke.not_run:
        verdict.findings.append(accuracy.unchecked("the model was not run"))
    elif verdict.self_test and not job.evaluation:
        verdict.findings.append(accuracy.unchecked(f"{job.model} has no evaluation set"))
    elif verdict.self_test and not _held_to_a_bound(verdict.smoke):
        verdict.findings.append(
            accuracy.unchecked("it was scored, but had no bound or deployed release to meet")
        )
    return SmokeResult(
        id=job.id,
        sha256=job.sha256,
        findings=verdict.findings,
        smoke=verdict.smoke,
        self_test=cbor.encode(verdict.self_test).hex() if verdict.self_test else None,
        arena=verdict.smoke.arena or 0,
        unrunnable=list(verdict.smoke.not_run),
    )


def _held_to_a_bound(smoke: Smoke) -> bool:
    bounds = smoke.thresholds or Thresholds()
    return any(bound is not None for bound in (bounds.min_accuracy, bounds.max_error, smoke.baseline))


def _exam(job: SmokeJob, blobs: Blobs) -> accuracy.Exam | None:
    if job.evaluation is None:
        return None
    thresholds = Thresholds(**job.evaluation.model_dump(exclude={"sha256"}))
    compared = job.baseline_sha256 if thresholds.max_drop is not None else None
    samples = read_evaluation(blobs.get(job.evaluation.sha256))
    return accuracy.Exam(samples, thresholds, blobs.get(compared) if compared else None)


def _delta(job: DeltaJob, blobs: Blobs) -> DeltaResult:
    patch = delta.make(blobs.get(job.base_sha256) if job.base_sha256 else None, blobs.get(job.sha256))
    return DeltaResult(
        id=job.id,
        sha256=job.sha256,
        base_sha256=job.base_sha256,
        patch_sha256=blobs.put(patch.data),
        size=len(patch.data),
        related=patch.related,
    )
