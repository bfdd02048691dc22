"""Lines of the system text that change are learnt from the requests."""

import os

import pytest

from edge.api.messages import Message
from edge.text.prompt import PromptBuilder
from edge.text.volatile import HOME_ASSISTANT_LINES, VolatileLines
from tests.support.models import CHATML
from tests.support.text import spelt, tokenizer_like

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


def test_without_patterns_nothing_is_learnt():
    assert moved(*(f"Now: 08:{minute}\n{SOCKETS}" for minute in (15, 16)), patterns=()) == [[], []]
