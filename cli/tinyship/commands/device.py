"""`tinyship device`"""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import click

from tinyship import fleet_text
from tinyship.commands.remote import FILE, client, duration
from tinyship.errors import TinyshipError
from tinyship.output import Record, confirm, emit, json_option, moment, note, pairs, table, yes_option

STATES = ["online", "silent", "retired", "held", "pinned", "updating", "failed", "revoked"]
device_argument = click.argument("device", metavar="ID")


def ago(text: str) -> str:
    """A parameter type: the time that lies a duration back."""
    return (datetime.now(UTC) - timedelta(seconds=min(duration(text), 10**9))).isoformat()


@click.group()
def command() -> None:
    """List, label, pin and retire devices."""


@command.command("list")
@click.option(
    "--label", "--where", "labels", multiple=True, callback=pairs, metavar="K=V", help="All must hold."
)
@click.option("--profile", help="Only this profile's.")
@click.option("--running", metavar="NAME[@VERSION]", default="", help="Only those that run it.")
@click.option("--state", type=click.Choice(STATES, case_sensitive=False), help="[default: all but retired]")
@click.option("--seen-within", "seen_since", type=ago, metavar="DURATION", help="Heard from this lately.")
@click.option(
    "--unseen-for", "seen_before", type=ago, metavar="DURATION", help="Not heard from for this long."
)
@click.option("--search", metavar="TEXT", help="Part of the id.")
@click.option("--limit", type=click.IntRange(1), help="At most this many.")
@json_option
def list_devices(running: str, **filters: Any) -> None:
    """List devices, by id."""
    model, _, version = running.partition("@")
    table(
        client().devices(model=model or None, version=version or None, **filters),
        {
            "device": "id",
            "profile": "profile",
            "state": fleet_text.state,
            "runs": fleet_text.runs,
            "seen (UTC)": lambda d: moment(d["seen_at"]),
            "labels": lambda d: fleet_text.labelled(d["labels"]),
        },
        "No such devices. To add one, start with `tinyship enroll-token create`.",
    )


@command.command()
@json_option
def summary() -> None:
    """Count devices by state and by what they run."""
    fleet = client().fleet()
    emit(fleet, fleet_text.summary(fleet))


@command.command()
@device_argument
@json_option
def show(device: str) -> None:
    """Show a device's banks, and why it is not updated."""
    found = client().device(device)
    emit(found, fleet_text.device(found))


@command.command()
@click.argument("device", metavar="[ID]", required=False)
@click.argument("labels", metavar="[K=V]...", nargs=-1, callback=pairs)
@click.option("--remove", multiple=True, metavar="KEY", help="Take this label off the device.")
@click.option("--csv", "sheet", type=FILE, help="A file with a `device` column and a column for each key.")
@json_option
def label(device: str | None, labels: dict[str, str], remove: tuple[str, ...], sheet: Path | None) -> None:
    """Set the labels of one device, or of many from a CSV file. Devices then follow their new rollouts."""
    if sheet and not (device or remove):
        done = client().import_labels(sheet)
        emit(done, f"Changed the labels of {done['changed']:,} of {done['devices']:,} devices.")
    elif device and (labels or remove) and not sheet:
        server = client()
        found = server.label_device(device, {**dict.fromkeys(remove), **labels})
        emit(found, f"{device}: {fleet_text.labelled(found['labels']) or 'no labels'}")
        _say_moves(server.device(device))
    else:
        raise click.UsageError("Give an ID with K=V or --remove KEY, or else only --csv FILE.")


@command.command()
@device_argument
@click.argument("releases", metavar="NAME@VERSION...", nargs=-1, required=True)
@json_option
def pin(device: str, releases: tuple[str, ...]) -> None:
    """Move a device to a version and keep it there, whatever is rolled out."""
    emit(client().pin_device(device, releases), f"{device} is pinned to {' and '.join(releases)}.")


@command.command()
@device_argument
@click.argument("model", metavar="[NAME]", required=False)
@json_option
def unpin(device: str, model: str | None) -> None:
    """Let a device follow rollouts again: for one model, or for all."""
    server = client()
    model = model and model.partition("@")[0]
    before = server.device(device)
    if model and before["state"] != "retired" and model not in before["models"]:
        raise TinyshipError(f"{device} has no model {model}. See `tinyship device show {device}`.")
    unpinned = server.unpin_device(device, model)
    emit(unpinned, f"{device} follows rollouts{f' of {model}' if model else ''} again.")
    _say_moves(server.device(device))


def _say_moves(found: Record) -> None:
    for text in fleet_text.moves(found):
        note(text)


@command.command()
@device_argument
@yes_option
@json_option
def retire(device: str) -> None:
    """Stop a device's credential. It keeps the models that it has."""
    server = client()
    server.device(device)
    confirm(f"Retire {device}? It gets no updates until it enrols again.")
    emit(server.retire_device(device), f"{device} is retired.")


@command.command()
@click.argument("devices", metavar="[ID]...", nargs=-1)
@click.option("--all", "everyone", is_flag=True, help="Every held device.")
@yes_option
@json_option
def release(devices: tuple[str, ...], everyone: bool) -> None:
    """Let devices that were held after a restore take orders again."""
    if bool(devices) == everyone:
        raise click.UsageError("Give device ids, or --all. `tinyship device list --state held` shows them.")
    server = client()
    count = len(devices) or server.fleet()["held"]
    confirm(f"Release {count:,} devices? They may be moved to an older model than they run now.")
    done = server.release_devices(devices or None)
    emit(done, f"Released {done['changed']:,} held devices.")
