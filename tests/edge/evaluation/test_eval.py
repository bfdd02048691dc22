import importlib.util
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from common.errors import UserError
from edge.api.conversation import Conversation
from edge.api.messages import FunctionCall
from edge.api.request import Request
from edge.evaluation.backends import BackendReply, Server
from edge.evaluation.commands import read_commands, write_commands
from edge.evaluation.generation import make_commands
from edge.evaluation.playing import evaluate
from edge.evaluation.report import summarise
from edge.evaluation.scoring import judge
from edge.evaluation.simulation import SimulatedHouse
from edge.home.strategy import HomeStrategy
from edge.settings import load_settings
from tests.support.command import output, refusal
from tests.support.home import Model, drive
from tests.support.house import TOOLS, messages_for, system_text
from tests.support.outside import shared

HALL_ON = [[["HassTurnOn", "light.Hall Light", "{}"]]]
ANSWERS = {
    "right": {"name": "Hall Light"},
    "also right": {"area": "Hall", "domain": ["light"]},
    "wrong": {"area": "Hall"},
    "refused": {"name": "Hall Light", "floor": "1"},
    "idle": None,
    "failing": None,
}


def write(folder, commands, entities=None, encoding="utf-8", line_end="\n"):
    house = {"system": system_text(*[entities] if entities else []), "tools": [TOOLS[0].model_dump()]}
    (folder / "houses.json").write_text(json.dumps({"home": house}), encoding)
    lines = [json.dumps({"house": "home", "accepted": HALL_ON} | command) for command in commands]
    (folder / "commands.jsonl").write_bytes(line_end.join([*lines, "", ""]).encode(encoding))
    return folder


@pytest.fixture
def url():
    """A server that speaks both interfaces, and answers each command as ANSWERS says."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            said = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"][1]["content"]
            arguments = json.dumps(ANSWERS[said]) if "v1" in self.path else ANSWERS[said]
            calls = [{"function": {"name": "intent__HassTurnOn", "arguments": arguments}}] if ANSWERS[said] else None
            message, cost = {"content": None, "tool_calls": calls}, {"energy": {"joules": 2.5}}
            bodies = {
                "/api/chat": {"message": message, **cost},
                "/v1/chat/completions": {"choices": [{"message": message}], "usage": cost},
            }
            self.send_response(404 if self.path not in bodies else 500 if said == "failing" else 200)
            self.end_headers()
            self.wfile.write(json.dumps(bodies.get(self.path)).encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("path", ["", "/v1/"])
def test_a_server_is_scored(tmp_path, url, path):
    commands = read_commands(write(tmp_path, [{"text": text} for text in ANSWERS]))
    report = summarise(list(evaluate(Server(url + path, "edge", None), commands)))
    assert (report.right, report.wrong, report.refused, report.idle, report.errors) == (2, 1, 1, 2, 1)
    assert report.command_joules == 2.5 and [result.is_first for result in report.results[:2]] == [True, False]


def test_the_command_lists_the_misses_and_names_a_wrong_url(tmp_path, url):
    write(tmp_path, [{"text": "right"}, {"text": "wrong"}])
    miss, total, _ = output("eval", url, tmp_path).splitlines()
    assert miss.startswith("wrong ") and total == "Of 2: 1 right, 1 wrong, 0 refused, 0 idle"
    with pytest.raises(UserError, match=r"404.*end in /v1"):
        list(evaluate(Server(f"{url}/other", "edge", None), read_commands(tmp_path)))
    assert "is for a bundle" in refusal("eval", url, tmp_path, "--home", "off")


def test_a_bundle_is_scored(tmp_path, bundle):
    write(tmp_path, [{"text": "Hall light on"}], ["Hall Light | light"])
    report = json.loads(output("eval", bundle, tmp_path, "--json", "--context", 4096, "--threads", 1))
    assert (report["commands"], report["right"], report["errors"], report["by_model"]["commands"]) == (1, 1, 0, 0)


class Scripted:
    def __init__(self, lines):
        self._lines, self._strategy = lines, HomeStrategy(load_settings(environment={}))

    def ask(self, messages, tools):
        request = Request(messages=messages, tools=TOOLS)
        model = Model(next(self._lines[each.content] for each in reversed(messages) if each.content in self._lines))
        reply = drive(self._strategy.answer(request, Conversation().continued(request)), model)
        return BackendReply(reply.calls, reply.text, used_model=bool(model.work))


def test_dialogues_are_played_and_only_the_guards_question_gets_an_unasked_yes(tmp_path):
    unlocked = [[["HassTurnOff", "lock.front door", "{}"]]]
    given = {
        "calls": [{"name": "light__HassLightSet", "arguments": {"name": "Hall Light", "brightness": 30}}],
        "reply": "Set.",
    }
    brighter = {"text": "Brighter", "accepted": [[["HassLightSet", "light.hall light", '{"brightness": "40..60"}']]]}
    lines = [
        {"text": "Let me in", "accepted": unlocked, "kind": "door"},
        {"text": "Shed please", "accepted": unlocked, "kind": "door"},
        {"text": "Keep them out", "accepted": [[]], "kind": "door"},
        {"text": "Hm, hall"},
        {"text": "Hm, hall", "consent": "Yes"},
        {"text": "Is the kettle on?", "accepted": [[]], "say": "^yes", "state": {"Kettle": "on"}},
        {"text": "Is the kettle on?", "accepted": [[]], "say": "^yes"},
        {"turns": [{"text": "Hall to 30", "accepted": [[]], "given": given}, brighter]},
    ]
    house = {"system": system_text(), "tools": [each.model_dump() for each in TOOLS]}
    (write(tmp_path, lines) / "houses.json").write_text(json.dumps({"home": house}))
    meant = {
        "Let me in": "Front Door: unlock",
        "Shed please": "Shed Door Lock: unlock",
        "Keep them out": "Front Door: unlock",
    }
    meant |= {"Hm, hall": {"Hall Light: turn on": 0.3}, "Is the kettle on?": "chat", "Brighter": "Hall Light: increase"}
    report = summarise(list(evaluate(Scripted(meant), read_commands(tmp_path))))
    assert [each.verdict for each in report.results] == [
        "right",
        "wrong",
        "right",
        "idle",
        "right",
        "right",
        "idle",
        "right",
    ]
    assert (report.asked, report.confirmed, report.kinds["door"].right, report.by_model.commands) == (5, 3, 2, 6)


@pytest.mark.parametrize(("encoding", "line_end"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_files_are_read_as_editors_save_them(tmp_path, encoding, line_end):
    clean = read_commands(write(tmp_path, [{"text": "Küche"}]))
    assert read_commands(write(tmp_path, [{"text": "Küche"}], None, encoding, line_end) / "commands.jsonl") == clean


@pytest.mark.parametrize(
    ("fields", "fault"),
    [({"house": "hone"}, "line 2.*'hone'.*'home'"), ({"text": " "}, "line 2:.*text"), ({"accepted": []}, "accepted"),
     ({"accepted": [[["HassTurnOn", "light.x", "1"]]]}, "JSON object")],
)  # fmt: skip
def test_a_faulty_line_is_named(tmp_path, fields, fault):
    with pytest.raises(UserError, match=fault):
        read_commands(write(tmp_path, [{"text": "Fine"}, {"text": "Hi"} | fields]))


def test_commands_are_made_from_a_recorded_request(tmp_path):
    recorded, fields = tmp_path / "request.json", {"messages": [each.model_dump() for each in messages_for("Hi")]}
    recorded.write_text(json.dumps(fields))
    with pytest.raises(UserError, match="record_house"):
        make_commands(recorded)
    recorded.write_text(json.dumps(fields | {"tools": [tool.model_dump() for tool in TOOLS], "keep_alive": -1}))
    write_commands(make_commands(recorded), tmp_path / "made")
    accepted = {
        command.turns[0].text: command.turns[0].accepted for command in read_commands(tmp_path / "made").commands
    }
    assert accepted["Unlock the front door"] == [[("HassTurnOff", "lock.front door", "{}")]]
    assert accepted["Don't unlock the front door"] == accepted["Turn on the sauna"] == [[]]
    assert not any("ceiling" in text or "volume" in text for text in accepted)  # two of that name; no such tool
    with pytest.raises(UserError, match="already has commands"):
        write_commands(make_commands(recorded), tmp_path / "made")


def test_verdicts_agree_with_the_public_sets_own_scorer():
    spec = importlib.util.spec_from_file_location("scorer", shared("tools") / "score_commands.py")
    spec.loader.exec_module(scorer := importlib.util.module_from_spec(spec))
    commands, seen = read_commands(shared("home-commands")), set()
    for command in commands.commands:
        setting, (turn,) = commands.houses[command.house], command.turns
        fields = json.loads(turn.model_dump_json()) | {"device_classes": command.device_classes}
        for intent, entity, values in turn.accepted[0][:1]:
            domain, _, name = entity.partition(".")
            for target in ({"name": name}, {"name": name, "domain": [domain]}, {}, {"device_class": ["door"]}):
                call = FunctionCall(name=intent, arguments=target | json.loads(values))
                effects = SimulatedHouse(setting.house, {}, command.device_classes).call(call).effects
                seen.add(verdict := judge(turn, effects or (), is_refused=effects is None))
                assert verdict == scorer.verdict(fields, setting.system, [(call.name, call.arguments)]), command
    assert seen == {"right", "wrong", "refused"}
