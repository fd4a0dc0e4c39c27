"""What was revoked after a backup stays revoked, if the database that it replaces can still be read."""

from typing import NamedTuple

from sqlalchemy import select
from sqlalchemy.exc import DBAPIError

from tinyship_service.audit.events import Event
from tinyship_service.audit.log import record
from tinyship_service.auth.tables import TokenRow
from tinyship_service.database import Transaction
from tinyship_service.fleet import changes, enrolment_tokens
from tinyship_service.fleet.tables import DeviceRow, EnrolmentTokenRow, Presence
from tinyship_service.releases import verdicts
from tinyship_service.releases.tables import ReleaseRow, Status
from tinyship_service.server import Server


class Revoked(NamedTuple):
    """By hashes, since an earlier restore may have given a row's id to something else."""

    tokens: set[bytes]
    enrolment_tokens: set[bytes]
    credentials: set[bytes]
    releases: dict[tuple[str, str, str, str], str | None]  # the reason, by `_RELEASE`


_RELEASE = ReleaseRow.model, ReleaseRow.version, ReleaseRow.profile, ReleaseRow.sha256


def read(server: Server) -> Revoked | None:
    tokens = select(TokenRow.secret_sha256).where(TokenRow.revoked_at.is_not(None))
    enrolling = select(EnrolmentTokenRow.secret_sha256).where(EnrolmentTokenRow.revoked_at.is_not(None))
    retired = select(DeviceRow.credential_sha256).filter_by(presence=Presence.RETIRED)
    releases = select(*_RELEASE, ReleaseRow.revoked_because).filter_by(status=Status.REVOKED)
    try:
        with server.read() as session:
            if session.scalar(select(TokenRow.id).limit(1)) is None:
                return None  # a start after the file was lost made this one
            return Revoked(
                set(session.scalars(tokens)),
                set(session.scalars(enrolling)),
                set(session.scalars(retired)),
                {(m, v, p, sha256): why for m, v, p, sha256, why in session.execute(releases)},
            )
    except DBAPIError:
        return None


def repeat(tx: Transaction, revoked: Revoked) -> list[str]:
    """Returns what it revoked, in words."""
    done = []
    for token in tx.scalars(select(TokenRow).filter_by(revoked_at=None)).all():
        if token.secret_sha256 in revoked.tokens:  # even the last admin's: the restore makes another
            token.revoked_at = tx.now
            record(tx, Event.TOKEN_REVOKED, name=token.name)
            done.append(f"token {token.name}")
    for enrolling in tx.scalars(select(EnrolmentTokenRow).filter_by(revoked_at=None)).all():
        if enrolling.secret_sha256 in revoked.enrolment_tokens:
            done.append(f"enrolment token {enrolment_tokens.revoke(tx, enrolling.id).id}")
    in_service = select(DeviceRow.id, DeviceRow.credential_sha256).where(
        DeviceRow.presence != Presence.RETIRED
    )
    for device in [name for name, credential in tx.execute(in_service) if credential in revoked.credentials]:
        done.append(f"device {changes.retire(tx, device).id}")
    for release in tx.scalars(
        select(ReleaseRow).where(ReleaseRow.status.in_((Status.CHECKING, Status.SIGNED)))
    ).all():
        if (key := (release.model, release.version, release.profile, release.sha256)) in revoked.releases:
            verdicts.revoke(tx, release.id, revoked.releases[key] or "")
            done.append(f"release {release.label} for profile {release.profile}")
    return done
