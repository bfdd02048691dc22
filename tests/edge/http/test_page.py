"""The status page, in headless Chromium."""

import json
import re
import shutil
import signal
from contextlib import closing
from http.client import HTTPConnection
from urllib.request import Request, urlopen

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.command import write_tree
from tests.support.house import ENTITIES, TOOLS, system_text
from tests.support.meters import CpuMeter
from tests.support.mqtt import PATIENCE, DaemonProcess, free_port, serving, stalling, wait_for
from tests.support.outside import program
from tests.support.pictures import oracle_facts, oracle_file

TOKEN = "sésame ouvre-toi"
MARKUP = "<img src=x onerror=document.title=1><b>bold</b>"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
PHONE = {"width": 320, "height": 740}
HEADLINES = [
    "refused: token",
    "called a tool add Chores",
    "declined",
    "asked unlock Shed Door Lock",
    "a call failed set Hall Light",
    "called a tool set Hall Light",
]
# The least contrast of any text with what lies behind it, as WCAG defines it.
LEAST_CONTRAST = """() => {
  const channels = (colour) => colour.match(/[\\d.]+/g).map(Number);
  const light = (colour) => channels(colour).slice(0, 3).map((c) => c / 255)
    .map((c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4))
    .reduce((sum, c, at) => sum + c * [0.2126, 0.7152, 0.0722][at], 0.05);
  const chain = (node) => (node ? [getComputedStyle(node), ...chain(node.parentElement)] : []);
  const hasText = (node) => node.checkVisibility() && [...node.childNodes].some((each) => each.data?.trim());
  return Math.min(...[...document.body.querySelectorAll("*")].filter(hasText).map((node) => {
    const styles = chain(node), behind = styles.find((each) => channels(each.backgroundColor)[3] !== 0);
    const ratio = light(styles[0].color) / light(behind.backgroundColor);
    return styles.some((each) => each.opacity < 1) ? 0 : Math.max(ratio, 1 / ratio);
  }));
}"""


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
        chromium = shutil.which("chromium-headless-shell") or program("chromium")  # one engine; the shell is lighter
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def page(browser, address):
    """As wide as a small phone."""
    with browser.new_page(viewport=PHONE) as page:
        requested, faults = [], []
        page.on("request", lambda request: requested.append(request.url))
        page.on("pageerror", lambda error: faults.append(error))
        page.goto(address)
        yield page
        assert not faults and all(url.startswith(address) for url in requested)


def log_in(page, token=TOKEN):
    page.fill("#token", token)
    page.press("#token", "Enter")


def command(page, address, said, *later, entities=ENTITIES):
    """As Home Assistant sends it. There is no tool that cancels a timer."""
    messages = [{"role": "system", "content": system_text(entities)}, {"role": "user", "content": said}, *later]
    body = {"messages": messages, "tools": [tool.model_dump() for tool in TOOLS], "stream": False}
    reply = page.request.post(f"{address}api/chat", data=body, headers={"x-api-key": "key"})
    return reply.json()["message"]


def opened(page, index):
    """The row's facts, by their titles."""
    row = page.locator("#requests details").nth(index)
    row.locator("summary").click()
    titles = row.locator("dt").all_inner_texts()
    return dict(zip(titles, row.locator("dt + dd").all_inner_texts(), strict=True))


def status_of(port, token=""):
    with urlopen(Request(f"http://127.0.0.1:{port}/status.json", headers={"x-api-key": token})) as response:
        return json.load(response)


def await_poll(page):
    for _ in range(2):  # the first has been shown by the time of the second
        with page.expect_response("**/status.json"):
            pass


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
    expect(page.locator("#requests summary").first).to_have_text(re.compile(r"cancelled took .* · [\d.]+ J"))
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
    with serving(bundle, tmp_path, queue_timeout=1.5) as port, browser.new_page(viewport=PHONE) as page:
        page.goto(f"http://127.0.0.1:{port}/")
        expect(page.locator("#kept")).to_contain_text(re.compile(r"None since the daemon started, \d+ s ago"))
        route, story = f"http://127.0.0.1:{port}/api/generate", {"options": {"num_predict": 10**6}}
        for fields in (
            {"options": {"stop": list("abcdefghijklmnopqrstuvwxyz")}},
            {"options": {"num_predict": 2}},
            {"prompt": "x" * 9000},
            {"priority": "urgent"},
        ):
            page.request.post(route, data={"prompt": "hi"} | fields)
        with closing(HTTPConnection("127.0.0.1", port)) as patient:
            with urlopen(route, json.dumps({"prompt": "hi", "priority": "interactive"} | story).encode()):
                assert page.request.post(route, data={"prompt": "late"}).status == 503
                with closing(HTTPConnection("127.0.0.1", port)) as impatient:
                    impatient.request("POST", "/api/generate", b'{"prompt": "bye"}')
                    wait_for(lambda: status_of(port)["telemetry"]["queue"], "the request")
                wait_for(lambda: not status_of(port)["telemetry"]["queue"], "its leaving")
                patient.request("POST", "/api/generate", b'{"prompt": "hi", "options": {"num_predict": 1}}')
                page.wait_for_timeout(500)
            patient.getresponse().read()
        results = ["cut at its limit", "cancelled", "left while waiting", "expired waiting"]
        results += ["refused: invalid", "refused: too long", "cut at its limit", "answered"]
        expect(page.locator(".outcome")).to_have_text(results)
        waited, took = (float(each.split()[0]) for each in (opened(page, 0)["Time"], page.inner_text(".figures")[5:]))
        assert 0.4 <= waited <= took
        assert "exceeds the context" in opened(page, 5)["Error"]
        expect(page.locator("#health")).to_have_text("Healthy")
        assert page.evaluate("document.documentElement.scrollWidth") <= 320


def test_a_row_explains_a_command(browser, bundle, tmp_path):
    (config := tmp_path / "edgellm.toml").write_text("")
    port, settings = free_port(), {"config": config, "http_token": "key", "home_confirm": "always"}
    daemon, address = DaemonProcess(bundle, "off", tmp_path, http=port, **settings), f"http://127.0.0.1:{port}/"
    try:
        with browser.new_page(viewport=PHONE) as page:
            daemon.await_log("serving HTTP")
            call = command(page, address, "Set the hall light to 30%")
            failure = {"error": "MatchFailedError", "error_text": "<MatchFailedReason.NAME: 1>"}
            command(page, address, "Set the hall light to 30%", call, {"role": "tool", "content": json.dumps(failure)})
            command(page, address, "Unlock the shed door lock")
            command(page, address, "Cancel the timer")
            command(page, address, "Add zanzibar to the chores list")
            assert [page.request.post(f"{address}api/chat").status for _ in range(30)] == [401] * 30
            page.goto(address)
            log_in(page, "key")
            expect(page.locator(".headline")).to_have_text(HEADLINES)
            assert "30 times" in page.inner_text(".figures")
            turned_away, added, declined, asked, failed, called = (opened(page, at) for at in range(6))
            assert "http_token" in turned_away["Error"] and "item: …" in added["Called"]
            assert called["Called"] == "set Hall Light\nlight__HassLightSet · brightness: 30"
            assert called["Decided by"].startswith("The matcher")
            assert "failed: MatchFailedError (NAME)" in failed["Results of"]
            assert (asked["Decided by"], asked["Why"][-24:]) == ("The guard", " home_confirm is always.")
            assert asked["Awaits a yes"].startswith("unlock Shed Door Lock") and "None of the tools" in declined["Why"]
            assert "zanzibar" not in json.dumps(status_of(port, "key"))

            page.locator("dd").first.select_text()
            await_poll(page)
            assert "http_token" in page.evaluate("getSelection().toString()")
            assert page.locator("details[open]").count() == 6 and "`" not in page.inner_text("body")

            config.write_text("show_words = true")
            daemon.process.send_signal(signal.SIGHUP)
            expect(page.locator("#kept")).to_contain_text("kept in memory only")
            said = f"Add `zanzibar` {MARKUP} to the chores list"
            page.request.post(f"{address}api/generate", data={"prompt": said}, headers={"x-api-key": "key"})
            command(page, address, "Turn on the lights in the hall", entities=[f"{MARKUP * 2} | light | Hall"])
            expect(page.locator(".headline").first).to_contain_text(MARKUP)
            assert opened(page, 1)["Said"] == said and "HassTurnOn {" in opened(page, 0)["In full"]
            assert page.locator("#requests img").count() == 0 and page.title() == "edgellm"

            page.evaluate("document.documentElement.style.fontSize = '200%'")
            assert page.evaluate("document.documentElement.scrollWidth") <= 320
            with_long_figures = """() => {
                document.querySelectorAll('figcaption b').forEach(each => each.textContent = '123456.7 tokens/s');
                return document.documentElement.scrollWidth;
            }"""
            assert page.evaluate(with_long_figures) <= 320

            config.write_text("show_words = false")
            daemon.process.send_signal(signal.SIGHUP)
            expect(page.locator("#requests")).not_to_contain_text("zanzibar")
    finally:
        assert daemon.stop() == 0
    stored = b"".join(path.read_bytes() for path in (tmp_path / "state").rglob("*") if path.is_file())
    assert "zanzibar" not in daemon.log and b"zanzibar" not in stored
    assert "decided by the guard (always_confirms); holds intent__HassTurnOff unlock 'Shed Door Lock'" in daemon.log


def test_the_page_says_what_is_wrong_and_why(browser, bundle, overflowing, tmp_path):
    (stall := tmp_path / "stall").touch()
    write_tree(tmp_path / "sys/class/thermal/thermal_zone0", {"type": "soc-thermal", "temp": 96_000})
    port, settings = free_port(), {"sysfs_root": tmp_path, "stall_timeout": 2, "fallback_bundle": bundle}
    settings |= {"meter": f"um:{tmp_path}/tty", "estimate_idle_watts": 2, "estimate_core_watts": 1}
    write_tree(tmp_path / "proc", {"stat": "cpu 1 0 1 100 0 0 0 0"})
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
            expect(health).to_contain_text("Hot: the board is at 96 °C; cool it better, or set max_celsius")
            expect(health).to_contain_text(re.compile("Meter failing: .*/tty .No such file.*plug it in"))
            expect(page.locator("#why")).to_contain_text("Not measured: the meter um gives no reading: cannot use")
            daemon.process.send_signal(signal.SIGHUP)
            expect(health).to_contain_text(re.compile("Change failed: .*not finite.* serves on"))
            stall.touch()
            page.fill("#prompt", "hello")
            page.click("#send")
            expect(health).to_contain_text(re.compile(r"Stalled: the model has made no step for \d+ s. Restart"))
            expect(page.locator("#send")).to_be_enabled()
            daemon.process.kill()
            expect(health).to_contain_text("the figures below are stale")
            expect(page.locator("#summary")).to_be_empty()
            for scheme in ("light", "dark"):
                page.emulate_media(color_scheme=scheme)
                assert page.evaluate(LEAST_CONTRAST) >= 4.5
    finally:
        daemon.stop()


def test_the_prompt_box_takes_a_picture_for_a_model_that_sees(browser, seeing, tmp_path):
    case = oracle_facts("qwen35")["cases"]["a"]
    with serving(seeing("qwen35"), tmp_path, temperature=0, max_tokens=8) as port, browser.new_page() as page:
        page.goto(f"http://127.0.0.1:{port}/")
        expect(page.locator("#pictures")).to_be_visible()
        page.set_input_files("#pictures", oracle_file("qwen35", "a.png"))
        page.fill("#prompt", case["messages"][0]["content"][1]["text"])
        page.click("#send")
        expect(page.locator("#answer")).to_have_text(case["answer"].strip())
