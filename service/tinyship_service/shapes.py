"""The types that the API, the command and the console share across features."""

from typing import Annotated, Generic, TypeVar

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

from tinyship_protocol import names

T = TypeVar("T")

Name = Annotated[str, StringConstraints(pattern=f"^{names.NAME}$")]
Version = Annotated[str, StringConstraints(pattern=f"^{names.VERSION}$")]
DeviceId = Annotated[str, StringConstraints(pattern=f"^{names.DEVICE_ID}$")]
Sha256 = Annotated[str, StringConstraints(pattern="^[0-9a-f]{64}$")]
# One line of anyone's text. PostgreSQL cannot store NUL, and no control character belongs in a name.
Line = Annotated[str, StringConstraints(max_length=500, pattern=r"^[^\x00-\x1f\x7f]*$")]
RowId = Annotated[int, Field(ge=0, le=2**53)]
Seconds = Annotated[int, Field(ge=0, le=10 * 366 * 86400)]
PageSize = Annotated[int, Field(ge=1, le=1000)]


class View(BaseModel):
    """A result. It reads a row's attributes, and a `datetime` field takes seconds since the epoch."""

    model_config = ConfigDict(from_attributes=True)


class Ask(BaseModel):
    """A request. A mistyped key is an error, never ignored."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Page(View, Generic[T]):
    items: list[T]
    next: str | None = Field(None, description="Pass as `after` for the next page; null on the last.")


class Problem(View):
    detail: str
