"""What anyone may know of the keys."""

from datetime import datetime

from pydantic import Field
from sqlalchemy import select
from sqlalchemy.orm import Session

from tinyship_protocol.cose import key_id
from tinyship_protocol.log.checkpoint import to_base64
from tinyship_service.keys import trust
from tinyship_service.keys.roles import Role
from tinyship_service.keys.tables import KeyRow, TrustRow
from tinyship_service.shapes import View


class Key(View):
    id: str
    role: Role
    public_key: str = Field(description="In hex.")
    added_in: int = Field(description="A trust version.")
    added_at: datetime
    dropped_in: int | None = None


class Keys(View):
    trust_version: int
    fingerprint: str
    epoch: int
    root_threshold: int
    root_file: str | None = Field(description="Where the first root key lies, until it is taken away.")
    keys: list[Key]
    documents: list[str] = Field(description="Every trust version as devices get it, in base64.")


def of(session: Session) -> Keys:
    rows = session.scalars(select(TrustRow).order_by(TrustRow.version)).all()
    keys: dict[bytes, Key] = {}
    for row in rows:
        current = trust.read(row.signed).document
        named = {key: role for role in Role for key in role.keys(current)}
        for key in keys.keys() - named.keys():
            keys[key].dropped_in = keys[key].dropped_in or row.version
        for key, role in named.items():
            first = {"added_in": row.version, "added_at": row.created_at}
            keys.setdefault(
                key,
                Key.model_validate({"id": key_id(key).hex(), "role": role, "public_key": key.hex(), **first}),
            )
    return Keys(
        trust_version=current.version,
        fingerprint=rows[-1].fingerprint.hex(),
        epoch=current.epoch,
        root_threshold=current.root_threshold,
        root_file=session.scalar(select(KeyRow.path).where(KeyRow.path.is_not(None))),
        keys=sorted(keys.values(), key=lambda key: (key.dropped_in is not None, list(Role).index(key.role))),
        documents=[to_base64(row.signed) for row in rows],
    )
