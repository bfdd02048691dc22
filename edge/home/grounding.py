"""Checks the model's reading against the user's own words, so that it cannot put a lamp in a sauna's place."""

import itertools

from edge.home.candidates import Candidate, Clause
from edge.home.house import Entity, House
from edge.home.targets import FILLERS, Phrase, respaced
from edge.home.words import has_all, has_word, numbers_in, words_of

QUESTION_MARKS = "?¿\uff1f\u061f\u037e"  # also the full-width, Arabic and Greek ones
PARTICLES = (*FILLERS, "off")
LEAST_UNSPOKEN = 0.4  # the likelihood of a meaning with a name or a number that the user did not say


class Spoken:
    def __init__(self, said: str, earlier: str, house: House) -> None:
        self._said, self._house, self._words = said, house, respaced(words_of(said), house)
        self._heard = tuple(dict.fromkeys((*words_of(earlier), *self._words)))
        self.has_question_mark = any(mark in said for mark in QUESTION_MARKS)

    def has_numbers_beyond(self, meaning: str) -> bool:
        """A number that the meaning passes over may be a level, or a delay."""
        return not set(numbers_in(self._said)) <= set(numbers_in(meaning))

    def ends_beyond(self, meaning: str) -> bool:
        """Whether the request ends in something that the meaning leaves out, such as a colour."""
        is_left_out = any(not has_word((*words_of(meaning), *PARTICLES), word) for word in self._words[-1:])
        return is_left_out or self.has_numbers_beyond(meaning)

    def has_value(self, clause: Clause) -> bool:
        words = [word for word in words_of(clause.value) if word not in PARTICLES]
        return bool(words) and all(has_word(self._words, word) for word in words)

    def bears_out(self, candidate: Candidate, clause: Clause, likelihood: float) -> bool:
        """The model may fill in a name: "the door" may be the front door, but "the back door" is not."""
        entity, words = candidate.target.entities[0], clause.phrase.words
        heard = [word for word in words if has_word(self._heard, word)]
        own = (*itertools.chain(*entity.name_words), entity.domain)
        if entity.is_guarded and not any(has_word(own, word) for word in heard):
            return False  # its area alone does not name it
        if not clause.is_described:
            return True  # it was weighed against none
        is_enlarged = any(word not in heard and not has_word(words_of(entity.domain), word) for word in words)
        is_shortened = candidate.opens and not any(has_all(self._words, name) for name in entity.name_words)
        if (is_enlarged or is_shortened) and self._is_qualified(entity, heard, clause.verb):
            return False
        if is_enlarged and heard and not self._means_only(candidate, heard):
            return False
        is_unspoken = (is_enlarged and not heard) or not set(numbers_in(clause.value)) <= set(numbers_in(self._said))
        return likelihood >= LEAST_UNSPOKEN or not is_unspoken

    def _is_qualified(self, entity: Entity, heard: list[str], verb: str) -> bool:
        """Whether the user put a word before its name that is not its own."""
        harmless = (*PARTICLES, *entity.vocabulary, verb)
        pairs = itertools.pairwise(self._words[1:])  # the first word may be the verb
        return any(has_word(tuple(heard), word) and not has_word(harmless, before) for before, word in pairs)

    def _means_only(self, candidate: Candidate, heard: list[str]) -> bool:
        vocabulary = tuple(candidate.target.entities[0].vocabulary)
        phrase = Phrase(" ".join([*(word for word in self._words if has_word(vocabulary, word)), *heard]), self._house)
        kin = [entity for entity in self._house.entities if entity.domain == candidate.target.domain]
        return phrase.choose(phrase.describes(kin)) == candidate.target
