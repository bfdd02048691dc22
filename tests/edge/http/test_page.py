"""The status page, in headless Chromium."""

import json

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.command import write_tree
from tests.support.meters import CpuMeter
from tests.support.mqtt import PATIENCE, serving
from tests.support.outside import program

TOKEN = "sésame ouvre-toi"
MARKUP = "<img src=x onerror=document.title=1><b>bold</b>"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def address(bundle, tmp_path_factory):
    root = tmp_path_factory.mktemp("board")
    write_tree(root / "sys/class/thermal/thermal_zone0", {"type": "soc-thermal", "temp": 51_500})
    settings = {"sysfs_root": root, "http_token": TOKEN, "telemetry_interval": 1, "max_tokens": 100_000}
    with CpuMeter(root), serving(bundle, root, **settings) as port:
        yield f"http://127.0.0.1:{port}/"


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=1000 * PATIENCE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=QUIET)


@pytest.fixture
def page(browser, address):
    """As wide as a small phone."""
    with browser.new_page(viewport={"width": 360, "height": 740}) as page:
        requested, faults = [], []
        page.on("request", lambda request: requested.append(request.url))
        page.on("pageerror", lambda error: faults.append(error))
        page.goto(address)
        yield page
        assert not faults and all(url.startswith(address) for url in requested)


def log_in(page, token=TOKEN):
    page.fill("#token", token)
    page.press("#token", "Enter")


def test_nothing_shows_without_the_token(page, address):
    log_in(page, "wrong")
    expect(page.locator("#notice")).to_have_text("That token was refused.")
    assert page.locator("main").is_hidden() and page.request.get(address + "status.json").status == 401
    log_in(page)
    expect(page.locator("#temperature b")).to_have_text("51.5 °C")


def test_a_prompt_is_answered_and_listed_without_its_text(page):
    log_in(page)
    page.fill("#prompt", "my secret")
    page.click("#send")
    expect(page.locator("#answer")).not_to_be_empty()
    page.click("#stop")
    expect(page.locator("#cost")).to_have_text("Stopped")
    expect(page.locator("#requests td").nth(1)).to_have_text("cancelled")
    assert float(page.locator("#requests td").nth(5).inner_text()) >= 0
    for chart in ("power", "temperature", "speed"):
        expect(page.locator(f"#{chart} svg path").first).to_be_attached()
    with page.expect_response("**/status.json") as status:
        pass
    assert "secret" not in status.value.text()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_an_answer_is_text(page):
    done = {"response": "", "done": True, "eval_count": 9, "total_duration": 2e9, "energy": {"joules": 7.25}}
    body = "\n".join(map(json.dumps, [{"response": MARKUP}, done]))
    page.route("**/api/generate", lambda route: route.fulfill(body=body))
    log_in(page)
    page.fill("#prompt", "hello")
    page.click("#send")
    expect(page.locator("#cost")).to_have_text("9 tokens in 2.0 s, 7.3 J")
    assert page.inner_text("#answer") == MARKUP and page.locator("#answer *").count() == 0
