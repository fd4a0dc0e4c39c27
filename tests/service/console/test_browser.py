"""The console in headless Chromium, against a real server, worker and agents."""

import re
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from tests import needs, servers
from tests.service.bench import HYBRID, V1, V2
from tests.service.console.models import tiny
from tests.service.console.visitor import MARKUP
from tinyship.client import Client
from tinyship.simulator import Fleet

PATIENCE_MS = 90_000
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def browser():
    program = needs.program("chromium")
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(
            executable_path=program, args=["--disable-quic", "--disable-gpu"]
        )
        yield launched
        launched.close()


@pytest.fixture
def client(live):
    with Client(live.url, live.token) as connected:
        yield connected


@pytest.fixture
def page(browser, live):
    """Fails the test on a script error, a breach of the policy, a dialog or a request to another host."""
    troubles = []

    def logged(message):
        # Chromium logs every refusal too, and some tests ask for one.
        if message.type == "error" and not re.search(r"status of 40[013]", message.text):
            troubles.append(message.text)

    with browser.new_context(base_url=live.url, reduced_motion="reduce") as context:
        context.set_default_timeout(PATIENCE_MS)
        opened = context.new_page()
        opened.on("console", logged)
        opened.on("pageerror", lambda error: troubles.append(error))
        opened.on("dialog", lambda dialog: (troubles.append(dialog.message), dialog.dismiss()))
        opened.on("request", lambda sent: sent.url.startswith(f"{live.url}/") or troubles.append(sent.url))
        yield opened
    assert troubles == []


@contextmanager
def devices(client, name, count, **options):
    token = client.create_enroll_token(labels={"suite": name}, uses=count)["token"]
    with Fleet(client.url, token, count, prefix=name, **options) as fleet, fleet.running():
        yield fleet


def press(page, name):
    page.locator("main").locator("button, a").filter(has_text=name).first.click()


def upload(page, data, model, version):
    page.goto("/releases/new")
    page.get_by_label("Model file").set_input_files({"name": "m.tflite", "mimeType": "", "buffer": data})
    page.get_by_label("Name").fill(model)
    page.get_by_label("Version", exact=True).fill(version)
    press(page, "Upload and check")


def state(page):
    return page.locator(".head .badge")


def test_operator_uploads_rolls_out_and_rolls_back(page, live, client):
    page.goto("/releases")
    page.get_by_label("Token").fill(live.token)
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("Releases")
    assert page.evaluate("document.cookie") == ""

    upload(page, V2, "Not A Name", "2")
    expect(page.get_by_role("alert")).to_contain_text("model is not valid")
    expect(page.locator("progress")).to_have_attribute("value", "1")
    upload(page, HYBRID, "browsed", "2")
    expect(state(page)).to_have_text("Rejected")
    expect(page.locator(".finding").first).to_contain_text(re.compile("hybrid-model.*Fix", re.DOTALL))

    client.publish(V1, "browsed", "1")
    with devices(client, "browsed", 3) as fleet:
        client.start_rollout("browsed@1", stages=[100], where={"suite": "browsed"})
        upload(page, V2, "browsed", "2")
        expect(state(page)).to_have_text("Signed")
        servers.until(lambda: len(list(client.devices(model="browsed", version="1"))) == 3)

        press(page, "Roll out")
        page.get_by_label("Only devices with").fill("suite=browsed")
        expect(page.get_by_role("button", name="Start the rollout")).to_be_disabled()
        page.get_by_label("Stages, in percent").fill("50, 100")
        page.get_by_label("Soak time").fill("0")
        page.get_by_label("Ask for approval").fill("100")
        press(page, "Show the dry run")
        expect(page.locator("#dry-run")).to_contain_text("3 of 3 matching devices would get it")
        press(page, "Start the rollout")
        press(page, "Pause")
        expect(state(page)).to_have_text("Paused")
        press(page, "Resume")
        press(page, "Approve")
        page.get_by_role("link", name="Roll back").focus()
        expect(state(page)).to_have_text("Complete")
        expect(page.locator(".tile").first).to_contain_text("100% of 3 devices")

        page.get_by_role("link", name="Roll back").press("Enter")
        expect(page.locator("main")).to_contain_text("This touches 3 devices")
        assert fleet.census()["browsed", "2"] == 3
        page.get_by_label("Reason").fill("too eager")
        press(page, "Roll back")
        expect(state(page)).to_have_text("Rolled back")
        expect(page.locator(".tile").first).to_contain_text("0% of 3 devices")
        servers.until(lambda: fleet.census()["browsed", "1"] == 3)


def test_viewer_sees_markup_as_text_on_a_phone_and_can_change_nothing(page, live, client):
    def unhealthy(device, model):
        raise RuntimeError(MARKUP)

    release = client.publish(tiny(MARKUP), "marked", "1")
    with devices(client, "marked", 1, health_check=unhealthy):
        number = client.start_rollout("marked@1", where={"suite": "marked"})["id"]
        servers.until(lambda: client.rollout(number)["state"] == "halted", pause=0.25)
    with Client(live.url, client.create_token("browsing-viewer", "viewer")["token"]) as viewer:
        page.goto(viewer.console_link())

    page.set_viewport_size({"width": 360, "height": 640})
    marked = [f"/releases/{release['id']}", f"/rollouts/{number}", "/devices/marked-1"]
    for path in (
        *marked,
        "/",
        "/releases",
        "/rollouts",
        "/rollouts/new?release=marked@1",
        "/devices",
        "/audit",
    ):
        assert page.goto(path).ok
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path
        assert page.locator("main form[method=post], main img").count() == 0, path
        assert path not in marked or MARKUP in page.locator("main").inner_text(), path

    page.goto(f"/rollouts/{number}")
    own_form = "{method: 'POST', body: new FormData(document.forms[0])}"  # with a good CSRF token
    refused = page.evaluate(f"fetch(location + '/rollback', {own_form}).then(answer => answer.status)")
    assert (refused, client.rollout(number)["state"]) == (403, "halted")
    client.revoke_token("browsing-viewer")
    expect(page.locator("h1")).to_have_text("Sign in")


def test_page_stays_usable_by_keyboard_while_it_updates(page, client):
    page.goto(client.console_link())
    page.keyboard.press("Tab")
    expect(page.get_by_text("Skip to the content")).to_be_focused()
    page.keyboard.press("Enter")
    page.keyboard.press("Tab")
    expect(page.get_by_role("link", name="Upload a model")).to_be_focused()
    client.add_profile(b'name = "browsed-while-focused"')
    expect(page.locator("main")).to_contain_text("browsed-while-focused")
    expect(page.get_by_role("link", name="Upload a model")).to_be_focused()

    page.route("/", lambda route: route.fulfill(status=400))
    expect(page.locator("#live")).to_contain_text("out of date")
    page.unroute("/")
    expect(page.locator("#live")).to_have_text("Live")

    page.get_by_label("Switch between light and dark").press("Enter")
    page.reload()
    expect(page.locator("html")).to_have_css("color-scheme", "dark")
