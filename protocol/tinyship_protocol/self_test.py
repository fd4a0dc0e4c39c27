"""The self-test that a release carries, so that a trial needs no network."""

from dataclasses import dataclass
from typing import Annotated

from tinyship_protocol.cbor import U32, Within, key


@dataclass(frozen=True, slots=True, kw_only=True)
class SelfTest:
    seed: U32 = key(1)
    expected: Annotated[bytes, Within(0, 1024)] = key(2)
