"""Releases: the list, an upload, and one gate report."""

from fastapi import APIRouter, Response
from sqlalchemy.orm import Session
from starlette.datastructures import UploadFile

from tinyship_service.console import comparison, forms
from tinyship_service.console.rendering import PageRoute, page, redirect
from tinyship_service.console.visits import Admin, Operator, Publisher, Viewer, Visit
from tinyship_service.errors import Invalid, ServiceError, TooLarge
from tinyship_service.fleet import inventory
from tinyship_service.releases import catalog, profiles, publishing, verdicts
from tinyship_service.releases.routes import Revocation
from tinyship_service.releases.tables import ReleaseRow, Status
from tinyship_service.shapes import RowId

router = APIRouter(prefix="/releases", route_class=PageRoute)


@router.get("")
def list_releases(visit: Viewer) -> Response:
    with visit.server.read() as session:
        running = {share.release: share.devices for share in inventory.census(session)}
        shown = {"statuses": list(Status), "running": running}
        try:
            query = forms.ask(catalog.ReleaseQuery, visit.fields, limit=forms.PAGE_SIZE)
        except Invalid as error:
            return page(visit.request, "releases", error.status, found=None, problem=str(error), **shown)
        return page(visit.request, "releases", 200, found=catalog.listing(session, query), **shown)


@router.get("/new")
def upload_form(visit: Publisher) -> Response:
    return _upload_form(visit)


@router.post("/new")
def upload(visit: Publisher) -> Response:
    try:
        names = forms.ask(publishing.Upload, visit.fields, meta=forms.lines(visit.fields.get("meta", "")))
        release = publishing.publish(visit.server, visit.caller, names, _uploaded(visit))
    except ServiceError as error:
        return _upload_form(visit, error)
    return redirect(f"/releases/{release.id}")


@router.get("/{release_id}")
def show_release(visit: Viewer, release_id: RowId) -> Response:
    with visit.server.read() as session:
        release, devices = _release(visit, session, release_id)
        profile = profiles.get(session, release.profile)
        deployed = catalog.deployed(session, release.model, release.profile)
        other = _earlier(session, release) if deployed and deployed.id == release_id else deployed
        return page(
            visit.request,
            "release",
            release=release,
            devices=devices,
            profile=profile,
            slot=profile.slot(release.model),
            deployed=deployed,
            other=other,
            changes=other and comparison.between(catalog.report_of(other), release.report),
        )


@router.get("/{release_id}/approve")
def ask_to_approve(visit: Admin, release_id: RowId) -> Response:
    with visit.server.read() as session:
        release, _ = _release(visit, session, release_id)
    if release.status != Status.CHECKING or not release.unrunnable:
        return redirect(f"/releases/{release_id}")
    return page(visit.request, "confirm/approve", release=release)


@router.post("/{release_id}/approve")
def approve(visit: Admin, release_id: RowId) -> Response:
    with visit.server.write(visit.caller.actor) as tx:
        verdicts.approve(tx, release_id)
    return redirect(f"/releases/{release_id}")


@router.get("/{release_id}/revoke")
def ask_to_revoke(visit: Operator, release_id: RowId) -> Response:
    with visit.server.read() as session:
        release, devices = _release(visit, session, release_id)
    return page(visit.request, "confirm/revoke", release=release, devices=devices)


@router.post("/{release_id}/revoke")
def revoke(visit: Operator, release_id: RowId) -> Response:
    with visit.server.write(visit.caller.actor) as tx:
        verdicts.revoke(tx, release_id, forms.ask(Revocation, visit.fields).reason)
    return redirect(f"/releases/{release_id}")


def _release(visit: Visit, session: Session, release_id: int) -> tuple[catalog.ReleaseDetail, int]:
    """With how many devices run it."""
    release = catalog.detail(session, catalog.row(session, release_id), visit.server.clock())
    return release, inventory.running(session, release.model, release.profile).get(release_id, 0)


def _earlier(session: Session, release: catalog.Release) -> ReleaseRow | None:
    same = {"model": release.model, "profile": release.profile, "status": Status.SIGNED}
    found = catalog.listing(session, forms.ask(catalog.ReleaseQuery, same, after=release.id, limit=1)).items
    return catalog.row(session, found[0].id) if found else None


def _uploaded(visit: Visit) -> bytes:
    file, limit = visit.form.get("file"), visit.server.settings.max_model_bytes
    if not isinstance(file, UploadFile) or not file.filename:
        raise Invalid("Choose a .tflite file.")
    if len(data := file.file.read()) > limit:
        raise TooLarge(f"That is larger than the limit of {limit:,} bytes. Is it the right file?")
    return data


def _upload_form(visit: Visit, error: ServiceError | None = None) -> Response:
    with visit.server.read() as session:
        return page(
            visit.request,
            "upload",
            error.status if error else 200,
            problem=error and str(error),
            fields=visit.fields,
            profiles=list(profiles.everything(session)),
            models=sorted({each.model for each in catalog.listing(session, catalog.ReleaseQuery()).items}),
            limit=visit.server.settings.max_model_bytes,
        )
