"""The base of the gate's stored and transmitted types."""

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    # Validators are built at first use, so a command pays only for the types that it touches.
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)
