"""How every command speaks: text for people, or with `--json` one object a line and nothing else."""

import json
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import click

from tinyship.errors import TinyshipError

Record = Mapping[str, Any]


def _remember(context: click.Context, parameter: click.Parameter, value: bool) -> None:
    if value:
        context.meta[f"tinyship.{parameter.name}"] = True


def _flag(name: str) -> bool:
    return f"tinyship.{name}" in click.get_current_context().meta


json_option = click.option(
    "--json", is_flag=True, expose_value=False, callback=_remember, help="Print one JSON object a line."
)
yes_option = click.option(
    "--yes", "-y", is_flag=True, expose_value=False, callback=_remember, help="Do not ask first."
)


def as_json() -> bool:
    return _flag("json")


def printable(text: str) -> str:
    """Names and reasons come from models and devices: none may move the cursor or recolour a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def emit(record: Record, text: str) -> None:
    """One result."""
    click.echo(json.dumps(record) if as_json() else printable(text))


def note(text: str) -> None:
    """Progress and advice, which are not part of the result."""
    click.echo(printable(text), err=True)


def table(
    records: Iterable[Record], columns: Mapping[str, str | Callable[[Record], Any]], empty: str
) -> None:
    """Many results. A column is a key of the record or a function of it; `empty` says how to get some."""
    if as_json():
        sys.stdout.writelines(f"{json.dumps(record)}\n" for record in records)
        sys.stdout.flush()
        return
    rows = [[_cell(r[c] if isinstance(c, str) else c(r)) for c in columns.values()] for r in records]
    if not rows:
        note(empty)
        return
    rows.insert(0, [title.upper() for title in columns])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    click.echo("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows))


def _cell(value: Any) -> str:
    return "-" if value in (None, "") else printable(str(value)).replace("\n", " ")


def moment(timestamp: str | None) -> str:
    """An API time, cut to the second."""
    return timestamp[:19].replace("T", " ") if timestamp else "-"


def confirm(question: str) -> None:
    """Ask before something destructive, unless the command was given `--yes`."""
    if _flag("yes"):
        return
    if not sys.stdin.isatty():
        raise TinyshipError(f"{question} There is no terminal to ask on: add --yes to go ahead.")
    click.confirm(printable(question), abort=True, err=True)


def pairs(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    """The callback of a repeated KEY=VALUE option."""
    found: dict[str, str] = {}
    for text in values:
        key, equals, value = (part.strip() for part in text.partition("="))
        if not key or not equals:
            raise click.BadParameter(f"{text!r} is not KEY=VALUE")
        if found.setdefault(key, value) != value:
            raise click.BadParameter(f"{key} is given twice, as {found[key]!r} and {value!r}")
    return found
