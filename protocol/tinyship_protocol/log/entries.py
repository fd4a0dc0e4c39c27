"""An entry is one line of ASCII JSON: when, who, what, and details. Its exact bytes are the tree's leaf."""

import json
from collections.abc import Mapping
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any, TypedDict

from tinyship_protocol.log import LogError


class Event(StrEnum):
    """All that is recorded. Readers keep entries whose event they do not know: that is how the list grows."""

    RELEASE_UPLOADED = "release.uploaded"
    RELEASE_VERDICT = "release.verdict"
    RELEASE_APPROVED = "release.approved"
    RELEASE_SIGNED = "release.signed"
    RELEASE_SIGNED_AGAIN = "release.signed_again"
    RELEASE_RECHECKED = "release.rechecked"
    RELEASE_REVOKED = "release.revoked"
    PROFILE_CHANGED = "profile.changed"
    EVALUATION_CHANGED = "evaluation.changed"

    TOKEN_CREATED = "token.created"
    TOKEN_REVOKED = "token.revoked"
    ENROLMENT_TOKEN_CREATED = "enrolment_token.created"
    ENROLMENT_TOKEN_REVOKED = "enrolment_token.revoked"
    WEBHOOK_ADDED = "webhook.added"
    WEBHOOK_REMOVED = "webhook.removed"

    KEY_CREATED = "key.created"
    ROOT_TAKEN = "key.root_taken"
    TRUST_CHANGED = "trust.changed"
    TRUST_REFUSED = "trust.refused"

    DEVICE_ENROLLED = "device.enrolled"
    DEVICE_LABELLED = "device.labelled"
    DEVICE_PINNED = "device.pinned"
    DEVICE_UNPINNED = "device.unpinned"
    DEVICE_RETIRED = "device.retired"
    DEVICE_PROFILE_CHANGED = "device.profile_changed"
    DEVICE_HELD = "device.held"
    DEVICE_RELEASED = "device.released"
    DEVICE_CONFIRMED = "device.confirmed"
    DEVICE_REVERTED = "device.reverted"
    DEVICE_FAILED = "device.failed"
    DEVICE_RUNNING = "device.running"
    DEVICE_SILENT = "device.silent"
    DEVICE_RETURNED = "device.returned"

    ROLLOUT_STARTED = "rollout.started"
    ROLLOUT_ADVANCED = "rollout.advanced"
    ROLLOUT_AWAITING_APPROVAL = "rollout.awaiting_approval"
    ROLLOUT_APPROVED = "rollout.approved"
    ROLLOUT_PAUSED = "rollout.paused"
    ROLLOUT_RESUMED = "rollout.resumed"
    ROLLOUT_HALTED = "rollout.halted"
    ROLLOUT_ROLLED_BACK = "rollout.rolled_back"
    ROLLOUT_SUPERSEDED = "rollout.superseded"
    ROLLOUT_COMPLETED = "rollout.completed"

    RESTORED = "server.restored"
    ENTRY_REFUSED = "log.entry_refused"


class Entry(TypedDict):
    time: str
    actor: str
    event: str
    details: dict[str, Any]


Indexed = tuple[int, Entry]

_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


def timestamp(seconds: float) -> str:
    """RFC 3339 in UTC, of fixed width, so that times compare as text."""
    return _written(datetime.fromtimestamp(seconds, UTC))


def read_time(text: str) -> str:
    """A time as a person types it, as a timestamp. Without an offset it is UTC, as the log is shown."""
    try:
        time = datetime.fromisoformat(text.strip().upper().removesuffix("UTC").rstrip())
        return _written(time.replace(tzinfo=time.tzinfo or UTC).astimezone(UTC))
    except (ValueError, OverflowError):
        raise ValueError("write a time like 2027-03-01, 2027-03-01T14:30 or 2027-03-01T14:30+01:00") from None


def _written(time: datetime) -> str:
    return time.isoformat(timespec="microseconds").replace("+00:00", "Z")


def encode(now: float, actor: str, event: Event, details: Mapping[str, Any]) -> bytes:
    return _encode({"time": timestamp(now), "actor": actor, "event": event, "details": details}).encode()


def decode(data: bytes) -> Entry:
    try:
        entry: Entry = json.loads(data.decode("ascii"))
        texts = type(entry["time"]) is type(entry["actor"]) is type(entry["event"]) is str
        if texts and type(entry["details"]) is dict and len(entry) == 4:
            return entry
    except (ValueError, KeyError, TypeError, RecursionError):
        pass
    raise LogError("It is not a JSON object with a time, an actor, an event and details.")
