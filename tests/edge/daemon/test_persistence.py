import json
import sys

import pytest

from common.errors import UserError
from edge.daemon.persistence import read_warm_prompt
from edge.evaluation.generation import make_commands
from edge.settings import load_settings
from tests.support import house
from tests.support.engine import words
from tests.support.mqtt import DaemonProcess, Listener, any_broker, wait_for

HOUSE, OFFICE = words(60, seed=1), words(60, seed=2)


@pytest.fixture
def run(tmp_path, bundle):
    """Starts a daemon, sends the requests, stops it, and returns each reply's usage."""
    with any_broker(tmp_path) as broker, Listener(broker) as client:

        def run_daemon(*requests, **settings):
            with DaemonProcess(bundle, broker.url, tmp_path, **settings) as daemon:
                usages = [client.ask({"prompt": "hi", "max_tokens": 3} | request)["usage"] for request in requests]
            assert daemon.process.returncode == 0 and words(1, seed=1) not in daemon.log
            return usages

        yield run_daemon


def is_warm(usage):
    return usage["prompt_tokens"] - usage["cached_tokens"] < 30


def test_what_was_used_twice_is_saved_by_the_stop(tmp_path, run):
    once = {"system": words(60, seed=3)}
    run(*[{"system": HOUSE}, {"system": OFFICE}] * 2, once)  # the second prefix comes too soon after the first write
    assert [is_warm(usage) for usage in run({"system": OFFICE}, {"system": HOUSE}, once)] == [True, True, False]
    assert (tmp_path / "state/prefixes").stat().st_mode & 0o077 == 0
    assert not is_warm(run({"system": HOUSE}, kv="f32")[0])


@pytest.mark.parametrize("is_saved", [False, True])
def test_conversations_are_saved_only_if_asked(tmp_path, run, is_saved):
    run({"conversation": "a", "system": HOUSE, "prompt": OFFICE}, save_conversations=is_saved)
    assert bool(list((tmp_path / "state").rglob("*conversation*"))) == is_saved
    (usage,) = run({"conversation": "a"}, save_conversations=is_saved)
    assert (usage["prompt_tokens"] > 600, usage["cached_tokens"] > 600) == (is_saved, is_saved)


@pytest.mark.parametrize("is_recorded", [False, True])
def test_the_house_is_recorded_only_if_asked_and_without_what_was_said(tmp_path, run, is_recorded):
    system, tools = house.system_text(), [tool.model_dump() for tool in house.TOOLS[:2]]
    request = {"system": system, "tools": tools, "prompt": "My secret", "conversation": "hall"}
    run(request, {"system": OFFICE}, record_house=is_recorded, context=8192, home_examples="off")
    path = tmp_path / "state/house.json"
    assert path.exists() == is_recorded
    if is_recorded:
        assert "secret" not in path.read_text() and path.stat().st_mode & 0o077 == 0
        (setting,) = make_commands(path).houses.values()
        assert (setting.system, setting.tools) == (system, tools)
        assert read_warm_prompt(path).messages[0].content == system


def test_configured_prompts_are_warm_at_the_first_request(tmp_path, run):
    (tmp_path / "house.txt").write_text(HOUSE + "\n", "utf-8-sig")
    messages = [{"role": "system", "content": OFFICE}, {"role": "user", "content": "other"}]
    (tmp_path / "office.json").write_text(json.dumps({"model": "edge", "keep_alive": -1, "messages": messages}))
    (tmp_path / "edgellm.toml").write_text('warm = ["house.txt", "office.json"]')
    assert all(map(is_warm, run({"system": HOUSE}, {"system": OFFICE}, config=tmp_path / "edgellm.toml")))


@pytest.mark.parametrize("text", ["Hall\nKitchen\n", '{"system": "Hall\nKitchen"}\n'])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_to_warm_may_have_any_line_endings(tmp_path, text, encoding):
    (tmp_path / "house").write_text(text, encoding, newline="\r\n")
    assert read_warm_prompt(tmp_path / "house").system == "Hall\nKitchen"


def test_conversations_are_saved_while_idle(tmp_path, bundle, broker, client):
    """The second turn comes too soon after the first one's write."""
    script = "import sys, edge.daemon.persistence as p; p.HISTORY_WRITE_SECONDS = 2; import edge.__main__"
    with DaemonProcess(bundle, broker.url, tmp_path, command=[sys.executable, "-c", script], save_conversations=True):
        for prompt in ("first", "second"):
            client.ask({"prompt": prompt, "conversation": "hall", "max_tokens": 1})
        path = tmp_path / "state/conversations.json"
        wait_for(lambda: path.exists() and "second" in path.read_text(), "the second turn on disk")


def test_bad_settings_name_their_cause(tmp_path):
    (tmp_path / "bad.json").write_text('{"messages": 3}')
    with pytest.raises(UserError, match=r"cannot warm .*bad\.json: messages"):
        read_warm_prompt(tmp_path / "bad.json")
    for pattern, cause in [("(", "no regular expression"), (".*", "matches every line")]:
        with pytest.raises(UserError, match=cause):
            load_settings(environment={"EDGELLM_VOLATILE_LINES": pattern})
    assert load_settings(environment={"EDGELLM_VOLATILE_LINES": "[]"}).volatile_lines == ()
