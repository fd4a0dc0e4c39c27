from typing import Annotated

from fastapi import APIRouter, Query, Request
from pydantic import Field
from starlette.concurrency import run_in_threadpool

from tinyship_service.fleet import changes, diagnosis, enrolment_tokens, inventory, label_sheet
from tinyship_service.fleet.changes import Changed
from tinyship_service.fleet.device import find
from tinyship_service.fleet.enrolment_tokens import CreatedEnrolmentToken, EnrolmentToken, NewEnrolmentToken
from tinyship_service.fleet.inventory import Device
from tinyship_service.fleet.shapes import MAX_LABELS, LabelKey, LabelValue, Versions
from tinyship_service.shapes import Ask, DeviceId, Name, Page, PageSize, RowId
from tinyship_service.web import FILE_BODY, Operator, TheServer, Viewer, upload

router = APIRouter(tags=["fleet"])


class LabelChange(Ask):
    labels: dict[LabelKey, LabelValue | None] = Field(
        max_length=2 * MAX_LABELS, description="Null removes one."
    )


class Pin(Ask):
    releases: Versions = Field(description="The version of one model, or of each in a `together` group.")


class Held(Ask):
    devices: list[DeviceId] | None = Field(max_length=1000, description="Null for every held device.")


@router.post("/enrolment-tokens")
def create_enrolment_token(
    server: TheServer, caller: Operator, new: NewEnrolmentToken
) -> CreatedEnrolmentToken:
    with server.write(caller.actor) as tx:
        return enrolment_tokens.create(tx, new)


@router.get("/enrolment-tokens")
def list_enrolment_tokens(
    server: TheServer, _: Viewer, after: RowId | None = None, limit: PageSize = 100
) -> Page[EnrolmentToken]:
    with server.read() as session:
        return enrolment_tokens.listing(session, after, limit)


@router.post("/enrolment-tokens/{token_id}/revoke")
def revoke_enrolment_token(server: TheServer, caller: Operator, token_id: RowId) -> EnrolmentToken:
    """Devices that enrolled with it stay."""
    with server.write(caller.actor) as tx:
        return enrolment_tokens.revoke(tx, token_id)


@router.get("/fleet")
def summarize_fleet(server: TheServer, _: Viewer) -> inventory.Summary:
    with server.read() as session:
        return inventory.summary(session)


@router.post("/fleet/labels", openapi_extra=FILE_BODY)
async def import_labels(request: Request, server: TheServer, caller: Operator) -> Changed:
    """Set labels from a CSV file with a `device` column and a column for each key: all of them, or none."""
    data = await upload(request, label_sheet.MAX_SHEET_BYTES)

    def apply() -> Changed:
        labels = label_sheet.read(data)
        with server.write(caller.actor) as tx:
            return changes.label(tx, labels)

    return await run_in_threadpool(apply)


@router.post("/fleet/release")
def release_devices(server: TheServer, caller: Operator, held: Held) -> Changed:
    """Let devices that were held after a restore take orders again."""
    with server.write(caller.actor) as tx:
        return changes.release(tx, held.devices)


@router.get("/devices")
def list_devices(
    server: TheServer, _: Viewer, query: Annotated[inventory.DeviceQuery, Query()]
) -> Page[Device]:
    with server.read() as session:
        return inventory.listing(session, query)


@router.get("/devices/{device_id}")
def show_device(server: TheServer, _: Viewer, device_id: DeviceId) -> diagnosis.DeviceDetail:
    with server.read() as session:
        return diagnosis.detail(session, device_id, server.clock())


@router.post("/devices/{device_id}/labels")
def label_device(server: TheServer, caller: Operator, device_id: DeviceId, change: LabelChange) -> Device:
    with server.write(caller.actor) as tx:
        changes.label(tx, {device_id: change.labels})
        return inventory.described(tx, [find(tx, device_id)])[0]


@router.post("/devices/{device_id}/pin")
def pin_device(server: TheServer, caller: Operator, device_id: DeviceId, pin: Pin) -> Device:
    """Keep a device on a version, whatever is rolled out."""
    with server.write(caller.actor) as tx:
        return changes.pin(tx, device_id, pin.releases)


@router.post("/devices/{device_id}/unpin")
def unpin_device(
    server: TheServer, caller: Operator, device_id: DeviceId, model: Name | None = None
) -> Device:
    with server.write(caller.actor) as tx:
        return changes.unpin(tx, device_id, model)


@router.post("/devices/{device_id}/retire")
def retire_device(server: TheServer, caller: Operator, device_id: DeviceId) -> Device:
    """Its secret stops working within a second, in every API process."""
    with server.write(caller.actor) as tx:
        return changes.retire(tx, device_id)
