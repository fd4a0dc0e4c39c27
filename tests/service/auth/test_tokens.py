import re

import pytest

from tests.service.bench import Bench
from tinyship_service import setup

# The role for each route under /api/v1. One that is missing here must be a GET, and is open to viewers.
DUTIES = {
    "viewer": ["POST /rollouts/preview", "POST /console/links"],
    "publisher": ["POST /releases"],
    "operator": [
        "POST /releases/1/revoke",
        *("POST /enrolment-tokens", "POST /enrolment-tokens/1/revoke"),
        *("POST /fleet/labels", "POST /fleet/release", "POST /rollouts"),
        *(f"POST /devices/1/{action}" for action in ("labels", "pin", "unpin", "retire")),
        *(f"POST /rollouts/1/{action}" for action in ("pause", "resume", "approve", "rollback")),
    ],
    "admin": [
        *("POST /releases/1/approve", "POST /profiles", "PUT /evaluations/1", "DELETE /evaluations/1"),
        *("POST /keys/requests", "GET /keys/requests/1", "POST /keys/imports", "GET /keys/imports/1"),
        *("GET /tokens", "POST /tokens", "POST /tokens/1/revoke"),
        *("GET /webhooks", "POST /webhooks", "DELETE /webhooks/1"),
    ],
}
OPEN = {"GET /healthz", "GET /readyz"}


def test_token_stops_working_when_it_expires_or_is_revoked(bench):
    short = bench.call("POST", "/tokens", json={"name": "short", "role": "viewer", "expires_in": 10})
    expiring, revoked = {"Authorization": f"Bearer {short['token']}"}, bench.headers("viewer", "gone")
    assert [bench.api.get("/api/v1/releases", headers=h).status_code for h in (expiring, revoked)] == [
        200,
        200,
    ]

    bench.clock.advance(10)
    bench.call("POST", "/tokens/gone/revoke")

    assert [bench.api.get("/api/v1/releases", headers=h).status_code for h in (expiring, revoked)] == [
        401,
        401,
    ]


def test_secret_is_neither_stored_nor_listed(tmp_path):
    with Bench(tmp_path) as bench:
        secret = bench.headers("viewer")["Authorization"].split()[1]
        assert secret not in bench.api.get("/api/v1/tokens").text
        assert not any(secret.encode() in file.read_bytes() for file in tmp_path.rglob("tinyship.db*"))
        assert setup.admin_token_file(bench.server).stat().st_mode & 0o777 == 0o600


def test_name_is_never_reused_and_the_last_admin_stays(bench):
    bench.headers("viewer", "ci")
    bench.call("POST", "/tokens/ci/revoke")
    assert bench.api.post("/api/v1/tokens", json={"name": "ci", "role": "viewer"}).status_code == 409
    assert bench.api.post("/api/v1/tokens/admin/revoke").status_code == 409


def test_restart_makes_a_new_admin_token_only_when_none_is_usable(bench):
    setup.prepare(bench.server)
    assert setup.admin_token_file(bench.server).read_text().strip() == bench.token

    bench.headers("admin", "brief")
    bench.call("POST", "/tokens/admin/revoke")
    bench.clock.advance(91 * 86400)
    setup.prepare(bench.server)

    fresh = setup.admin_token_file(bench.server).read_text().strip()
    assert bench.api.get("/api/v1/tokens", headers={"Authorization": f"Bearer {fresh}"}).status_code == 200


def test_failed_logins_are_slowed_without_locking_a_good_token_out(tmp_path):
    with Bench(tmp_path, failed_logins_per_minute=3) as bench:
        answers = [
            bench.api.get("/api/v1/releases", headers={"Authorization": "Bearer no"}) for _ in range(4)
        ]
        assert [answer.status_code for answer in answers] == [401, 401, 401, 429]
        assert answers[-1].headers["Retry-After"] == "60"
        assert bench.api.get("/api/v1/releases").status_code == 200


def test_large_json_body_is_refused(bench):
    assert bench.api.post("/api/v1/tokens", json={"name": "x" * 2**21}).status_code == 413


@pytest.mark.parametrize("role", [None, "viewer", "publisher", "operator", "admin"])
def test_every_route_admits_only_its_roles(tmp_path, role):
    with Bench(tmp_path, failed_logins_per_minute=1000) as bench:
        headers = bench.headers(role) if role else {"Authorization": ""}
        paths = bench.api.get("/openapi.json").json()["paths"]
        needs = {route.replace(" ", " /api/v1"): duty for duty, routes in DUTIES.items() for route in routes}
        routes = {re.sub(r"\{.*?\}", "1", f"{verb.upper()} {path}") for path in paths for verb in paths[path]}
        assert routes >= OPEN | needs.keys()
        for route in routes - OPEN:
            method, path = route.split()
            status = bench.api.request(method, path, headers=headers).status_code
            if path.startswith("/device/"):
                assert status in (400, 401), route  # an operator's token is no device's credential
            elif role is None:
                assert status == 401, route
            elif role == "admin" or needs.get(route, "viewer") in (role, "viewer"):
                assert status not in (401, 403), route
                assert method == "GET" or route in needs, f"a viewer may call {route}"
            else:
                assert status == 403, route
