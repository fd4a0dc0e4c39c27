"""The tokens that devices enrol with. Each decides the profile and the first labels of its devices."""

import hashlib
import secrets
from datetime import datetime

from pydantic import Field
from sqlalchemy import select
from sqlalchemy.orm import Session

from tinyship_gate.profile import DEFAULT
from tinyship_protocol import messages
from tinyship_service.audit.events import Event
from tinyship_service.audit.log import record
from tinyship_service.database import Transaction
from tinyship_service.errors import NotFound
from tinyship_service.fleet.shapes import Labels
from tinyship_service.fleet.tables import DeviceRow, EnrolmentTokenRow
from tinyship_service.keys import trust
from tinyship_service.releases import profiles
from tinyship_service.shapes import Ask, DeviceId, Name, Page, Seconds, View


class NewEnrolmentToken(Ask):
    profile: Name | None = Field(None, description="Null for that of `device`, or else the default one.")
    labels: Labels = Field({})
    uses: int | None = Field(None, ge=1, le=10**9, description="Null for any number.")
    expires_in: Seconds | None = Field(86400, description="Seconds; null for never.")
    device: DeviceId | None = Field(None, description="For this id alone, once, even if it is enrolled.")


class EnrolmentToken(View):
    id: int
    profile: str
    labels: dict[str, str]
    device: str | None
    uses: int | None
    used: int
    created_by: str
    created_at: datetime
    expires_at: datetime | None
    revoked_at: datetime | None


class CreatedEnrolmentToken(EnrolmentToken):
    token: str = Field(description="The secret, shown only this once.")


def create(tx: Transaction, new: NewEnrolmentToken) -> CreatedEnrolmentToken:
    own = tx.scalar(select(DeviceRow.profile).filter_by(id=new.device))
    profile = profiles.get(tx, new.profile or own or DEFAULT.name).name
    token = messages.EnrolmentToken(secrets.token_bytes(16), trust.current(tx).id)
    row = EnrolmentTokenRow(
        secret_sha256=hashlib.sha256(token.secret).digest(),
        trust_fingerprint=token.fingerprint,
        profile=profile,
        labels=new.labels,
        device=new.device,
        uses=new.uses or (1 if new.device else None),
        used=0,
        created_by=tx.actor,
        created_at=tx.now,
        expires_at=None if new.expires_in is None else tx.now + new.expires_in,
    )
    tx.add(row)
    tx.flush()
    terms = new.model_dump(exclude_none=True) | {"profile": profile}
    record(tx, Event.ENROLMENT_TOKEN_CREATED, token=row.id, **terms)
    return CreatedEnrolmentToken(**dict(EnrolmentToken.model_validate(row)), token=str(token))


def listing(session: Session, after: int | None, limit: int) -> Page[EnrolmentToken]:
    """Newest first."""
    found = select(EnrolmentTokenRow).order_by(EnrolmentTokenRow.id.desc()).limit(limit + 1)
    rows = session.scalars(found if after is None else found.where(EnrolmentTokenRow.id < after)).all()
    items = [EnrolmentToken.model_validate(row) for row in rows[:limit]]
    return Page(items=items, next=str(items[-1].id) if len(rows) > limit else None)


def revoke(tx: Transaction, token_id: int) -> EnrolmentToken:
    row = tx.get(EnrolmentTokenRow, token_id, with_for_update=True)
    if row is None:
        raise NotFound(f"There is no enrolment token {token_id}. See `tinyship enroll-token list`.")
    if row.revoked_at is None:
        row.revoked_at = tx.now
        record(tx, Event.ENROLMENT_TOKEN_REVOKED, token=row.id)
    return EnrolmentToken.model_validate(row)
