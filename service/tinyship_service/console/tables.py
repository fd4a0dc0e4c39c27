from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from tinyship_service.database import Table


class PassRow(Table):
    """A secret that stands for a token in a browser: a session's cookie, or the code of a sign-in link."""

    __tablename__ = "console_passes"

    secret_sha256: Mapped[bytes] = mapped_column(primary_key=True)
    kind: Mapped[str]
    token_id: Mapped[int] = mapped_column(ForeignKey("tokens.id"))
    expires_at: Mapped[float] = mapped_column(index=True)
