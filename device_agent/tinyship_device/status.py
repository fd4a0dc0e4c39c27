"""What a device holds, as plain values. It writes nothing and loads no model."""

from typing import Any

from tinyship_device.records import Slot
from tinyship_device.storage import Storage
from tinyship_protocol.failures import Failure, describe
from tinyship_protocol.messages import OrderReport

Status = dict[str, Any]


def status(storage: Storage) -> Status:
    return {
        "id": storage.identity.device,
        "profile": storage.identity.profile,
        "trust_version": storage.trust.version if storage.trust else None,
        "models": {slot.model: _model(storage, slot) for slot in storage.recovered().slots},
    }


def order_status(order: OrderReport) -> Status:
    return {
        "id": order.id.hex(),
        "phase": order.phase.name.lower(),
        "failure": describe(order.failure) if order.failure else None,
        "detail": order.detail or None,
    }


def _model(storage: Storage, slot: Slot) -> Status:
    fault = storage.check(slot, slot.active) if slot.active else Failure.NONE
    found: Status = dict.fromkeys(["version", "sha256", "size", "bank", "path"]) | {"state": "empty"}
    if slot.active and not fault and (release := storage.release(slot.model, slot.active)):
        path = storage.bank(slot.model, slot.active.bank).path
        found = {
            "version": release.version,
            "sha256": release.sha256.hex(),
            "size": release.size,
            "bank": slot.active.bank.name,
            "path": str(path) if path else None,
            "state": slot.active.state.name.lower(),
        }
    spare = None
    if slot.spare:
        release = storage.release(slot.model, slot.spare)
        spare = {"version": release.version if release else None, "state": slot.spare.state.name.lower()}
    return found | {
        "floor": list(slot.floor),
        "spare": spare,
        "order": order_status(slot.order) if slot.order else None,
        "fault": describe(fault or slot.fault) if fault or slot.fault else None,
    }
