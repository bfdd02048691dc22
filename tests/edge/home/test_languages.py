"""The files of words agree with each other, with the examples' meanings, and with Home Assistant's matcher."""

import re

import pytest

from edge.home.cues import find_cues, find_quantities
from edge.home.interpreter.prompt import ASSISTANT, FREE_TEXT, USER, meanings
from edge.home.language import fold, languages_with_a_file, load_language

ENGLISH = load_language("en").words
WITH_EXAMPLES = [each for each in languages_with_a_file() if each.words.examples]
CUES = {"turn on": {"on"}, "turn off": {"off"}, "open": {"open", "more"}, "close": {"close", "less"}}
CUES |= {"lock": {"lock"}, "unlock": {"unlock"}, "increase": {"more"}, "decrease": {"less"}}
PAIRS = (("turn on", "turn off"), ("open", "close"), ("lock", "unlock"), ("increase", "decrease"))


def placeholders(text):
    return sorted(re.findall(r"\{\w+\}|\[", text))


def test_every_file_has_the_keys_and_placeholders_of_the_english_one():
    assert ENGLISH.examples.keys() == meanings().keys()
    for language in languages_with_a_file():
        words = language.words
        for own, english in ((words.commands, ENGLISH.commands), (dict(words.phrases), dict(ENGLISH.phrases))):
            assert {key: placeholders(each) for key, each in own.items()} == {
                k: placeholders(v) for k, v in english.items()
            }, language.code
        assert len(set(words.commands.values())) == len(words.commands), language.code
        for key, sentences in words.examples.items():
            assert [*map(placeholders, sentences)] == [*map(placeholders, ENGLISH.examples[key])], (language.code, key)
        assert words.examples.keys() in (set(), meanings().keys()) and words.cues.keys() <= ENGLISH.cues.keys()


@pytest.mark.parametrize("language", WITH_EXAMPLES, ids=lambda each: each.code)
@pytest.mark.parametrize("pair", PAIRS, ids=lambda pair: pair[0])
def test_the_examples_verbs_are_those_that_their_sentences_say(language, pair):
    """Swapping the two verbs, in the meanings or in the sentences, turns the sign."""
    agreement = 0
    for key, example in meanings().items():
        if len(example.lines) == 2 and ";" not in example.lines[1]:
            cues = find_cues(
                fold(re.sub(r"\{\w+\}", "x", FREE_TEXT.sub("x", language.words.examples[key][0]))), language
            )
            for verb, opposite in (pair, pair[::-1]):
                if re.search(rf": {verb}\b", example.lines[1]):
                    own, other = (max(cues.get(cue, 0) for cue in CUES[each]) for each in (verb, opposite))
                    assert own >= other or language.code != "en", key
                    agreement += own - other
    assert agreement > 0


def test_each_example_has_a_sentence_for_each_speaker():
    for key, example in meanings().items():
        assert sum(line in (USER, ASSISTANT) for line in example.lines) == len(ENGLISH.examples[key]), key


@pytest.mark.parametrize(
    ("code", "text", "quantities"),
    [
        ("en", "twenty-one degrees in 5 minutes", [(21, "degrees"), (5, "minutes")]),
        ("en", "19,5° or 40%", [(19.5, "degrees"), (40, "percent")]),
        ("de", "auf fünfunddreißig Prozent", [(35, "percent")]),
        ("fr", "soixante-quinze pour cent", [(75, "percent")]),
        ("zh-CN", "十分钟后", [(10, "minutes")]),
    ],
)
def test_a_number_keeps_its_unit(code, text, quantities):
    assert [each[:2] for each in find_quantities(text, load_language(code))] == quantities
