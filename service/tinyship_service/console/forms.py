"""From what a person typed to the requests that the API takes, which then do all the checking."""

import re
from collections.abc import Mapping
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from tinyship_service.errors import Invalid, explain

Asked = TypeVar("Asked", bound=BaseModel)
PAGE_SIZE = 50


def ask(kind: type[Asked], fields: Mapping[str, object], **more: object) -> Asked:
    try:
        return kind.model_validate({**fields, **more})
    except ValidationError as error:
        raise Invalid(explain(error.errors())) from None


def lines(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if line.strip()]


def words(text: str) -> list[str]:
    return re.findall(r"[^\s,;%]+", text)


def labels(text: str) -> list[str]:
    """`site=New York, ring=beta`. A value may hold commas and spaces, so only a next key ends it."""
    return [each for each in re.split(r"[\s,;]+(?=[\w.-]+=)", re.sub(r" ?= ?", "=", text)) if each]


def mapping(pairs: list[str], separator: str, example: str) -> dict[str, str]:
    found = {key: value for key, _, value in (pair.partition(separator) for pair in pairs)}
    if len(found) < len(set(pairs)) or not all(found.values()):
        raise Invalid(f"Give each name once and with its value, as in {example}.")
    return found


def versions(fields: Mapping[str, str]) -> dict[str, str]:
    """The chosen release, and the others of its `together` group."""
    return mapping(words(f"{fields.get('release', '')} {fields.get('together', '')}"), "@", "wakeword@1.2.0")
