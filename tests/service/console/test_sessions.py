from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from sqlalchemy import select

from tests.service.console.visitor import Visitor
from tinyship_service.api import create_app
from tinyship_service.console import sessions, visits
from tinyship_service.console.tables import PassRow
from tinyship_service.server import Server


def link(bench, headers=None):
    return bench.call("POST", "/console/links", headers=headers)["path"]


def test_session_holds_in_every_process_and_ends_with_its_token(bench):
    here = Visitor.with_role(bench, "operator")
    with closing(Server(bench.server.settings, bench.clock)) as other:
        there = Visitor(bench, create_app(other), cookies=here.http.cookies)
        assert there.signed_in
        assert there.post("/rollouts/1/pause").status == 404  # and not 403: its forms hold there too
        bench.call("POST", "/tokens/a-operator/revoke")
        assert not here.signed_in
        assert not there.signed_in


def test_link_signs_in_one_of_the_browsers_that_race_for_it(bench):
    path, visitors = link(bench, bench.headers("viewer")), [Visitor(bench) for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        pages = list(pool.map(lambda visitor: visitor.get(path), visitors))
    assert sorted(page.status for page in pages) == [303, 401, 401, 401]
    (winner,) = [visitor for visitor in visitors if visitor.signed_in]
    assert winner.get(path).location == "/"
    assert "a-viewerViewer role" in winner.get("/").text


def test_link_ends_with_time_or_with_its_token(field):
    bench = field.bench
    late, revoked = link(bench), link(bench, bench.headers("viewer"))
    bench.call("POST", "/tokens/a-viewer/revoke")
    assert "used or has expired" in Visitor(bench).get(revoked).text
    bench.clock.advance(sessions.LIFETIMES[sessions.LINK])
    assert Visitor(bench).get(late).status == 401


def test_link_and_cookie_and_token_do_not_stand_in_for_each_other(field, admin):
    bench = field.bench
    for secret in (link(bench).rpartition("/")[2], bench.token):
        assert not Visitor(bench, cookies={visits.COOKIE: secret}).signed_in
    assert Visitor(bench).get(f"/sign-in/{admin.cookie}").status == 401
    assert admin.get("/api/v1/releases").status == 401
    assert not Visitor(bench, headers=bench.api.headers).signed_in


def test_session_expires_and_is_then_swept_away(field, admin):
    bench = field.bench
    brief = bench.call("POST", "/tokens", json={"name": "brief", "role": "viewer", "expires_in": 60})
    visitor = Visitor(bench).sign_in(brief["token"])
    bench.clock.advance(60)
    assert (visitor.signed_in, admin.signed_in) == (False, True)
    bench.clock.advance(sessions.LIFETIMES[sessions.SESSION])
    assert not admin.signed_in
    Visitor(bench).sign_in(bench.token)
    with bench.server.read() as session:
        assert len(session.scalars(select(PassRow)).all()) == 1


def test_signing_in_replaces_the_cookie_and_signing_out_ends_it(field):
    visitor = Visitor(field.bench)
    visitor.get("/sign-in")
    before = visitor.cookie
    visitor.sign_in(f" {field.bench.token}\n")
    assert not Visitor(field.bench, cookies={visits.COOKIE: before}).signed_in
    copy = Visitor(field.bench, cookies=visitor.http.cookies)
    assert copy.signed_in
    assert visitor.post("/sign-out").location == "/sign-in"
    assert not copy.signed_in


def test_cookie_is_hidden_from_scripts_and_secure_under_tls(field):
    def attributes(**options):
        response = Visitor(field.bench, **options).get(link(field.bench)).response
        return set(response.headers["set-cookie"].lower().split("; ")[1:])

    plain = {"httponly", "samesite=lax", "path=/"}
    assert attributes() == plain
    assert attributes(base_url="https://testserver") == plain | {"secure"}
    assert attributes(headers={"X-Forwarded-Proto": "https"}) == plain | {"secure"}


def test_wrong_tokens_are_refused_and_then_slowed(field):
    visitor = Visitor(field.bench)
    assert visitor.post("/sign-in", token=field.bench.token).status == 403  # the form was never fetched
    visitor.get("/sign-in")
    tries = [visitor.post("/sign-in", token="tsk_wrong") for _ in range(62)]
    assert tries[0].status == 401
    assert "tsk_wrong" not in tries[0].response.text
    assert 429 in {page.status for page in tries}


@pytest.mark.parametrize(
    "elsewhere", ["//example.invalid", "/\\example.invalid", "https://x.invalid", "/\t/x"]
)
def test_signing_in_returns_only_to_a_page_of_this_server(field, elsewhere):
    visitor, wanted = Visitor(field.bench), "/devices?state=silent&label=site%3Doslo"
    form = visitor.get(visitor.get(wanted).location).hidden()
    assert visitor.post("/sign-in", **form, token=field.bench.token).location == wanted
    assert visitor.post("/sign-in", next=elsewhere, token=field.bench.token).location == "/"
