"""Every route of the console, against every role."""

import re

import pytest
from sqlalchemy import select

from tests.service.bench import V2
from tests.service.console.visitor import Visitor
from tinyship_service.console import pages, rendering, visits
from tinyship_service.database import Table

ROLES = {"viewer", "publisher", "operator", "admin"}
PUBLISHERS, OPERATORS, ADMINS = {"publisher", "admin"}, {"operator", "admin"}, {"admin"}
OPEN = {"GET /sign-in", "POST /sign-in", "GET /sign-in/{code}"}
ALLOWED = {
    "GET /": ROLES,
    "GET /{name}": ROLES,
    "GET /releases": ROLES,
    "GET /releases/new": PUBLISHERS,
    "POST /releases/new": PUBLISHERS,
    "GET /releases/{release_id}": ROLES,
    "GET /releases/{release_id}/approve": ADMINS,
    "POST /releases/{release_id}/approve": ADMINS,
    "GET /releases/{release_id}/revoke": OPERATORS,
    "POST /releases/{release_id}/revoke": OPERATORS,
    "GET /rollouts": ROLES,
    "GET /rollouts/new": ROLES,
    "POST /rollouts/new": OPERATORS,
    "GET /rollouts/{rollout_id}": ROLES,
    "POST /rollouts/{rollout_id}/pause": OPERATORS,
    "POST /rollouts/{rollout_id}/resume": OPERATORS,
    "POST /rollouts/{rollout_id}/approve": OPERATORS,
    "GET /rollouts/{rollout_id}/rollback": OPERATORS,
    "POST /rollouts/{rollout_id}/rollback": OPERATORS,
    "GET /devices": ROLES,
    "GET /devices/{device_id}": ROLES,
    "POST /devices/{device_id}/pin": OPERATORS,
    "POST /devices/{device_id}/unpin": OPERATORS,
    "GET /devices/{device_id}/retire": OPERATORS,
    "POST /devices/{device_id}/retire": OPERATORS,
    "GET /audit": ROLES,
    "GET /audit/entries/{index}": ROLES,
    "GET /audit/trace": ROLES,
    "POST /sign-out": ROLES,
}


@pytest.fixture
def bench(field):
    field.enrol(2, runs=field.publish("1"))
    field.publish("2")
    field.start("2")
    field.bench.step()
    return field.bench


def everything(bench):
    with bench.server.read() as session:
        return {name: session.execute(select(table)).all() for name, table in Table.metadata.tables.items()}


def send(visitor, route, **options):
    """With a form that would succeed."""
    method, path = route.split()
    path = re.sub(r"\{\w+\}", "1", path.replace("{device_id}", "dev-000"))
    if method == "GET":
        return visitor.get(path)
    if path == "/releases/new":
        return visitor.post(path, {"file": ("m.tflite", V2)}, model="gesture", version="3", **options)
    return visitor.post(path, **{"release": "gesture@2"} if path.endswith(("new", "/pin")) else {}, **options)


def test_no_route_is_missing_from_the_table(bench):
    routes = [route for part in pages.PARTS for route in part.router.routes]
    assert {f"{method} {route.path}" for route in routes for method in route.methods} == OPEN | set(ALLOWED)
    assert not {route.path for route in routes} & set(bench.api.get("/openapi.json").json()["paths"])


@pytest.mark.parametrize("role", sorted(ROLES))
def test_role_reaches_its_routes_and_changes_nothing_through_the_rest(bench, role):
    visitor = Visitor.with_role(bench, role)
    for route, allowed in ALLOWED.items():
        before = everything(bench)
        page = send(visitor, route)
        assert rendering.HEADERS.items() <= {(n, page.response.headers[n]) for n in rendering.HEADERS}
        assert page.status in ((200, 303, 404, 409) if role in allowed else (403,)), (route, page.text)
        assert page.location != "/sign-in" or route == "POST /sign-out"
        if role not in allowed or route.startswith("GET"):
            assert everything(bench) == before, route


def test_stranger_is_sent_to_sign_in(bench):
    before, stranger = everything(bench), Visitor(bench)
    stranger.get("/sign-in")
    for route in ALLOWED:
        assert send(stranger, route).location.startswith("/sign-in"), route
    assert everything(bench) == before


def test_form_from_elsewhere_changes_nothing(bench, admin):
    another = visits.csrf_token(Visitor(bench).sign_in(bench.token).cookie)
    before = everything(bench)
    for route in filter(lambda route: route.startswith("POST"), ALLOWED):
        for options in (
            {"csrf": ""},
            {"csrf": "é"},
            {"csrf": another},
            {"headers": {"Sec-Fetch-Site": "same-site"}},
        ):
            assert send(admin, route, **options).status == 403, route
    assert everything(bench) == before


def test_viewer_is_offered_no_way_to_change_anything(bench):
    viewer = Visitor.with_role(bench, "viewer")
    for path in (
        "/",
        "/releases",
        "/releases/2",
        "/rollouts",
        "/rollouts/1",
        "/rollouts/new?release=gesture@2",
        "/devices/dev-000",
    ):
        page = viewer.get(path)
        assert [a["action"] for _, a in page.elements if a.get("method") == "post"] == ["/sign-out"]
        assert not [link for link in page.all("a", "href") if re.search("new|revoke|rollback|retire", link)]
