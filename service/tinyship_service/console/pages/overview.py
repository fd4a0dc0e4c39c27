"""The fleet at a glance."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from fastapi import APIRouter, Response

from tinyship_service.audit import search
from tinyship_service.audit.events import Event
from tinyship_service.console.pages.rollouts import adoption
from tinyship_service.console.rendering import PageRoute, page
from tinyship_service.console.visits import Viewer
from tinyship_service.errors import NotFound
from tinyship_service.fleet import inventory
from tinyship_service.releases import catalog
from tinyship_service.releases.tables import Status
from tinyship_service.rollouts import progress
from tinyship_service.rollouts.tables import UNFINISHED, State

router = APIRouter(route_class=PageRoute)

NEWS = [
    *search.events_named("rollout"),
    Event.RELEASE_SIGNED,
    Event.RELEASE_REVOKED,
    Event.PROFILE_CHANGED,
]
RECENT = 86400  # for how long a rollback, which may have come in the night, asks for attention


class Version(NamedTuple):
    name: str
    devices: int
    revoked: bool


@router.get("/")
def overview(visit: Viewer) -> Response:
    now = visit.server.clock()
    with visit.server.read() as session:
        fleet = inventory.summary(session)
        rollouts = {
            state: progress.listing(session, progress.RolloutQuery(state=state)).items
            for state in (*UNFINISHED, State.ROLLED_BACK)
        }
        live = sorted((each for state in UNFINISHED for each in rollouts[state]), key=lambda each: -each.id)
        shown = live or progress.listing(session, progress.RolloutQuery(limit=3)).items
        checking = catalog.listing(session, catalog.ReleaseQuery(status=Status.CHECKING, limit=10)).items
        details = [catalog.detail(session, catalog.row(session, each.id), now) for each in checking]
        news = search.find(session, {}, NEWS, limit=5, oldest_first=False)
        return page(
            visit.request,
            "overview",
            fleet=fleet,
            models=_by_model(fleet.versions),
            rollouts=live,
            shown=shown,
            adoption=adoption(shown[0], progress.history(session, shown[0].id)) if shown else None,
            undone=[r for r in rollouts[State.ROLLED_BACK] if now - r.changed_at.timestamp() < RECENT],
            blocked=[release for release in details if release.blocked],
            signed=catalog.listing(session, catalog.ReleaseQuery(status=Status.SIGNED, limit=1)).items,
            news=[search.Entry(index=index, **entry) for index, entry in news],
        )


@router.get("/{name}")
def unknown_page(_: Viewer, name: str) -> Response:
    raise NotFound(f"There is no page /{name}.")


def _by_model(shares: Iterable[inventory.Share]) -> dict[str, list[Version]]:
    """Newest first, with the profiles of each version taken together."""
    grouped: dict[str, dict[tuple[str, bool], int]] = defaultdict(lambda: defaultdict(int))
    for share in shares:
        grouped[share.model][share.version, share.revoked] += share.devices
    return {
        model: [Version(name, devices, revoked) for (name, revoked), devices in versions.items()]
        for model, versions in grouped.items()
    }
