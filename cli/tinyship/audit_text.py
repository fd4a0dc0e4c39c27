"""Entries, traces and verifications, as `tinyship audit` prints them."""

import csv
import json
from collections.abc import Iterable, Iterator
from typing import TextIO

from tinyship.output import Record, moment

SUBJECTS = ("model", "version", "profile", "release", "sha256", "device", "rollout")
_LONG = ("report", "document", "content", "last_checkpoint")  # whole only under --json and in CSV
_RUNS_SHOWN = 20


def summary(entry: Record) -> str:
    details = {name: value for name, value in entry["details"].items() if value not in (None, "", {}, [])}
    words = []
    if "model" in details and "version" in details:
        words.append(f"{details.pop('model')}@{details.pop('version')}")
        details.pop("release", None)
    for name, value in details.items():
        if name not in _LONG:
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            words.append(f"{name}={text[:12] if name.endswith(('sha256', 'order')) else text[:200]}")
    return " ".join(words)


def write_csv(entries: Iterable[Record], out: TextIO) -> None:
    writer = csv.writer(out)
    writer.writerow(("index", "time", "actor", "event", *SUBJECTS, "details"))
    for entry in entries:
        details = entry["details"]
        cells = (entry["time"], entry["actor"], entry["event"], *map(details.get, SUBJECTS))
        writer.writerow((entry["index"], *map(_inert, cells), _json(details)))


def _inert(value: object) -> str:
    """Text that no spreadsheet takes for a formula."""
    text = _json("" if value is None else str(value))[1:-1]
    return text if not text or text[0].isalnum() else f"'{text}"


def _json(value: object) -> str:
    """With no tab, line break or ';', at which some spreadsheets begin a new cell even inside quotes."""
    return json.dumps(value).replace(";", "\\u003b")


def model_trace(trace: Record, everything: bool) -> Iterator[str]:
    yield f"sha256 {trace['sha256']}"
    for upload in trace["uploads"]:
        yield f"\n{upload['model']}@{upload['version']} for profile {upload['profile']}: {upload['status']}"
        yield from (f"  {title:<9} {text}" for title, text in _story(upload))
    runs = trace["runs"]
    confirmed = {run["device"] for run in runs if not run["reverted"]}
    still = {run["device"] for run in runs if run["end"] is None}
    reverted = {run["device"] for run in runs if run["reverted"]}
    yield f"\nDevices that ran it: {len(confirmed):,}. Now: {len(still):,}. Reverted: {len(reverted):,}."
    shown = runs if everything else runs[:_RUNS_SHOWN]
    yield from (f"  {run['device']}  {_run(run)}" for run in shown)
    if len(shown) < len(runs):
        yield f"  and {len(runs) - len(shown):,} more, which --all shows."


def _story(upload: Record) -> Iterator[tuple[str, str]]:
    meta = "".join(f", {key}={value}" for key, value in upload["meta"].items())
    yield "uploaded", f"{moment(upload['uploaded_at'])} UTC by {upload['uploaded_by']}{meta}"
    if upload["verdict"]:
        yield "gate", upload["verdict"] + ("" if upload["findings"] else ", with no findings")
    for finding in upload["findings"]:
        yield "", f"{finding.get('severity')} {finding.get('code')}: {finding.get('message')}"
    if upload["approved_by"]:
        yield "approved", f"by {upload['approved_by']}, without being run"
    for signed in upload["signatures"]:
        yield "signed", f"{moment(signed['time'])} UTC with key {signed['key']}, entry {signed['index']}"
    if upload["revoked_by"]:
        why = f": {upload['revoked_because']}" if upload["revoked_because"] else ""
        yield "revoked", f"{moment(upload['revoked_at'])} UTC by {upload['revoked_by']}{why}"


def device_trace(trace: Record) -> Iterator[str]:
    yield f"At {moment(trace['at'])} UTC, by its own reports, {trace['device']} ran:"
    yield from [f"  {_run(run)}" for run in trace["running"]] or ["  no model"]
    if trace["doubt"]:
        yield trace["doubt"]
    if trace["runs"]:
        yield "\nAll that it ran:"
        yield from (f"  {_run(run)}" for run in trace["runs"])
    if trace["gaps"]:
        yield "\nNot heard from:"
        yield from (f"  {_span(gap)}" for gap in trace["gaps"])


def _run(run: Record) -> str:
    known = f"{run['model']}@{run['version']} ({run['sha256'][:12]})" if run["sha256"] else None
    release = known or f"an unknown release of {run['model']}"
    if run["reverted"]:
        return f"{release}, reverted at {moment(run['start'])}: {run['reverted']}"
    return f"{release}, {_span(run)}"


def _span(span: Record) -> str:
    start = moment(span["start"])
    return f"from {start} to {moment(span['end'])}" if span["end"] else f"since {start}"


def verified(log: Record) -> Iterator[str]:
    yield f"Verified: {log['size']:,} entries of {log['origin']}, the last at {moment(log['last_time'])} UTC."
    yield f"  Trust versions: {log['trust_version']}. Root hash: {log['root']}"
    yield f"  Signed releases: {log['releases']:,}, each with a passing report for the same bytes."
    for release in log["approved_unrun"]:
        yield (
            f"  Approved without being run: {release['model']}@{release['version']} for profile "
            f"{release['profile']}, by {release['approved_by']} (entry {release['index']})."
        )
    for restore in log["restores"]:
        yield (
            f"  {restore['actor']} restored a backup at {moment(restore['time'])} UTC (entry "
            f"{restore['index']}). What was logged between that backup and then is not here."
        )
    if log["refused_entries"]:
        yield (
            f"  Forged entries that the coordinator found in its queue: {log['refused_entries']:,}. "
            "Someone else wrote to the database."
        )
    if log["grew_from"] is None:
        yield "  Not checked: that the log only grew. Give an earlier export with --since."
    else:
        yield f"  The log only grew since the earlier export of {log['grew_from']:,} entries."


def verified_bundle(release: Record) -> str:
    gate = "passed the gate" if release["was_run"] else "was approved without being run"
    return (
        f"Verified: {release['model']}@{release['version']} for profile {release['profile']} {gate}, "
        f"is signed, and is entry {release['index']} of the log.\n  sha256 {release['sha256']}\n"
        "  Not checked: that it was not revoked since. `tinyship audit trace` tells."
    )
