"""The two questions that a log is kept for: what became of these bytes, and what did that device run?

Both read entries in order and pass over those that do not concern them, so they take a whole export or
only what an index found. What a device ran is its own report, at the time when the server received it.
"""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from tinyship_protocol.log.entries import Entry, Event, Indexed

RELEASE_EVENTS = [event for event in Event if event.startswith("release.")]
RUN_STARTS = (Event.DEVICE_CONFIRMED, Event.DEVICE_RUNNING, Event.DEVICE_REVERTED)
RUN_ENDS = (Event.DEVICE_CONFIRMED, Event.DEVICE_RUNNING, Event.DEVICE_RETIRED)


@dataclass(slots=True)
class Signature:
    index: int
    time: str
    key: str


@dataclass(slots=True)
class Upload:
    """One upload of the bytes, under one name and version, for one profile."""

    model: str
    version: str
    profile: str
    uploaded_by: str
    uploaded_at: str
    meta: dict[str, str]
    status: Literal["checking", "signed", "rejected", "revoked"] = "checking"
    verdict: str | None = None
    findings: list[dict[str, str]] = field(default_factory=list)
    approved_by: str | None = None
    signatures: list[Signature] = field(default_factory=list)
    revoked_by: str | None = None
    revoked_at: str | None = None
    revoked_because: str | None = None


@dataclass(slots=True)
class Run:
    """A time in which a device ran one release. A reverted trial starts and ends as it is reported."""

    index: int
    device: str
    model: str
    version: str | None
    sha256: str | None
    start: str
    end: str | None = None
    reverted: str | None = None  # why


@dataclass(slots=True)
class Gap:
    """A time in which a device was not heard from."""

    start: str
    end: str | None = None


@dataclass(slots=True)
class ModelTrace:
    sha256: str
    uploads: list[Upload]
    runs: list[Run]
    next: str | None = None  # where the next page of runs begins


@dataclass(slots=True)
class DeviceTrace:
    device: str
    at: str
    running: list[Run]
    doubt: str | None  # why `running` may not be what the device ran at that time
    enrolled_at: str | None
    retired_at: str | None
    runs: list[Run]
    gaps: list[Gap]


def of_model(sha256: str, log: Iterable[Indexed]) -> ModelTrace:
    uploads: list[Upload] = []
    by_release: dict[str | None, Upload] = {}
    runs = _Runs()
    for index, entry in log:
        details = entry["details"]
        these = details.get("sha256") == sha256
        runs.take(index, entry, may_start=these)
        if these and entry["event"] == Event.RELEASE_UPLOADED:
            model, version, profile = (str(details.get(name)) for name in ("model", "version", "profile"))
            uploads.append(
                Upload(model, version, profile, entry["actor"], entry["time"], _texts(details.get("meta")))
            )
            by_release[_text(details, "release")] = uploads[-1]
        elif these and (upload := by_release.get(_text(details, "release"))):
            _follow(upload, index, entry)
    return ModelTrace(sha256, uploads, runs.all)


def of_device(device: str, log: Iterable[Indexed], at: str | None, now: str = "") -> DeviceTrace:
    """The log speaks up to `now`, or else up to its last entry. `at` defaults to that time."""
    runs = _Runs()
    gaps: list[Gap] = []
    enrolled: str | None = None
    retired: str | None = None
    for index, entry in log:
        event, details, time = entry["event"], entry["details"], entry["time"]
        now = max(now, time)
        if details.get("device") != device:
            continue
        runs.take(index, entry, may_start=True)
        if event == Event.DEVICE_ENROLLED:
            enrolled = enrolled or time
            if retired:
                gaps.append(Gap(retired, time))
            retired = None
        elif event == Event.DEVICE_RETIRED:
            retired = time
        if event in (Event.DEVICE_SILENT, Event.DEVICE_RETURNED) and not (gaps and gaps[-1].end is None):
            gaps.append(Gap(_text(details, "last_seen") or time))
        if event in (Event.DEVICE_RETURNED, Event.DEVICE_RETIRED) and gaps and gaps[-1].end is None:
            gaps[-1].end = time
    at = at or now
    doubt: str | None
    running = [run for run in runs.all if _during(run, at)]
    if enrolled is None or at < enrolled:
        doubt = "It was not enrolled then."
    elif retired and at >= retired:
        doubt = f"It was retired at {retired}, and has not reported since."
    elif gap := next((gap for gap in gaps if _during(gap, at)), None):
        doubt = f"It was not heard from between {gap.start} and {gap.end or 'the end of the log'}."
    else:
        doubt = f"The log ends at {now}." if at > now else None
    return DeviceTrace(device, at, running, doubt, enrolled, retired, runs.all, gaps)


class _Runs:
    def __init__(self) -> None:
        self.all: list[Run] = []
        self._open: dict[str, dict[str, Run]] = {}  # by device and model

    def take(self, index: int, entry: Entry, may_start: bool) -> None:
        event, details, time = entry["event"], entry["details"], entry["time"]
        device, model = str(details.get("device")), str(details.get("model"))
        if device in self._open and event in RUN_ENDS:
            held = self._open[device]
            for name in list(held) if event == Event.DEVICE_RETIRED else held.keys() & {model}:
                held.pop(name).end = time
        if may_start and event in RUN_STARTS and (details.get("sha256") or details.get("document")):
            run = Run(index, device, model, _text(details, "version"), _text(details, "sha256"), time)
            self.all.append(run)
            if event == Event.DEVICE_REVERTED:
                run.end, run.reverted = time, _text(details, "reason") or "no reason given"
            else:
                self._open.setdefault(device, {})[model] = run


def _follow(upload: Upload, index: int, entry: Entry) -> None:
    details = entry["details"]
    match entry["event"]:
        case Event.RELEASE_VERDICT:
            upload.verdict = _text(details, "verdict")
            if upload.verdict != "pass":
                upload.status = "rejected"
            with suppress(ValueError, KeyError, TypeError, RecursionError):
                upload.findings = list(map(_texts, json.loads(details["report"])["findings"]))
        case Event.RELEASE_APPROVED:
            upload.approved_by = entry["actor"]
        case Event.RELEASE_SIGNED | Event.RELEASE_SIGNED_AGAIN:
            upload.status = "signed"
            upload.signatures.append(Signature(index, entry["time"], str(details.get("key"))))
        case Event.RELEASE_REVOKED:
            upload.status, upload.revoked_by, upload.revoked_at = "revoked", entry["actor"], entry["time"]
            upload.revoked_because = _text(details, "reason")


def _during(span: Run | Gap, at: str) -> bool:
    return span.start <= at and (span.end is None or at < span.end)


def _text(details: Mapping[str, Any], name: str) -> str | None:
    return None if details.get(name) is None else str(details[name])


def _texts(mapping: object) -> dict[str, str]:
    return {key: str(value) for key, value in mapping.items()} if isinstance(mapping, dict) else {}
