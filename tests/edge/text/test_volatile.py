"""Lines of the system text that change are learnt from the requests."""

import json
import os
import random
from collections import Counter

import pytest

from edge.api.messages import Message, Tool
from edge.text.passages import align, split_passages, take_out
from edge.text.prompt import PromptBuilder
from edge.text.volatile import HOME_ASSISTANT_LINES, VolatileLines
from tests.support.models import CHATML
from tests.support.outside import shared
from tests.support.text import published_metadata, published_tokenizer, spelt, tokenizer_like

SOCKETS = "\n".join(f"switch.socket_{number} = off" for number in range(24))


def moved(*texts, patterns=HOME_ASSISTANT_LINES, is_followed=False):
    lines = VolatileLines(patterns)
    return [lines.split(text, is_followed)[1] for text in texts]


@pytest.mark.parametrize(
    ("line", "values"),
    [
        ("You are a butler. The current time is 08:{}.", (15, 16)),
        ("- Current time: 08:{}", (15, 16)),
        ("Now: 2026-03-02 08:{}", (15, 16)),
        ("It is 8:{} am on Monday.", (15, 16)),
        ("Date: 2026-03-02, Time: 08:{}", (15, 16)),
        ("Die aktuelle Uhrzeit ist 08:{} Uhr.", (15, 16)),
        ("现在是8点{}分。", (9, 10, 11)),
        ("Context:\n  minute: {}", (15, 16, 17)),
        ("Il est huit heures {}.", ("cinq", "dix", "et quart", "vingt")),
    ],
)
def test_the_last_request_shares_all_but_its_changing_line_with_the_one_before(line, values):
    tokenizer = tokenizer_like("qwen2")
    prompts = PromptBuilder(tokenizer, CHATML, HOME_ASSISTANT_LINES)
    systems = (Message(role="system", content=f"{line.format(value)}\n{SOCKETS}") for value in values)
    *_, before, last = (prompts.build([system, Message(role="user", content="Hi")]).tokens for system in systems)
    assert SOCKETS in spelt(tokenizer, os.path.commonprefix([before, last]))  # noqa: RUF071
    assert f"{line.format(values[-1])}\n\nHi" in spelt(tokenizer, last)


def test_clients_that_take_turns_are_learnt_apart():
    texts = [f"Tick {tick}\n{SOCKETS}" if tick % 2 else f"{SOCKETS.upper()}\nStay {tick * 0}" for tick in range(4)]
    assert moved(*texts) == [[], [], [], ["Tick 3"]]


def test_one_edit_and_a_timetable_move_nothing():
    texts = [f"Call me {name}.\nUp at 07:00\nBed at 22:00\n{SOCKETS}" for name in ("Ann", "Bo", "Bo")]
    assert moved(*texts) == [[], [], []]


def test_a_renumbered_list_does_not_move_for_good():
    texts = [f"Tick 1\n{SOCKETS}", *(f"Tick {tick}\n{SOCKETS.replace('_', '_9')}" for tick in (2, 3))]
    assert moved(*texts) == [[], [], ["Tick 3"]]


def test_a_long_line_gives_up_only_its_sentence():
    assert moved(*(f"Be kind. This is request {n}. {'Be brief. ' * 50}" for n in (1, 2)))[1] == ["This is request 2."]


def test_a_line_moves_only_if_enough_follows_it():
    texts = [f"{SOCKETS}\nTick {tick}" for tick in (1, 2)]
    assert (moved(*texts)[1], moved(*texts, is_followed=True)[1]) == ([], ["Tick 2"])


def last_split(texts):
    lines = VolatileLines(HOME_ASSISTANT_LINES)
    return [lines.split(text, False) for text in texts][-1]


@pytest.mark.parametrize(
    "form",
    ["Outside:\n{} degrees", "## Outside\n\n{} degrees", "**Outside**\n{} degrees", "室外\uff1a\n{}度",
     "<outside>\n{}\n</outside>", "<weather>\n<outside>\n{}\n</outside>\n</weather>", "<now>\nOutside:\n{}\n</now>",
     '{{\n"outside": {}\n}}', "<outside>\n  {}\n</outside>"],
)  # fmt: skip
def test_a_value_moves_with_its_heading_or_its_tags(form):
    kept, lines = last_split(f"{form.format(value)}\n\n{SOCKETS}" for value in (15, 16))
    assert kept == SOCKETS and "\n".join(lines) == form.format(16).replace("\n\n", "\n")


def test_a_heading_also_stays_for_what_stays_under_it():
    kept, lines = last_split(f"Open:\n- hall\n- {room}\n{SOCKETS}" for room in ("loft", "den", "shed"))
    assert (kept, lines) == (f"Open:\n- hall\n{SOCKETS}", ["Open:", "- shed"])


def test_tags_stay_around_what_stays_between_them():
    kept, lines = last_split(f"<home>\nBe kind.\nTick {tick}\n</home>\n{SOCKETS}" for tick in (1, 2))
    assert (kept, lines) == (f"<home>\nBe kind.\n</home>\n{SOCKETS}", ["Tick 2"])


def test_a_list_moves_whatever_its_length():
    lists = ("- hall", "- loft\n- den", "- shed\n- porch\n- attic", "- shed\n- porch\n- attic\n- hall")
    for count in (3, 4):
        kept, lines = last_split(f"Open:\n{items}\n{SOCKETS}" for items in lists[:count])
        assert (kept, "\n".join(lines)) == (SOCKETS, f"Open:\n{lists[count - 1]}")


def test_a_list_stays_learnt_when_it_comes_to_resemble_an_earlier_one():
    lists = ("hall", "loft den", "shed porch attic", "cellar study", "bath loft den hall")
    texts = ("".join(["Open:\n", *(f"- {room}\n" for room in rooms.split()), SOCKETS]) for rooms in lists)
    assert last_split(texts) == (SOCKETS, ["Open:", "- bath", "- loft", "- den", "- hall"])


@pytest.mark.parametrize(("count", "lines"), [(1990, ["Tick 1"]), (2010, [])])
def test_a_very_long_text_is_compared_only_with_one_as_long(count, lines):
    assert moved(*(f"Tick {tick}\n" + "Be kind.\n" * (count + tick) for tick in (0, 1)))[1] == lines


def test_a_line_is_learnt_though_others_come_and_go():
    notes = ["", "\nAnn likes tea.", "\nBo is out.\nThe cat is fed.", "\nA\nB\nC"]
    assert moved(*(f"Tick {tick}\n{SOCKETS}{note}" for tick, note in enumerate(notes))) == [
        [], ["Tick 1"], ["Tick 2"], ["Tick 3"],
    ]  # fmt: skip


def test_clients_with_one_house_and_their_own_instructions_keep_them():
    personas = ["Be a butler.", "Be a pirate.\nSay arr.", "Be brief.\nBe kind.\nNo lists.", "Rules:\n- a\n- b\nGo."]
    assert moved(*(f"{persona}\n{SOCKETS}" for persona in personas * 3)) == [[]] * 12


@pytest.mark.parametrize("seed", range(5))
def test_no_passage_is_lost_or_paired_out_of_order(seed):
    chance = random.Random(seed)
    lines = ["", "Open:", "# A", "- a", "- b", "  c", "<t>", "</t>", "{", "}", "Tick 1", "Tick 2", "Go."]
    for _ in range(200):
        old, new = (split_passages("\n".join(chance.choices(lines, k=chance.randrange(12)))) for _ in range(2))
        for passages, runs in zip((old, new), zip(*align(old, new), strict=True), strict=True):
            assert [at for run in runs for at in run] == list(range(len(passages)))
        kept, taken = take_out(new, {at for at in range(len(new)) if chance.random() < 0.3})
        assert Counter("".join(new).split()) <= Counter(" ".join([kept, *taken]).split())


def test_without_patterns_nothing_is_learnt():
    assert moved(*(f"Now: 08:{minute}\n{SOCKETS}" for minute in (15, 16)), patterns=()) == [[], []]


@pytest.mark.parametrize("name", ["gemma-4", "qwen2"])
def test_home_assistants_rooms_and_times_come_last(name):
    template = published_metadata(name).get("tokenizer.chat_template", str)
    builder, prompts = PromptBuilder(published_tokenizer(name), template, HOME_ASSISTANT_LINES), []
    for file in ("satellite_kitchen", "satellite_bedroom", "ai_task"):
        request = json.loads(shared(f"home-assistant/request_{file}.json").read_text())
        prompts.append(
            builder.build([Message(**m) for m in request["messages"]], [Tool(**t) for t in request["tools"]])
        )
    kitchen, bedroom, task = prompts
    assert kitchen.tokens[: kitchen.shared_length] == bedroom.tokens[: bedroom.shared_length]
    assert len(bedroom.tokens) - bedroom.shared_length < 50
    assert spelt(published_tokenizer(name), task.tokens[task.shared_length :]).startswith("Current time is 05:18:04.")
