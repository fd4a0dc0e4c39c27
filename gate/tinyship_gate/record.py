"""The base of the gate's stored and transmitted types."""

from pydantic import BaseModel, BeforeValidator, ConfigDict

# For a word that people type in either case.
LOWER_CASE = BeforeValidator(lambda word: word.lower() if isinstance(word, str) else word)


class Record(BaseModel):
    # Validators are built at first use, so a command pays only for the types that it touches.
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)
