from sqlalchemy.orm import Mapped, mapped_column

from tinyship_service.database import Table


class TrustRow(Table):
    """Every version that was ever in force. None is removed: a sleeping device needs them all."""

    __tablename__ = "trust"

    version: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    fingerprint: Mapped[bytes] = mapped_column(unique=True)
    signed: Mapped[bytes]
    created_at: Mapped[float]


class KeyRow(Table):
    """A key that a server process made, or is asked to make. Only its public half is here."""

    __tablename__ = "keys"

    id: Mapped[int] = mapped_column(primary_key=True)
    role: Mapped[str]
    asked_by: Mapped[str]
    public_key: Mapped[bytes | None]
    voucher: Mapped[bytes | None]
    trouble: Mapped[str | None]
    # For the first root key: where it lies, until it is taken off the server.
    path: Mapped[str | None]


class ImportRow(Table):
    """A signed trust document on its way to the coordinator, which puts it in force or refuses it."""

    __tablename__ = "trust_imports"

    id: Mapped[int] = mapped_column(primary_key=True)
    signed: Mapped[bytes]
    asked_by: Mapped[str]
    # Releases that were first signed at or after this entry are revoked instead of signed again.
    distrust_from: Mapped[int | None]
    decided_at: Mapped[float | None]
    trouble: Mapped[str | None]
    signed_again: Mapped[list[str]] = mapped_column(default=list)
    revoked: Mapped[list[str]] = mapped_column(default=list)

    @property
    def done(self) -> bool:
        return self.decided_at is not None
