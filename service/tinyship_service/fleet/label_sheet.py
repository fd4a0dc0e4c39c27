"""Labels from a CSV file, as a spreadsheet saves it: a column of device ids, and a column for each key."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice, zip_longest
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from tinyship_protocol import names
from tinyship_service.errors import Invalid, explain
from tinyship_service.fleet.shapes import MAX_LABELS, LabelKey, LabelValue, label_key

MAX_SHEET_BYTES = 32 * 2**20
ID_HEADINGS = ("device", "device_id", "device-id", "deviceid", "id")  # in order of preference
SEPARATORS = ",;\t|"
TITLE_ROWS = 50

_KEY: TypeAdapter[str] = TypeAdapter(LabelKey)
_VALUE: TypeAdapter[str] = TypeAdapter(LabelValue)
_is_id = re.compile(names.DEVICE_ID).fullmatch


class Header(NamedTuple):
    line: int
    separator: str
    cells: list[str]
    keys: list[str]  # empty for a column with no heading
    id_column: int


def read(data: bytes) -> dict[str, dict[str, str]]:
    """Each device's labels. An empty cell says nothing, so it never removes a label."""
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise Invalid('The file is not UTF-8 text. In the spreadsheet, save it as "CSV UTF-8".') from None
    header = _header(text)
    labels: dict[str, dict[str, str]] = {}
    spellings: dict[tuple[str, str], str] = {}
    for line, cells in _rows(text, header.separator, strict=True):
        if line > header.line and any(cells) and cells != header.cells:
            device, found = _row(line, cells, header)
            for key, value in found.items():
                if (first := spellings.setdefault((key, value.casefold()), value)) != value:
                    raise Invalid(
                        f"Line {line} spells the {key} {first!r} as {value!r}. Choose one spelling."
                    )
                if labels.setdefault(device, {}).setdefault(key, value) != value:
                    raise Invalid(f"Line {line} gives {device} another {key} than an earlier line does.")
    if not labels:
        raise Invalid(f"The file has no labels below its header in line {header.line}.")
    return labels


def _rows(text: str, separator: str, strict: bool) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=strict
    )
    try:
        for cells in reader:
            yield reader.line_num, [cell.strip() for cell in cells]
    except csv.Error as error:
        raise Invalid(f"Line {reader.line_num} is not valid CSV: {error}. Look for a stray quote.") from None


def _header(text: str) -> Header:
    """The first row that has a heading for ids and one more. It also tells the separator."""
    found = []
    for separator in SEPARATORS:
        for line, cells in islice(_rows(text[: 2**16], separator, strict=False), TITLE_ROWS):
            keys = [str(label_key(cell)) for cell in cells]
            heading = next((each for each in ID_HEADINGS if each in keys), None)
            if heading and sum(map(bool, keys)) > 1:
                found.append(Header(line, separator, cells, keys, keys.index(heading)))
    if not found:
        raise Invalid(
            "The file has no header. It needs a row such as `device,ring,site`, above one for each device."
        )
    header = min(found, key=lambda each: each.line)
    named = [key for key in header.keys if key]
    if len(named) > MAX_LABELS + 1:
        raise Invalid(
            f"The file has {len(named) - 1} label columns, and a device may have {MAX_LABELS} labels."
        )
    for key in named:
        _checked(_KEY, key, f"The heading {key[:80]!r}")
        if named.count(key) > 1:
            raise Invalid(f"The header has two columns named {key}. Remove or rename one.")
    return header


def _row(line: int, cells: list[str], header: Header) -> tuple[str, dict[str, str]]:
    device, labels = "", {}
    for column, (key, cell) in enumerate(zip_longest(header.keys, cells, fillvalue="")):
        if column == header.id_column:
            device = cell
        elif cell and not key:
            raise Invalid(f"Line {line} has a value in column {column + 1}, which has no heading.")
        elif cell:
            labels[key] = _checked(_VALUE, cell, f"The {key} in line {line}")
    if not _is_id(device):
        advice = "If the spreadsheet made a number of it, format the column as text."
        advice = advice if device[:1].isdigit() else "Correct it, or remove the line."
        raise Invalid(
            f"Line {line} has {repr(device[:80]) if device else 'nothing'} for a device id. {advice}"
        )
    return device, labels


def _checked(kind: TypeAdapter[str], text: str, what: str) -> str:
    try:
        return kind.validate_python(text)
    except ValidationError as error:
        raise Invalid(f"{what} is not valid: {explain(error.errors())}.") from None
