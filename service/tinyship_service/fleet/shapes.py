"""Labels and versions, as requests give them."""

import unicodedata
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints

from tinyship_protocol.documents import MAX_GROUP
from tinyship_service.shapes import Line, Name, Version

MAX_LABELS = 32


def label_key(text: object) -> object:
    """`Site Name` and `site_name` are one key, however a spreadsheet or a shell had it."""
    return "_".join(text.lower().split()) if isinstance(text, str) else text


LabelKey = Annotated[Name, BeforeValidator(label_key)]
LabelValue = Annotated[
    Line,
    StringConstraints(strip_whitespace=True, min_length=1, max_length=200),
    AfterValidator(lambda text: unicodedata.normalize("NFC", text)),  # what looks the same must match
]
Labels = Annotated[dict[LabelKey, LabelValue], Field(max_length=MAX_LABELS)]
Versions = Annotated[dict[Name, Version], Field(min_length=1, max_length=MAX_GROUP)]
