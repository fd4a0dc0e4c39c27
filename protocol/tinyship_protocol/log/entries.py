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


_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


def timestamp(seconds: float) -> str:
    """RFC 3339 in UTC, of fixed width, so that times compare as text."""
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")


def encode(now: float, actor: str, event: Event, details: Mapping[str, Any]) -> bytes:
    return _encode({"time": timestamp(now), "actor": actor, "event": event, "details": details}).encode()


def decode(data: bytes) -> Entry:
    try:
        entry: Entry = json.loads(data.decode("ascii"))
        texts = type(entry["time"]) is type(entry["actor"]) is type(entry["event"]) is str
        if texts and type(entry["details"]) is dict:
            return entry
    except (ValueError, KeyError, TypeError, RecursionError):
        pass
    raise LogError("It is not a JSON object with a time, an actor, an event and details.")
