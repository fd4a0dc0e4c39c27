"""Which stage a device falls in: one multiplicative hash, the same in Python and in SQL."""

import hashlib
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from sqlalchemy import ColumnElement, SQLColumnExpression, case

PRIME = 2**31 - 1  # the product of two lots fits a signed 64-bit integer


def draw(name: str) -> int:
    """The lot of a device or of a rollout."""
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:8]) % (PRIME - 1) + 1


@dataclass(frozen=True, slots=True)
class Cohorts:
    lot: int
    ends: tuple[int, ...]  # of each stage; the last is PRIME

    @classmethod
    def of(cls, rollout_id: int, stages: Sequence[float]) -> Self:
        return cls(draw(f"rollout {rollout_id}"), tuple(round(PRIME * percent / 100) for percent in stages))

    def stage(self, lot: int) -> int:
        return bisect_right(self.ends, lot * self.lot % PRIME)

    def stage_in_sql(self, lot: SQLColumnExpression[int]) -> ColumnElement[int]:
        place = lot * self.lot % PRIME
        return case(*((place < end, stage) for stage, end in enumerate(self.ends)))
