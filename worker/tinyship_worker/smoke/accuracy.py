"""Holds a model to its evaluation set, and to the release that it would replace."""

from collections.abc import Iterator
from dataclasses import dataclass

from tinyship_gate.evaluation import EvaluationSet
from tinyship_gate.findings import Finding, error, note, warning
from tinyship_gate.reader import read
from tinyship_gate.smoke import Score, Thresholds
from tinyship_worker.smoke import scoring, stimulus
from tinyship_worker.smoke.subject import Failed, Subject, result

CPU_SECONDS = 600  # for one model on the whole set

_WHERE = "evaluation set"
_RETRAIN = (
    "Train or calibrate the model again, and check that the set is preprocessed as its training data was."
)
_SET_AGAIN = "Give it a set that suits it, with `tinyship eval set`."
_SLACK = 1e-9  # 0.9 - 0.85 is more than 0.05 in floating point


@dataclass(frozen=True, slots=True)
class Exam:
    samples: EvaluationSet
    thresholds: Thresholds
    baseline: bytes | None = None  # the release now deployed


@dataclass(frozen=True, slots=True)
class Marks:
    score: Score
    baseline: Score | None
    findings: list[Finding]


def judge(exam: Exam, subject: Subject) -> Marks:
    score = _score(subject, exam.samples)
    findings = list(_against_bounds(score, exam.thresholds))
    baseline = None
    if exam.baseline is not None:
        try:
            baseline = _score(subject.beside(read(exam.baseline)), exam.samples)
        except Failed as failed:  # a deployed release that fails must not block the one that mends it
            message = f"The deployed release has no score to compare with. {failed}"
            findings.append(warning("accuracy-no-baseline", _WHERE, message, "Roll this one out in stages."))
    if baseline and exam.thresholds.max_drop is not None:
        findings += _against_baseline(score, baseline, exam.thresholds)
    return Marks(score, baseline, findings)


def unchecked(why: str) -> Finding:
    fix = "To hold releases to an accuracy, run `tinyship eval set NAME FILE.npz --min-accuracy A`."
    return note("accuracy-unchecked", "model", f"Its accuracy was not checked: {why}.", fix)


def _score(subject: Subject, samples: EvaluationSet) -> Score:
    all_written = not subject.announced
    arguments = (
        stimulus.keeps_state(subject.model),
        all_written,
        samples.inputs,
        samples.targets,
        samples.classes,
    )
    outcome = subject.run(scoring.score, subject.roomy_arena, *arguments, cpu_seconds=CPU_SECONDS)
    if outcome.ending == "out of time":
        message = (
            f"Running the model on all {samples.samples:,} samples took over {CPU_SECONDS} s of CPU time."
        )
        raise Failed(error("evaluation-timeout", _WHERE, message, "Keep fewer samples in the set."))
    answer = result(outcome, CPU_SECONDS)
    if "mismatch" in answer:
        raise Failed(_mismatch(answer["mismatch"]))
    return Score.model_validate(answer["score"])


def _mismatch(why: str) -> Finding:
    return error("evaluation-mismatch", _WHERE, f"It does not fit the model: {why}.", _SET_AGAIN)


def _against_bounds(score: Score, thresholds: Thresholds) -> Iterator[Finding]:
    if (least := thresholds.min_accuracy) is not None:
        if score.accuracy is None:
            yield _mismatch("a minimum accuracy needs class labels, and the set has target values")
        elif score.accuracy < least:
            message = f"The accuracy is {score.accuracy:.2%}, under the {least:.2%} required."
            yield error("accuracy-low", _WHERE, message, _RETRAIN)
    if (most := thresholds.max_error) is not None:
        if score.error is None:
            yield _mismatch(
                "a maximum error needs targets shaped like the output, and the set has class labels"
            )
        elif score.error > most:
            message = f"The mean absolute error is {score.error:.4g}, over the {most:.4g} allowed."
            yield error("accuracy-error", _WHERE, message, _RETRAIN)


def _against_baseline(score: Score, baseline: Score, thresholds: Thresholds) -> Iterator[Finding]:
    allowed = thresholds.max_drop or 0
    if score.accuracy is not None and baseline.accuracy is not None and thresholds.max_error is None:
        if baseline.accuracy - score.accuracy > allowed + _SLACK:
            message = (
                f"The accuracy is {score.accuracy:.2%}, and the deployed one's is {baseline.accuracy:.2%}. "
                f"It may drop by {100 * allowed:g} points."
            )
            yield error("accuracy-drop", _WHERE, message, _RETRAIN)
    elif score.error is None or baseline.error is None:
        yield _mismatch("it gives this model and the deployed release no measure in common")
    elif score.error > baseline.error * (1 + allowed) + _SLACK:
        message = (
            f"The mean absolute error is {score.error:.4g}, and the deployed one's is {baseline.error:.4g}. "
            f"It may grow by {100 * allowed:g}%."
        )
        yield error("accuracy-drop", _WHERE, message, _RETRAIN)
