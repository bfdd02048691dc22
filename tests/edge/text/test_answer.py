import pytest

from edge.api.errors import RequestError
from edge.text.answer import AnswerParser
from edge.text.dialects.gemma4 import Gemma4Dialect
from edge.text.dialects.tagged_json import TaggedJsonDialect

GEMMA, QWEN = Gemma4Dialect(), TaggedJsonDialect(is_native=True)


def parse(text, dialect=QWEN, stops=(), in_reasoning=False, cut=None):
    """Feeds a byte at a time, and checks that the stream is the whole."""
    parser = AnswerParser(dialect, stops, True, in_reasoning)
    for byte in text.encode()[:cut]:
        parser.feed(bytes([byte]))
    parser.finish()
    pieces = parser.take_pieces()
    assert {
        name: "".join(text for channel, text in pieces if channel == name) for name in parser.output
    } == parser.output
    return parser


@pytest.mark.parametrize(("cut", "text"), [(None, "21 °C, Küche 💡"), (-2, "21 °C, Küche ")])
def test_characters_are_never_split(cut, text):
    assert parse("21 °C, Küche 💡", cut=cut).output["text"] == text


@pytest.mark.parametrize(
    ("text", "stops", "kept"),
    [
        ("one END two", ["END"], "one "),
        ("aaab!", ["aab"], "a"),
        ("an EN", ["END"], "an EN"),
        ("x💡y", ["y", "💡"], "x"),
    ],
)
def test_stop_strings(text, stops, kept):
    assert parse(text, stops=stops).output["text"] == kept


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("<think>\nhm. END</think>\n\nYes", {}),
        ("hm. END</think>Yes", {"in_reasoning": True}),
        ("<|channel>thought\nhm. END<channel|>Yes", {"dialect": GEMMA}),
    ],
)
def test_reasoning_is_kept_apart(text, options):
    assert parse(text, stops=["END"], **options).output == {"text": "Yes", "reasoning": "hm. END"}


@pytest.mark.parametrize(("text", "dialect"), [("Yes<tool_call>{", QWEN), ("Yes<|tool_call>call:", GEMMA)])
def test_an_unfinished_call_is_not_read_aloud(text, dialect):
    parser = parse(text, dialect)
    assert (parser.output["text"], parser.section, parser.calls) == ("Yes", "call", [])


@pytest.mark.parametrize("value", ["1e999", '"\\ud800"'])
def test_a_call_that_json_cannot_carry_is_an_error(value):
    parser = AnswerParser(QWEN, (), True, False)
    parser.feed(f'<tool_call>{{"name": "lamp", "arguments": {{"level": {value}}}}}</tool_call>'.encode())
    with pytest.raises(RequestError, match="cannot be read"):
        parser.end_call()
