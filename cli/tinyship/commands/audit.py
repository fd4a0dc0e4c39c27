"""`tinyship audit`"""

import hashlib
import io
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tinyship import audit_text
from tinyship.commands.remote import FILE, client
from tinyship.errors import Refused, TinyshipError
from tinyship.output import as_json, emit, json_option, moment, note, table
from tinyship.saving import saving

if TYPE_CHECKING:
    from tinyship.client import Client
    from tinyship.exported import ExportedLog

SHOWN_BY_DEFAULT = 100


def time(text: str) -> str:
    """A parameter type: a timestamp, from a date or time as people write it."""
    from tinyship_protocol.log.entries import read_time

    return read_time(text)


@click.group()
def command() -> None:
    """List, trace, export and verify the audit log."""


@command.command("list")
@click.option("--event", help="Such as release.signed, or a family such as rollout.")
@click.option("--actor", help="Such as token:admin, device:ID or coordinator.")
@click.option("--model", "--name", metavar="NAME", help="Only this model's.")
@click.option("--version", help="Only this version's.")
@click.option("--profile", help="Only this profile's.")
@click.option("--sha256", type=str.lower, metavar="HEX", help="Only those of a model with this hash.")
@click.option("--device", metavar="ID", help="Only this device's.")
@click.option("--rollout", metavar="ID", help="Only this rollout's.")
@click.option("--since", type=time, help="From this time on. UTC, unless it names an offset.")
@click.option("--until", type=time, help="Before this time.")
@click.option("--oldest-first", is_flag=True, help="Reverse the order.")
@click.option("--after", type=click.IntRange(0), help="Go on after this entry of an earlier page.")
@click.option("--limit", type=click.IntRange(1), help="[default: 100; all with --json or --csv]")
@click.option(
    "--csv",
    type=click.Path(dir_okay=False, allow_dash=True),
    is_flag=False,
    flag_value="-",
    help="Write CSV, to this file or else to standard output.",
)
@json_option
def list_entries(limit: int | None, csv: str | None, **filters: Any) -> None:
    """List entries, newest first."""
    if csv == "-" and as_json():
        raise click.UsageError("--json needs standard output for itself: give --csv a file.")
    if csv == "-":
        audit_text.write_csv(client().audit_entries(limit, **filters), sys.stdout)
    elif csv:
        with saving(Path(csv)) as file:
            text = io.TextIOWrapper(file, "ascii", newline="")
            audit_text.write_csv(client().audit_entries(limit, **filters), text)
            text.detach()
        emit({"file": csv}, f"Wrote {csv}.")
    elif as_json():
        table(client().audit_entries(limit, **filters), {}, "")
    else:
        limit = limit or SHOWN_BY_DEFAULT
        found = list(client().audit_entries(limit + 1, **filters))
        columns: dict[str, Any] = {"entry": "index", "time (UTC)": lambda entry: moment(entry["time"])}
        columns |= {"actor": "actor", "event": "event", "details": audit_text.summary}
        table(found[:limit], columns, "No entry matches.")
        if len(found) > limit:
            note(f"There are more. Add --after {found[limit - 1]['index']} for the next page.")


@command.command()
@click.argument("subject", metavar="[FILE|SHA256|NAME@VERSION]", required=False)
@click.option("--device", help="Trace this device instead of a model.")
@click.option("--at", type=time, help="With --device: the time to ask about.  [default: now]")
@click.option("--export", type=FILE, help="Read this export, with no server.")
@click.option("--root", type=FILE, help="Verify the export first, against this root.pub.")
@click.option("--all", "everything", is_flag=True, help="Show every time that the model ran.")
@json_option
def trace(
    subject: str | None,
    device: str | None,
    at: str | None,
    export: Path | None,
    root: Path | None,
    everything: bool,
) -> None:
    """Follow a model from its upload to the devices that ran it, or say what a device ran at a time."""
    if (subject is None) == (device is None):
        raise click.UsageError("Give a model's file, hash or NAME@VERSION, or else --device ID.")
    if (at and not device) or (root and not export):
        raise click.UsageError("--at goes with --device, and --root with --export.")
    source = _exported(export, root) if export else client()
    if device:
        traced = source.trace_device(device, at)
        if traced["enrolled_at"] is None:
            raise Refused(f"The log knows no device {device}. See `tinyship device list`.")
        emit(traced, "\n".join(audit_text.device_trace(traced)))
    for sha256 in _hashes(subject, source) if subject else ():
        traced = source.trace_model(sha256)
        if not traced["uploads"]:
            raise Refused(f"The log knows no model with the SHA-256 {sha256}: it was never uploaded.")
        emit(traced, "\n".join(audit_text.model_trace(traced, everything)))


def _exported(export: Path, root: Path | None) -> "ExportedLog":
    from tinyship.exported import ExportedLog

    log = ExportedLog(export)
    if root:
        log.verify(root)
    else:
        note("The export is read as it stands. Add --root ROOT.pub to verify it first.")
    return log


def _hashes(subject: str, source: "ExportedLog | Client") -> list[str]:
    if Path(subject).is_file():
        with Path(subject).open("rb") as file:
            return [hashlib.file_digest(file, "sha256").hexdigest()]
    digits = subject.strip().lower().removeprefix("sha256:")
    if re.fullmatch("[0-9a-f]{64}", digits):
        return [digits]
    model, _, version = subject.partition("@")
    if not (version or re.fullmatch("[0-9a-f]{8,63}", digits)):
        raise TinyshipError(f"{subject!r} is no file, SHA-256 or NAME@VERSION. For a device, use --device.")
    found = [
        str(upload.get("sha256"))
        for upload in source.uploads()
        if (upload.get("model"), upload.get("version")) == (model, version)
        or str(upload.get("sha256")).startswith(digits)
    ]
    if found:
        return list(dict.fromkeys(found))
    raise Refused(f"The log knows no upload of {subject}. See `tinyship audit list --event release`.")


@command.command("export")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@json_option
def export_log(file: Path) -> None:
    """Write the whole log to a file that verifies with no server."""
    head = client().export_audit(file)
    summary = f"Wrote {head['size']:,} entries to {file}. Root hash: {head['root']}"
    if file.is_file() or as_json():
        emit(head | {"file": str(file)}, summary)
    else:  # it may be /dev/stdout, where one more line would spoil the export
        note(summary)
    if head["kept"]:
        note(
            f"Warning: The log does not begin with the export that was there, which is now {head['kept']}. "
            "Give that to `tinyship audit verify --since` to see where they part."
        )


@command.command()
@click.argument("file", type=FILE)
@click.option("--root", type=FILE, required=True, help="The fleet's root.pub.")
@click.option("--since", type=FILE, help="An earlier export, from which the log must only have grown.")
@json_option
def verify(file: Path, root: Path, since: Path | None) -> None:
    """Verify an export or a release bundle with no server, or name the first thing that is wrong."""
    from tinyship.exported import ExportedLog, is_bundle, verify_bundle

    if is_bundle(file) and since:
        raise click.UsageError("--since compares two exports, and this is a release bundle.")
    try:
        if is_bundle(file):
            found = verify_bundle(file, root)
            text = audit_text.verified_bundle(found)
        else:
            found = ExportedLog(file).verify(root, since)
            text = "\n".join(audit_text.verified(found))
    except Refused as refusal:
        emit({"file": str(file), "verified": False, "error": str(refusal)}, f"NOT VERIFIED. {refusal}")
        sys.exit(1)
    emit({"file": str(file), "verified": True, **found}, text)
