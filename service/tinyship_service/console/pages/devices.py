"""Finding devices, and one device in full."""

from fastapi import APIRouter, Response

from tinyship_service.audit import search
from tinyship_service.console import forms
from tinyship_service.console.pages.new_rollout import offered
from tinyship_service.console.rendering import PageRoute, page, redirect
from tinyship_service.console.visits import Operator, Viewer
from tinyship_service.errors import Invalid
from tinyship_service.fleet import changes, diagnosis, inventory
from tinyship_service.fleet.routes import Pin
from tinyship_service.releases import profiles
from tinyship_service.shapes import DeviceId

router = APIRouter(prefix="/devices", route_class=PageRoute)


@router.get("")
def list_devices(visit: Viewer) -> Response:
    fields = visit.fields
    model, _, version = fields.pop("runs", "").partition("@")
    asked = {
        "model": model or None,
        "version": version or None,
        "label": forms.labels(fields.get("label", "")),
    }
    with visit.server.read() as session:
        shown = {
            "fleet": inventory.summary(session),
            "profiles": list(profiles.everything(session)),
            "conditions": list(inventory.Condition),
        }
        try:
            query = forms.ask(inventory.DeviceQuery, fields, **asked, limit=forms.PAGE_SIZE)
        except Invalid as error:
            return page(visit.request, "devices", error.status, found=None, problem=str(error), **shown)
        return page(visit.request, "devices", 200, found=inventory.listing(session, query), **shown)


@router.get("/{device_id}")
def show_device(visit: Viewer, device_id: DeviceId) -> Response:
    with visit.server.read() as session:
        device = diagnosis.detail(session, device_id, visit.server.clock())
        return page(
            visit.request,
            "device",
            device=device,
            history=search.listing(session, search.EntryQuery(device=device_id, limit=20)),
            offered=offered(session, device.profile),
            grouped=bool(profiles.get(session, device.profile).together),
        )


@router.post("/{device_id}/pin")
def pin(visit: Operator, device_id: DeviceId) -> Response:
    with visit.server.write(visit.caller.actor) as tx:
        changes.pin(tx, device_id, forms.ask(Pin, {}, releases=forms.versions(visit.fields)).releases)
    return redirect(f"/devices/{device_id}")


@router.post("/{device_id}/unpin")
def unpin(visit: Operator, device_id: DeviceId) -> Response:
    with visit.server.write(visit.caller.actor) as tx:
        changes.unpin(tx, device_id, visit.fields.get("model"))
    return redirect(f"/devices/{device_id}")


@router.get("/{device_id}/retire")
def ask_to_retire(visit: Operator, device_id: DeviceId) -> Response:
    with visit.server.read() as session:
        device = diagnosis.detail(session, device_id, visit.server.clock())
    return page(visit.request, "confirm/retire", device=device)


@router.post("/{device_id}/retire")
def retire(visit: Operator, device_id: DeviceId) -> Response:
    with visit.server.write(visit.caller.actor) as tx:
        changes.retire(tx, device_id)
    return redirect(f"/devices/{device_id}")
