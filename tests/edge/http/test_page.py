"""The status page, in headless Chromium."""

import json
import re
from urllib.request import urlopen

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.command import write_tree
from tests.support.meters import CpuMeter
from tests.support.mqtt import PATIENCE, DaemonProcess, free_port, serving, stalling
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
    with browser.new_page(viewport={"width": 320, "height": 740}) as page:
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
    assert page.evaluate("document.documentElement.scrollWidth") <= 320


def test_an_answer_is_text(page):
    done = {"response": "", "done": True, "eval_count": 9, "total_duration": 2e9, "energy": {"joules": 7.25}}
    body = "\n".join(map(json.dumps, [{"response": MARKUP}, done]))
    page.route("**/api/generate", lambda route: route.fulfill(body=body))
    log_in(page)
    page.fill("#prompt", "hello")
    page.click("#send")
    expect(page.locator("#cost")).to_have_text("9 tokens in 2.0 s, 7.3 J")
    assert page.inner_text("#answer") == MARKUP and page.locator("#answer *").count() == 0


def test_a_double_tap_asks_once_and_stops_nothing(page):
    log_in(page)
    asked = []
    page.on("request", lambda request: request.url.endswith("/api/generate") and asked.append(request))
    page.fill("#prompt", "hello")
    page.dblclick("#send", delay=30)
    expect(page.locator("#answer")).to_have_text(re.compile(".{200}", re.DOTALL))
    assert len(asked) == 1 and page.inner_text("#cost") == ""
    page.click("#stop")
    expect(page.locator("#send")).to_be_enabled()


def test_every_kind_of_result_is_listed_in_words(browser, bundle, tmp_path):
    with (
        serving(bundle, tmp_path, queue_timeout=0.2) as port,
        browser.new_page(viewport={"width": 320, "height": 740}) as page,
    ):
        route, story = f"http://127.0.0.1:{port}/api/generate", {"options": {"num_predict": 10**6}}
        for fields in (
            {"options": {"stop": list("abcdefghijklmnopqrstuvwxyz")}},
            {"options": {"num_predict": 2}},
            {"prompt": "x" * 9000},
            {"priority": "urgent"},
        ):
            page.request.post(route, data={"prompt": "hi"} | fields)
        with urlopen(route, json.dumps({"prompt": "hi", "priority": "interactive"} | story).encode()):
            assert page.request.post(route, data={"prompt": "late"}).status == 503
        page.goto(f"http://127.0.0.1:{port}/")
        results = [
            "cancelled",
            "expired waiting",
            "refused: invalid",
            "refused: too long",
            "cut at its limit",
            "answered",
        ]
        expect(page.locator("#requests td:nth-child(2)")).to_have_text(results)
        expect(page.locator("#health")).to_have_text("Healthy")
        assert page.evaluate("document.documentElement.scrollWidth") <= 320


def test_the_page_says_what_is_wrong_and_why(browser, bundle, overflowing, tmp_path):
    (stall := tmp_path / "stall").touch()
    port, settings = free_port(), {"sysfs_root": tmp_path, "stall_timeout": 2, "fallback_bundle": bundle}
    daemon = DaemonProcess(
        overflowing, f"127.0.0.1:{free_port()}", tmp_path, variables=stalling(stall), http=port, **settings
    )
    try:
        with browser.new_page() as page:
            daemon.await_log("cores")
            page.goto(f"http://127.0.0.1:{port}/")
            health = page.locator("#health")
            expect(health).to_contain_text("Loading: the model is being checked")
            assert page.request.get(f"http://127.0.0.1:{port}/health").json()["status"] == "loading"
            stall.unlink()
            expect(health).to_contain_text("Broker unreachable: cannot reach the broker at 127.0.0.1")
            expect(health).to_contain_text(re.compile("Fallen back: .*not finite"))
            expect(page.locator("#why")).to_contain_text("no meter is set")
            stall.touch()
            page.fill("#prompt", "hello")
            page.click("#send")
            expect(health).to_contain_text("Stalled: the model has made no step")
            daemon.process.kill()
            expect(health).to_contain_text("the figures below are stale")
            expect(page.locator(".charts")).to_have_css("opacity", "0.4")
    finally:
        daemon.stop()
