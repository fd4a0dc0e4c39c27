"""Changing what models are held to: a profile, or a model's evaluation set.

A release that is still checking starts over under the new standard, so none is signed under an old one.
"""

from typing import Self

from pydantic import Field, model_validator
from sqlalchemy import select
from sqlalchemy.orm import Session

from tinyship_gate import static
from tinyship_gate.evaluation import read_evaluation
from tinyship_gate.profile import Profile, ProfileError, parse_profile
from tinyship_gate.smoke import arena_findings
from tinyship_protocol.messages import MAX_MODELS
from tinyship_service.audit.events import Event
from tinyship_service.audit.log import record
from tinyship_service.database import Transaction
from tinyship_service.errors import Conflict, Invalid, NotFound
from tinyship_service.releases import catalog, profiles, publishing, verdicts
from tinyship_service.releases.tables import EvaluationRow, ProfileRow, ReleaseRow, Status
from tinyship_service.server import Server
from tinyship_service.shapes import Ask, View
from tinyship_worker.blobs import BlobDamaged


class ProfileChange(View):
    name: str
    sha256: str
    changed: bool
    unfit: list[catalog.Release] = Field(
        description="Signed releases that do not fit it, and are not offered."
    )


class Thresholds(Ask):
    min_accuracy: float | None = Field(None, ge=0, le=1)
    max_error: float | None = Field(None, ge=0)
    max_drop: float | None = Field(None, ge=0, description="From the release now deployed.")

    @model_validator(mode="after")
    def _one_measure(self) -> Self:
        if self.min_accuracy is not None and self.max_error is not None:
            raise ValueError("a set has labels (min_accuracy) or targets (max_error), not both")
        return self


class EvaluationSet(View):
    model: str
    sha256: str
    min_accuracy: float | None
    max_error: float | None
    max_drop: float | None


def set_profile(server: Server, actor: str, toml: bytes) -> ProfileChange:
    try:
        profile = parse_profile(toml)
    except ProfileError as cause:
        raise Invalid(str(cause)) from None
    if len(profile.models) > MAX_MODELS:
        raise Invalid(
            f"A device holds at most {MAX_MODELS} models; this profile lists {len(profile.models)}."
        )
    with server.write(actor) as tx:
        tx.lock("releases")
        old = profiles.get(tx, profile.name) if tx.get(ProfileRow, profile.name) else None
        if old and old.runtime != profile.runtime:
            raise Conflict(
                f"Profile {old.name} is for the {old.runtime} runtime, which its devices and releases "
                f'rely on. Give the new one another name, and add replaces = ["{old.name}"].'
            )
        releases = select(ReleaseRow).filter_by(profile=profile.name).order_by(ReleaseRow.id)
        if profile != old:
            profiles.store(tx, profile)
            content = profile.model_dump(mode="json", exclude_defaults=True)
            record(
                tx,
                Event.PROFILE_CHANGED,
                profile=profile.name,
                profile_sha256=profile.sha256,
                content=content,
            )
            for release in tx.scalars(releases.filter_by(status=Status.CHECKING)).all():
                _start_over(server, tx, release)
        signed = tx.scalars(releases.filter_by(status=Status.SIGNED)).all()
        for release in signed:
            _recheck(server, tx, release, profile)
        unfit = [catalog.Release.model_validate(release) for release in signed if release.unfit]
        return ProfileChange(name=profile.name, sha256=profile.sha256, changed=profile != old, unfit=unfit)


def set_evaluation(
    server: Server, actor: str, model: str, thresholds: Thresholds, npz: bytes
) -> EvaluationSet:
    try:
        read_evaluation(npz)
    except ValueError as cause:
        raise Invalid(str(cause)) from None
    fields = {"model": model, "sha256": server.blobs.put(npz), **thresholds.model_dump()}
    with server.write(actor) as tx:
        tx.lock("releases")
        tx.merge(EvaluationRow(**fields))
        record(tx, Event.EVALUATION_CHANGED, **fields)
        _start_model_over(server, tx, model)
    return EvaluationSet.model_validate(fields)


def remove_evaluation(server: Server, actor: str, model: str) -> EvaluationSet:
    with server.write(actor) as tx:
        tx.lock("releases")
        row = tx.get(EvaluationRow, model)
        if row is None:
            raise NotFound(f"Model {model} has no evaluation set. See `tinyship eval list`.")
        tx.delete(row)
        record(tx, Event.EVALUATION_CHANGED, model=model, removed=True)
        _start_model_over(server, tx, model)
        return EvaluationSet.model_validate(row)


def evaluations(session: Session) -> list[EvaluationSet]:
    rows = session.scalars(select(EvaluationRow).order_by(EvaluationRow.model))
    return [EvaluationSet.model_validate(row) for row in rows]


def _start_model_over(server: Server, tx: Transaction, model: str) -> None:
    for release in tx.scalars(select(ReleaseRow).filter_by(model=model, status=Status.CHECKING)).all():
        _start_over(server, tx, release)


def _start_over(server: Server, tx: Transaction, release: ReleaseRow) -> None:
    if (data := verdicts.stored_bytes(server, tx, release)) is not None:
        profile = profiles.get(tx, release.profile)
        contract = catalog.contract(tx, release.model, release.profile)
        publishing.start_checking(
            server, tx, release, profile, static.check(data, profile, release.model, contract)
        )


def _recheck(server: Server, tx: Transaction, release: ReleaseRow, profile: Profile) -> None:
    contract = catalog.contract(tx, release.model, release.profile)
    try:
        findings = static.check(server.blobs.get(release.sha256), profile, release.model, contract).findings
        if smoke := catalog.report_of(release).smoke:
            findings = [*findings, *arena_findings(smoke, profile, release.model)]
        unfit = " ".join(finding.message for finding in findings if finding.severity == "error") or None
    except BlobDamaged:
        unfit = "Its stored bytes are damaged. Publish the same file again, then add the profile again."
    if unfit != release.unfit:
        release.unfit = unfit
        verdicts.record_about(tx, Event.RELEASE_RECHECKED, release, fits=unfit is None, reason=unfit)
        tx.announce()
