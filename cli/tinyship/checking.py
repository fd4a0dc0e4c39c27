"""The whole gate on this machine, with no server: the same checks that a release must pass."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from tinyship.errors import TinyshipError
from tinyship_gate import static as static_gate
from tinyship_gate.limits import MAX_MODEL_BYTES, MAX_PROFILE_BYTES
from tinyship_gate.profile import DEFAULT, Profile, ProfileError, parse_profile
from tinyship_gate.report import Report
from tinyship_gate.smoke import Thresholds

if TYPE_CHECKING:
    from tinyship_worker.smoke.accuracy import Exam

Source = str | os.PathLike[str] | bytes | bytearray | memoryview


def check(
    path_or_bytes: Source,
    profile: Source | Profile | None = None,
    static: bool = False,
    *,
    name: str | None = None,
    evaluation: Source | None = None,
    min_accuracy: float | None = None,
    max_error: float | None = None,
) -> Report:
    """A report with `.passed` and `.findings`. A bad model is a finding; any other trouble a TinyshipError.

    `profile` is a TOML file, and `name` says which of its models this is. With `static` the model is not
    run. `evaluation` is an .npz file, on which the model is held to `min_accuracy` or `max_error`.
    """
    profile = load_profile(profile)
    if name is None and len(profile.models) > 1:
        raise TinyshipError(
            f"The profile {profile.name!r} has several models. Say which this is with --name: "
            f"{', '.join(profile.models)}."
        )
    if evaluation is None and (min_accuracy, max_error) != (None, None):
        raise TinyshipError(
            "A minimum accuracy or a maximum error needs an evaluation set: add --eval FILE.npz."
        )
    if evaluation is not None and static:
        raise TinyshipError("An evaluation set needs the model to be run: leave out --static.")
    data = _read(path_or_bytes, MAX_MODEL_BYTES)
    if static:
        return static_gate.check(data, profile, name)
    exam = None if evaluation is None else _exam(evaluation, min_accuracy, max_error)
    return _check_and_run(data, profile, name, exam)


def load_profile(profile: Source | Profile | None) -> Profile:
    if profile is None or isinstance(profile, Profile):
        return profile or DEFAULT
    try:
        return parse_profile(_read(profile, MAX_PROFILE_BYTES))
    except ProfileError as error:
        raise TinyshipError(str(error)) from None


def _check_and_run(data: bytes, profile: Profile, name: str | None, exam: "Exam | None") -> Report:
    from tinyship_worker.sandbox.client import SandboxError
    from tinyship_worker.smoke import procedure

    if profile.runtime not in procedure.available():
        raise TinyshipError(
            f"This machine has no {profile.runtime} runtime to run the model on. Check it with --static, "
            'against a profile with runtime = "litert", or publish it to a server with a Linux x86-64 worker.'
        )
    procedure.warm(profile.runtime)
    report = static_gate.check(data, profile, name)
    if not report.passed:
        return report
    try:
        verdict = procedure.smoke_test(data, profile, name, exam)
    except SandboxError as error:
        raise TinyshipError(
            f"The smoke test could not be run: {error}. Try again, or use --static."
        ) from None
    return report.model_copy(update={"findings": report.findings + verdict.findings, "smoke": verdict.smoke})


def _exam(evaluation: Source, min_accuracy: float | None, max_error: float | None) -> "Exam":
    from tinyship_gate.evaluation import MAX_EVALUATION_BYTES, EvaluationError, read_evaluation
    from tinyship_worker.smoke.accuracy import Exam

    try:
        samples = read_evaluation(_read(evaluation, MAX_EVALUATION_BYTES))
        return Exam(samples, Thresholds(min_accuracy=min_accuracy, max_error=max_error))
    except EvaluationError as error:
        raise TinyshipError(str(error)) from None
    except ValueError:
        raise TinyshipError("A minimum accuracy is from 0 to 1, and a maximum error is 0 or more.") from None


def _read(source: Source, limit: int) -> bytes:
    """One byte past the limit is enough to be refused."""
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    try:
        with Path(source).open("rb") as file:
            return file.read(limit + 1)
    except OSError as error:
        raise TinyshipError(f"Cannot read {os.fspath(source)}: {error.strerror}.") from None
