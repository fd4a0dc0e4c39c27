"""The profiles that the server holds."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from tinyship_gate.profile import DEFAULT, Profile
from tinyship_service.database import Transaction
from tinyship_service.errors import NotFound
from tinyship_service.releases.tables import ProfileRow


def get(session: Session, name: str) -> Profile:
    row = session.get(ProfileRow, name)
    if row is None:
        known = ", ".join(session.scalars(select(ProfileRow.name).order_by(ProfileRow.name).limit(20)))
        raise NotFound(f"There is no profile named {name!r}. Use one of {known}, or `tinyship profile add`.")
    return Profile.model_validate(row.content)


def everything(session: Session) -> dict[str, Profile]:
    rows = session.scalars(select(ProfileRow).order_by(ProfileRow.name))
    return {row.name: Profile.model_validate(row.content) for row in rows}


def store(tx: Transaction, profile: Profile) -> None:
    content = profile.model_dump(mode="json", exclude_defaults=True)
    tx.merge(ProfileRow(name=profile.name, content=content, updated_by=tx.actor, updated_at=tx.now))
    tx.announce()


def ensure_default(tx: Transaction) -> None:
    tx.lock("releases")
    if tx.get(ProfileRow, DEFAULT.name) is None:
        store(tx, DEFAULT)
