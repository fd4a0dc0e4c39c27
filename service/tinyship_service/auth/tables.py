from sqlalchemy.orm import Mapped, mapped_column

from tinyship_service.database import Table


class TokenRow(Table):
    __tablename__ = "tokens"

    id: Mapped[int] = mapped_column(primary_key=True)
    # Never reused, even after revocation, so a name in the log stands for one token.
    name: Mapped[str] = mapped_column(unique=True)
    role: Mapped[str]
    secret_sha256: Mapped[bytes] = mapped_column(unique=True)
    created_by: Mapped[str]
    created_at: Mapped[float]
    expires_at: Mapped[float | None]
    revoked_at: Mapped[float | None]
