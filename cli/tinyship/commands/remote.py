"""What the commands that talk to a server share: the client, and how their arguments are written."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from tinyship.client import Client

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def client() -> "Client":
    """Closed when the command ends. Imported here, so that `--help` does not pay for an HTTP client."""
    from tinyship.client import Client

    return click.get_current_context().with_resource(Client())


def duration(text: str) -> int:
    """A parameter type: seconds, from `90s`, `1h30m` or `7d`. A bare number is refused, but for 0."""
    plain = text.lower().replace(" ", "")
    if plain != "0" and not re.fullmatch(r"(\d+(\.\d+)?[smhdw])+", plain):
        raise ValueError(f"{text!r} is no duration. Give a unit, as in 90s, 15m, 1h30m or 7d.")
    return round(
        sum(float(number) * _UNITS[unit] for number, unit in re.findall(r"([\d.]+)([smhdw])", plain))
    )


def listed_number(text: str) -> int:
    """A parameter type: the ID of a rollout or an enrolment token."""
    if not re.fullmatch(r"[0-9]+", text):
        raise ValueError("An ID is a number, from the first column of `list`.")
    return int(text)
