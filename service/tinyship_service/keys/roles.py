"""The four kinds of key. No process reads a key that is not its own, and none reads a root after setup."""

from enum import StrEnum

from tinyship_protocol.documents import Trust


class Role(StrEnum):
    ROOT = "root"
    RELEASE = "release"
    DIRECTOR = "director"
    LOG = "log"

    def keys(self, trust: Trust) -> tuple[bytes, ...]:
        named: tuple[bytes, ...] = getattr(trust, f"{self}_keys")
        return named


ONLINE = (Role.RELEASE, Role.DIRECTOR, Role.LOG)
COORDINATORS = (Role.RELEASE, Role.LOG)
