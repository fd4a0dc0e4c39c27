import re
from dataclasses import replace

import pytest

from tests.needs import DEMO_MODELS
from tests.service.bench import HYBRID, V1, V2, Bench
from tests.service.console.models import tiny
from tests.service.console.visitor import MARKUP, Visitor


def upload(visitor, data, **fields):
    return visitor.post("/releases/new", {"file": ("model.tflite", data)}, **{"model": "gesture"} | fields)


def crawl(visitor):
    """Every page that links lead to, but for log entries and devices past the first few."""
    found, waiting = {}, ["/"]
    while waiting:
        if (path := waiting.pop()) not in found and not re.search(r"entries/.*[1-9]$|dev-00[3-9]", path):
            found[path] = visitor.get(path)
            waiting += [link for link in found[path].all("a", "href") if not link.startswith("#")]
    return found


def test_empty_pages_show_the_command_that_fills_them(admin):
    for path, command in {
        "/": "tinyship publish",
        "/releases": "tinyship publish",
        "/rollouts": "tinyship rollout start",
        "/rollouts/new": "tinyship publish",
        "/devices": "tinyship enroll-token create",
        "/audit": "tinyship audit verify",
    }.items():
        assert command in admin.get(path).text, path


def test_every_link_leads_to_a_page_on_which_all_text_stays_text(field, admin):
    devices = field.enrol(4, runs=field.publish("1", meta=[f"note={MARKUP}"]), site=MARKUP)
    field.publish("2")
    field.bench.publish(tiny(MARKUP), "named")
    field.bench.publish(tiny(operator=MARKUP), "custom")
    field.bench.publish(b"junk", "junk")
    field.bench.work(patches=True)
    devices[0].fails = {"2"}
    report = devices[0].report

    def with_detail():
        said = report()
        slots = [replace(s, order=replace(s.order, detail=MARKUP)) if s.order else s for s in said.models]
        return replace(said, models=tuple(slots))

    devices[0].report = with_detail
    number = field.start("2", where={"site": MARKUP})
    field.rounds(3, seconds=5)
    devices[1].online = False
    field.pass_deadline()
    assert admin.post(f"/rollouts/{number}/rollback", reason=MARKUP).status == 303
    assert admin.post("/releases/2/revoke", reason=MARKUP).status == 303
    assert admin.post("/devices/dev-002/retire").status == 303
    field.bench.step()

    found = crawl(admin)
    for path, page in found.items():
        assert page.status == 200, (path, page.text)
        assert all(source.startswith("/static/") for source in page.all("img", "src")), path
        assert not [name for _, a in page.elements for name in a if name.startswith("on") or name == "style"]
        assert "&lt;" not in page.text, path
    for path in (
        "/",
        "/releases/1",
        "/releases/2",
        "/releases/3",
        "/rollouts/1",
        "/devices/dev-000",
        "/audit",
    ):
        assert MARKUP in found[path].text, path
    assert f"dev-000 said: {MARKUP}" in found["/rollouts/1"].text


def test_overview_shows_versions_and_what_needs_attention(field, admin):
    devices = field.enrol(4, runs=field.publish("1"))
    field.publish("2")
    assert "Nothing needs you now" in admin.get("/").text
    devices[0].online = False
    field.pass_deadline()
    field.start("2", stages=[99, 100], approvals=[100])
    field.rounds(3)
    text = admin.get("/").text
    for expected in (
        "gesture@2 waits for approval",
        "1 device silent",
        "gesture@2 3 (75%)",
        "gesture@1 1 (25%)",
    ):
        assert expected in text


def test_report_holds_a_model_to_its_profile_and_to_the_deployed_version(field, admin):
    field.add_profile('name = "m4"\n[models.gesture]\nbank_size = "32 KiB"\narena_size = "16 KiB"')
    field.call("PUT", "/evaluations/gesture", content=(DEMO_MODELS / "gesture-eval.npz").read_bytes())
    field.enrol(runs=(first := field.publish("1", profile="m4")), profile="m4")
    release = field.publish("2", profile="m4")
    text = admin.get(f"/releases/{release['id']}").text
    smoke = release["report"]["smoke"]
    for expected in (
        f"{len(V2) / 1024:.1f} KiB of 32.0 KiB",
        f"{smoke['arena'] / 1024:.1f} KiB of 16.0 KiB",
        f"This release{smoke['score']['accuracy']:.2%}",
        f"Version 1{first['report']['smoke']['score']['accuracy']:.2%}",
        "Changes from the deployed versiongesture@1",
        "CONV_2D",
        release["key_id"],
    ):
        assert expected in text
    assert release["sha256"] in admin.get(f"/audit/entries/{release['log_index']}").text

    other = admin.get(upload(admin, tiny(), version="3", profile="m4").location).text
    assert re.search(r"CONV_2D v\d . 2\W+removed", other)
    assert re.search(r"Input 0 int8 .*float32 \[1, 4\] changed", other)


def test_refused_upload_shows_each_finding_with_its_fix(field, admin):
    text = admin.get(upload(admin, HYBRID, version="1", meta="a=1\r\n\r\nb=2 ").location).text
    release = field.call("GET", "/releases/1")
    assert (release["status"], release["meta"]) == ("rejected", {"a": "1", "b": "2"})
    assert all(finding["message"] in text and finding["fix"] in text for finding in release["findings"])


def test_upload_that_cannot_be_taken_says_why_and_keeps_the_form(tmp_path):
    with Bench(tmp_path, max_model_bytes=2**21) as bench:
        admin = Visitor(bench).sign_in(bench.token)
        page = upload(admin, V1, model="My Model", version="7")
        assert (page.status, "model is not valid" in page.text) == (400, True)
        assert {"My Model", "7"} <= set(page.all("input", "value"))
        assert "Choose a .tflite file" in admin.post("/releases/new", model="a", version="1").text
        assert [upload(admin, bytes(n), version="1").status for n in (2**21, 2**21 + 1, 2**22)] == [
            303,
            413,
            413,
        ]


def test_model_that_no_worker_can_run_is_signed_only_after_the_question(field, admin):
    field.add_profile('name = "npu"\ncustom_operators = ["accelerated"]')
    field.bench.publish(tiny(operator="accelerated"), "fast", profile="npu")
    assert "fast@1 is not signed yet" in admin.get("/").text
    assert "/releases/1/approve" in admin.get("/releases/1").all("a", "href")
    assert "No worker can run accelerated" in admin.get("/releases/1/approve").text
    admin.post("/releases/1/approve")
    field.bench.step()
    assert "signed untested, as approved by token:admin" in admin.get("/releases/1").text


def test_rollout_starts_on_the_terms_that_its_dry_run_showed(field, admin):
    first = field.publish("1")
    field.enrol(3, runs=first, site="New York, NY", ring="beta")
    field.enrol(2, runs=first, site="oslo")
    field.publish("2")
    typed = {"release": "gesture@2", "stages": "10%, 50 100", "soak": "1.5", "unit": "60", "approvals": "100"}
    typed |= {"where": "Site = New York, NY, ring=beta", "guards": "errors<=1%\r\n", "roll_back": "false"}
    dry_run = admin.get("/rollouts/new", **typed, max_downloads="")
    assert "3 of 3 matching devices would get it" in dry_run.text
    assert field.call("GET", "/rollouts")["items"] == []
    assert admin.post("/rollouts/new", **dry_run.hidden()).location == "/rollouts/1"
    terms = {"stages": [10, 50, 100], "soak": 90, "approvals": [100], "roll_back": False}
    assert (terms | {"where": {"site": "New York, NY", "ring": "beta"}}).items() <= field.rollout(1).items()


def test_mistakes_in_a_form_or_an_address_are_named(field, admin):
    field.enrol(runs=field.publish("1"))
    for path, cause in {
        "/rollouts/new?release=gesture@1&stages=50,10": "stages must rise",
        "/rollouts/new?release=gesture@1&where=oslo": "as in site=oslo",
        "/rollouts/new?release=gesture@1&where=a=1,a=2": "each name once",
        "/rollouts/new?release=gesture@1&guards=fast": "is no guard",
        "/rollouts/new?release=gesture@1&soak=1e308": "soak is not valid",
        "/rollouts/new?release=gesture@9": "no release gesture@9",
        "/devices?label=oslo": "KEY=VALUE",
        "/devices?search=%00": "search is not valid",
        "/releases?model=A+B": "model is not valid",
        "/audit?since=yesterday": "write a time like",
        "/audit/trace?of=gesture@9": "no release gesture@9",
        "/audit/entries/9999": "no entry 9999",
        "/rollouts/seven": "rollout_id is not valid",
        "/devices/nobody": "no device",
        "/nowhere": "no page /nowhere",
    }.items():
        page = admin.get(path)
        assert 400 <= page.status < 500, path
        assert cause in page.text, path
        assert "Overview" in page.text, path


def test_approval_is_for_the_stage_that_the_page_showed(field, admin):
    field.enrol(2, runs=field.publish("1"))
    field.publish("2")
    number = field.start("2", stages=[50, 75, 100], approvals=[75, 100])
    field.rounds(3)
    form = admin.get(f"/rollouts/{number}").hidden()
    assert admin.post(f"/rollouts/{number}/approve", **form).status == 303
    field.rounds(3)
    assert admin.post(f"/rollouts/{number}/approve", **form).status == 409
    assert field.rollout(number)["awaiting"] == "the 100% stage needs approval"


def test_guard_chart_sets_the_new_version_against_the_old(field, admin):
    for device in field.enrol(6, runs=field.publish("1")):
        device.measures = {"1": {"latency_ms": 10}, "2": {"latency_ms": 12}}
    field.publish("2")
    field.rounds(2, seconds=60)
    number = field.start("2", stages=[50, 100], soak=3600)
    field.rounds(5, seconds=60)
    page = admin.get(f"/rollouts/{number}")
    assert "Bound: 20.5 Old version: 10 New version: 12" in page.text
    assert {"line new", "line old", "line bound"} <= set(page.all("path", "class"))


def test_reading_that_broke_a_guard_outlasts_the_rollback(field, admin):
    for device in field.enrol(6, runs=field.publish("1")):
        device.measures = {"1": {"latency_ms": 10}, "2": {"latency_ms": 70}}
    field.publish("2")
    field.rounds(2, seconds=60)
    number = field.start("2", stages=[50, 100], soak=3600)
    field.rounds(8, seconds=60)
    assert field.versions() == {"1": 6}
    shown = admin.get(f"/rollouts/{number}").text
    assert "while devices ran it: new 70, old 10" in shown
    assert ("pending" in shown, "Updating" in shown, "Stopped" in shown) == (False, False, True)
    assert "gesture@2 was rolled back" in admin.get("/").text


def test_devices_are_searched_filtered_and_paged(field, admin):
    field.enrol(55, site="oslo")
    field.enrol(1, runs=field.publish("1"), site="lima")

    def listed(page):
        return [link[9:] for link in page.all("a", "href") if link.startswith("/devices/")]

    first = admin.get("/devices", label="site=oslo", state="", search="")
    (more,) = [a["href"] for _, a in first.elements if a.get("rel") == "next"]
    assert listed(first) + listed(admin.get(more)) == [f"dev-{n:03}" for n in range(55)]
    assert listed(admin.get("/devices", search=" V-007 ")) == ["dev-007"]
    assert listed(admin.get("/devices", runs="gesture@1")) == ["dev-055"]
    assert "Nothing matches" in admin.get("/devices", state="silent").text


def test_device_shows_both_banks_and_why_it_is_not_updated(field, admin):
    (device,) = field.enrol(runs=field.publish("1"))
    field.publish("2")
    device.defers = True
    field.start("2")
    field.rounds(2)
    text = admin.get("/devices/dev-000").text
    assert re.search("Bank A.*Running gesture@1 Confirmed.*Bank B.*gesture@2 Staged", text)
    assert re.search("Why it is not updated.*its application defers the swap", text)
    admin.post("/devices/dev-000/pin", release="gesture@1")
    assert field.listed(state="pinned") == ["dev-000"]
    admin.post("/devices/dev-000/unpin", **admin.get("/devices/dev-000").hidden())
    assert field.listed(state="pinned") == []


@pytest.mark.parametrize("subject", ["gesture@1", "{sha256}", "SHA256:{sha256}", "dev-000"])
def test_trace_takes_a_release_a_hash_or_a_device(field, admin, subject):
    field.enrol(runs=(release := field.publish("1")))
    field.bench.step()
    text = admin.get("/audit/trace", of=subject.format(**release)).text
    assert "gesture@1" in text
    assert "dev-000" in text
