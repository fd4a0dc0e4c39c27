"""Roles. Every role may read; publishing and rolling out are separate duties; an admin has all."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Self

from tinyship_service.errors import Forbidden


class Role(StrEnum):
    VIEWER = "viewer"
    PUBLISHER = "publisher"
    OPERATOR = "operator"
    ADMIN = "admin"


@dataclass(frozen=True)
class Caller:
    token_id: int
    name: str
    role: Role

    @property
    def actor(self) -> str:
        """How the audit log names this caller. The prefix keeps a token from passing for a device."""
        return f"token:{self.name}"

    def may(self, role: Role) -> bool:
        return role is Role.VIEWER or self.role in (role, Role.ADMIN)

    def require(self, role: Role) -> Self:
        if not self.may(role):
            raise Forbidden(
                f"This needs the {role} role, and token {self.name!r} has the {self.role} role. "
                f"An admin can run `tinyship token create NAME --role {role}`."
            )
        return self
