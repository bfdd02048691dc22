"""All that a request tells of a house and of the talk in it. It needs no model."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from edge.api.conversation import Conversation
from edge.api.request import Request
from edge.home.dialogue import Turn, states_in, turns_of
from edge.home.guard.ways_in import WaysIn
from edge.home.house import read_house, read_speaker
from edge.home.intents import FREE_SLOTS, intent_table
from edge.home.language import QUESTION_MARKS, Language, spoken_language
from edge.home.matcher import Match, Matcher
from edge.home.steps import Step
from edge.home.wording import Wording

MAX_SAID = 1000  # characters; a longer message is no spoken command
TURNS_FOR_LANGUAGE = 3


@dataclass(frozen=True)
class Household:
    """The owner's settings."""

    languages: tuple[Language, ...]
    guarded: Sequence[str] = ()
    free: Sequence[str] = ()
    always_confirms: bool = False


class Situation:
    def __init__(self, request: Request, conversation: Conversation, household: Household) -> None:
        self.request, self.conversation = request, conversation
        self.system = "\n".join(message.content for message in conversation.messages if message.role == "system")
        self.house, self.speaker = read_house(self.system), read_speaker(self.system)
        self.table = intent_table(self.house, conversation.tools)
        self.turns = turns_of(conversation.messages)
        self.turn, self.said = self.turns[-1], self.turns[-1].said or ""
        self.always_confirms = household.always_confirms
        self._languages, states = household.languages, states_in(self.turns)
        self.ways_in = WaysIn(household.languages, states, household.guarded, household.free)
        self.matcher = Matcher(self.table, self.speaker, household.languages, states)
        self.wordings = [Wording(language, self.table) for language in household.languages]

    @property
    def previous(self) -> Turn:
        return self.turns[-2] if len(self.turns) > 1 else Turn(None)

    @property
    def shows_a_picture(self) -> bool:
        """In its last turn. Only the model can look at it, on the client's own prompt."""
        messages = self.conversation.messages
        start = max(
            (at for at, message in enumerate(messages) if message.role == "assistant" and not message.tool_calls),
            default=0,
        )
        return any(message.images for message in messages[start:])

    @functools.cached_property
    def matched(self) -> Match | None:
        """A bare name opens nothing, and after a question it is an answer."""
        match = self.matcher.match(self.said)
        is_answer = self.previous.reply.endswith((*QUESTION_MARKS, ";"))
        return None if match and (is_answer or self.ways_in.opens(match.step)) and match.is_bare else match

    @functools.cached_property
    def own_command(self) -> Step | None:
        """One that we have scheduled comes back as the first sentence of a conversation."""
        steps = (
            each.read_command(self.said)
            for each in self.wordings
            if len(self.turns) == 1 and len(self.said) <= MAX_SAID
        )
        return next((step for step in steps if step and step.entities and step.slot not in FREE_SLOTS), None)

    @functools.cached_property
    def confirmed(self) -> list[Step]:
        """The steps of our own question, if that was the whole reply before and the user has said a plain yes."""
        if self.previous.said is None or self.answer != "yes":
            return []
        agreed = (each for each in self.wordings if each.language.plain_answer(self.said) == "yes")
        readings = {tuple(steps) for each in agreed if (steps := each.read_question(self.previous.reply))}
        return list(readings.pop()) if len(readings) == 1 else []

    @functools.cached_property
    def answer(self) -> Literal["yes", "no"] | None:
        """A word that is a no in any of the languages is never a yes."""
        answers = {each.plain_answer(self.said) for each in self._languages if len(self.said) <= MAX_SAID}
        return "no" if "no" in answers else "yes" if "yes" in answers else None

    @functools.cached_property
    def language(self) -> Language:
        """In which the user speaks, and so we do."""
        if len(self._languages) == 1:
            return self._languages[0]
        matching = {each.language for each in self.matcher.readings(self.said)}
        texts = [(turn.said or turn.reply)[:MAX_SAID].lower() for turn in self.turns[-TURNS_FOR_LANGUAGE:]]
        for name in (name.lower() for entity in self.table.entities for name in entity.names):
            texts = [text.replace(name, " ") for text in texts]
        return spoken_language([each for each in self._languages if each in matching or not matching], texts)

    @property
    def wording(self) -> Wording:
        return self.wordings[self._languages.index(self.language)]
