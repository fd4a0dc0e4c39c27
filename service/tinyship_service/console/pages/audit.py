"""The audit log: its entries, its checkpoint, and traces of a model or a device."""

import json
import re

from fastapi import APIRouter, Response

from tinyship_service.audit import proofs, search, tracing
from tinyship_service.audit.events import Event
from tinyship_service.console import forms
from tinyship_service.console.rendering import PageRoute, page
from tinyship_service.console.visits import Viewer
from tinyship_service.errors import Invalid, NotFound
from tinyship_service.releases import catalog
from tinyship_service.shapes import Ask, DeviceId, Name, RowId, Version

router = APIRouter(prefix="/audit", route_class=PageRoute)


class Traced(Ask):
    device: DeviceId | None = None
    model: Name | None = None
    version: Version | None = None
    at: search.Time | None = None
    after: RowId | None = None


@router.get("")
def list_entries(visit: Viewer) -> Response:
    with visit.server.read() as session:
        head = proofs.current(session)
        try:
            query = forms.ask(search.EntryQuery, visit.fields, limit=forms.PAGE_SIZE)
        except Invalid as error:
            return page(visit.request, "audit", 400, head=head, events=Event, found=None, problem=str(error))
        return page(visit.request, "audit", head=head, events=Event, found=search.listing(session, query))


@router.get("/entries/{index}")
def show_entry(visit: Viewer, index: RowId) -> Response:
    with visit.server.read() as session:
        proof = proofs.inclusion(session, index)
        (entry,) = search.listing(session, search.EntryQuery(after=index + 1, limit=1)).items
    details = json.dumps(entry.details, indent=2, ensure_ascii=False)
    return page(visit.request, "entry", entry=entry, details=details, proof=proof)


@router.get("/trace")
def trace(visit: Viewer) -> Response:
    """One box takes a hash, NAME@VERSION or a device's id."""
    fields = visit.fields
    subject = fields.pop("of", "")
    digest = re.fullmatch(r"(?:sha256:)?([0-9a-f]{64})", subject.lower())
    model, _, version = subject.partition("@")
    named = (
        {}
        if digest or not subject
        else {"model": model, "version": version}
        if version
        else {"device": subject}
    )
    try:
        asked = forms.ask(Traced, fields, **named)
        with visit.server.read() as session:
            hashes = [digest[1]] if digest else []
            if asked.model and asked.version:
                hashes = sorted({row.sha256 for row in catalog.find(session, asked.model, asked.version)})
            models = [tracing.of_model(session, each, asked.after, forms.PAGE_SIZE) for each in hashes]
            device = asked.device and tracing.of_device(session, asked.device, visit.server.clock(), asked.at)
    except (Invalid, NotFound) as error:
        return page(visit.request, "trace", error.status, models=[], device=None, problem=str(error))
    return page(visit.request, "trace", models=models, device=device)
