"""Starting a rollout: the form, its dry run, and only then the button."""

from collections.abc import Mapping

from fastapi import APIRouter, Response
from sqlalchemy.orm import Session

from tinyship_service.console import forms
from tinyship_service.console.rendering import PageRoute, page, redirect
from tinyship_service.console.visits import Operator, Viewer, Visit
from tinyship_service.errors import ServiceError
from tinyship_service.releases import catalog, profiles
from tinyship_service.releases.tables import Status
from tinyship_service.rollouts import preview, starting
from tinyship_service.rollouts.starting import NewRollout
from tinyship_service.shapes import Ask

router = APIRouter(prefix="/rollouts/new", route_class=PageRoute)

UNITS = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86400}
_AS_TYPED = ("time_zone", "max_downloads", "default_guards", "roll_back", "skip_uncovered")


class Soak(Ask):
    soak: float = 1
    unit: int = UNITS["hours"]


@router.get("")
def plan_rollout(visit: Viewer) -> Response:
    if "release" not in visit.fields:
        return _form(visit)
    try:
        new = _terms(visit.fields)
        with visit.server.read() as session:
            found = preview.preview(session, new)
    except ServiceError as error:
        return _form(visit, error)
    return _form(visit, terms=new, preview=found)


@router.post("")
def start_rollout(visit: Operator) -> Response:
    try:
        with visit.server.write(visit.caller.actor) as tx:
            started = starting.start(tx, _terms(visit.fields))
    except ServiceError as error:
        return _form(visit, error)
    return redirect(f"/rollouts/{started.id}")


def offered(session: Session, profile: str | None = None) -> list[str]:
    """The releases to choose from, newest first."""
    signed = catalog.listing(session, catalog.ReleaseQuery(status=Status.SIGNED, profile=profile, limit=500))
    return list(dict.fromkeys(f"{each.model}@{each.version}" for each in signed.items if not each.unfit))


def _terms(fields: Mapping[str, str]) -> NewRollout:
    soak = forms.ask(Soak, {name: fields[name] for name in Soak.model_fields if name in fields})
    return forms.ask(
        NewRollout,
        {name: fields[name] for name in _AS_TYPED if name in fields},
        **{name: forms.words(fields[name]) for name in ("stages", "approvals") if name in fields},
        **{name: forms.lines(fields[name]) for name in ("guards", "windows") if name in fields},
        releases=forms.versions(fields),
        soak=round(soak.soak * soak.unit, 0),
        where=forms.mapping(forms.labels(fields.get("where", "")), "=", "site=oslo"),
    )


def _form(
    visit: Visit,
    error: ServiceError | None = None,
    terms: NewRollout | None = None,
    preview: preview.Preview | None = None,
) -> Response:
    with visit.server.read() as session:
        return page(
            visit.request,
            "new_rollout",
            error.status if error else 200,
            problem=error and str(error),
            fields=visit.fields,
            offered=offered(session),
            grouped=any(profile.together for profile in profiles.everything(session).values()),
            units=UNITS,
            terms=terms,
            preview=preview,
        )
