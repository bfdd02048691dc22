"""Answers a request for a house: from a result, a yes or the matcher where it can, and else with the model."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import replace

from edge.api.answer import Answer
from edge.api.conversation import Conversation
from edge.api.errors import ContextExceeded
from edge.api.messages import Function, Tool
from edge.api.request import Request
from edge.api.work import Generate, Reply, Score, Strategy, Working
from edge.home import planning, replies
from edge.home.guard.guard import guard
from edge.home.intents import READING, intent_of, is_for_a_house
from edge.home.interpreter.prompt import preamble, steps_in
from edge.home.interpreter.search import Proposal, Search
from edge.home.interpreter.undo import undone
from edge.home.language import load_language
from edge.home.schemas import narrowed
from edge.home.situation import MAX_SAID, Household, Situation
from edge.home.steps import CHECK, RUN, Step
from edge.settings import Settings

log = logging.getLogger(__name__)
MOST_TURNS = 32  # of the history that the interpreter is shown
REMEMBERED = 8  # proposals that wait for a reading's result


class HomeStrategy:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._proposals: dict[bytes, Proposal] = {}  # only spares the work of reading a sentence again

    def answer(self, request: Request, conversation: Conversation) -> Strategy | None:
        """None for a request that is not for a house."""
        situation = self._situation(request, conversation)
        return self._guarded(situation) if situation else None

    def warm(self, request: Request, conversation: Conversation) -> Strategy | None:
        situation = self._situation(request, conversation)
        return self._prefill(situation) if situation else None

    def _situation(self, request: Request, conversation: Conversation) -> Situation | None:
        if request.tool_choice == "none" or not is_for_a_house(conversation.tools):
            return None
        settings = self._settings
        languages = tuple(map(load_language, settings.language))
        household = Household(languages, settings.home_guarded, settings.home_blinds, settings.home_confirm == "always")
        return Situation(request, conversation, household)

    def _guarded(self, situation: Situation) -> Strategy:
        """Every reply passes here."""
        try:
            reply = yield from self._reply(situation)
        except planning.Unready as unready:
            reply = unready.reply
        if not situation.request.parallel_tool_calls:
            reply = reply._replace(calls=reply.calls[:1])
        return guard(reply, situation)

    def _reply(self, situation: Situation) -> Strategy:
        turn, phrases = situation.turn, situation.language.phrases
        acted = [each for each in turn.outcomes if not each.is_reading]
        if situation.confirmed and not acted and situation.request.output_schema is None:
            return (yield from self._carry_out(situation.confirmed, situation))
        if not (situation.request.is_free and situation.house.entities):
            return (yield from _write_freely(situation))
        if acted:
            return (yield from self._after_acting(situation))
        if match := situation.matched:
            if match.step.verb == CHECK and turn.rounds and (text := replies.answer_to(match, situation)):
                return Reply(text)
            return (yield from self._carry_out([match.step], situation))
        if situation.answer == "no" and situation.wording.read_question(situation.previous.reply):
            return Reply(phrases.unchanged)
        if self._settings.home_examples == "off" or (proposal := (yield from self._interpret(situation))) is None:
            return (yield from _write_freely(situation))
        return (yield from self._follow(proposal, situation))

    def _follow(self, proposal: Proposal, situation: Situation) -> Strategy:
        found = undone(situation) if proposal.is_undo else proposal.reply or proposal.steps
        if isinstance(found, str):
            return Reply(found)
        if not found:
            return (yield from _talk(situation))
        if proposal.is_conditional:
            reading = () if situation.turn.rounds else planning.reading_calls((), situation)
            return Reply(calls=tuple(reading)) if reading else (yield from _write_freely(situation, found))
        if not proposal.is_sure and (acts := [step for step in found if step.verb != CHECK]):
            steps = planning.settled(acts, situation) if any(step.clock for step in acts) else acts
            question = situation.wording.question([each for step in steps for each in _for_a_question(step)])
            if not (situation.answer == "yes" and question == situation.previous.reply):
                return Reply(question)
        return (yield from self._carry_out(found, situation))

    def _carry_out(self, steps: Sequence[Step], situation: Situation) -> Strategy:
        if all(step.verb == CHECK for step in steps):
            calls = planning.reading_calls([entity for step in steps for entity in step.entities], situation)
            unread = tuple(call for call in calls if all(call != each.call for each in situation.turn.outcomes))
            return Reply(calls=unread) if unread else (yield from _talk(situation))
        written = [
            step
            for step in steps
            if step.verb == RUN and not step.delay and replies.needs_arguments(step.entities[0], situation)
        ]
        calls = list(
            planning.calls_for(planning.settled([each for each in steps if each not in written], situation), situation)
        )
        for step in written:
            function = situation.table.functions[str(step.entities[0].tool)]
            request = situation.request.model_copy(update={"tool_choice": "required", "think": False})
            calls += (yield from _generate(Generate(request, situation.conversation, (Tool(function=function),)))).calls
        return Reply(calls=tuple(calls))

    def _after_acting(self, situation: Situation) -> Strategy:
        turn, is_led = situation.turn, self._settings.home_examples != "off"
        acted = [each for each in turn.outcomes if not each.is_reading]
        if not situation.request.parallel_tool_calls and all(each.is_success for each in acted):
            rest = yield from self._rest(situation)
            if rest:
                return Reply(calls=rest)
        is_first_try = sum(any(not each.is_reading for each in outcomes) for outcomes in turn.rounds) == 1
        if all(each.is_error for each in acted) and is_first_try and not situation.confirmed:
            if not is_led:
                return (yield from _write_freely(situation))
            if retry := (yield from self._retry(situation)):
                return retry
        has_failed = any(each.is_error or each.names("failed") for each in acted)
        text = replies.report(acted, situation)
        has_asked = any(each.is_reading for each in turn.rounds[-1])
        if text and (has_failed or (not has_asked and (is_led or situation.matched or situation.confirmed))):
            return Reply(text)
        return (yield from _write_freely(situation, None if not is_led else steps_in(acted, situation), is_done=True))

    def _rest(self, situation: Situation) -> Working[tuple]:  # type: ignore[type-arg]
        """The calls still to make, for a client that takes one at a time."""
        steps: Sequence[Step] = situation.confirmed or ([situation.matched.step] if situation.matched else [])
        if (
            not steps
            and self._settings.home_examples != "off"
            and (proposal := (yield from self._interpret(situation)))
        ):
            steps = proposal.steps if proposal.is_sure and not proposal.is_conditional else ()
        plain = [step for step in steps if step.verb != RUN or not replies.needs_arguments(step.entities[0], situation)]
        calls = planning.calls_for(planning.settled(plain, situation), situation)
        return tuple(call for call in calls if all(call != each.call for each in situation.turn.outcomes))

    def _retry(self, situation: Situation) -> Working[Reply | None]:
        """Another reading is only ever offered: what failed may have been what the user meant."""
        proposal = yield from self._interpret(situation)
        failed = {entity for step in steps_in(situation.turn.outcomes, situation) for entity in step.entities}
        if not proposal or not proposal.is_sure or not proposal.steps or proposal.is_conditional:
            return None
        if any(step.verb == CHECK or step.clock or not failed.isdisjoint(step.entities) for step in proposal.steps):
            return None
        question = situation.wording.question([each for step in proposal.steps for each in _for_a_question(step)])
        return Reply(f"{situation.language.phrases.failed} {question}")

    def _interpret(self, situation: Situation) -> Working[Proposal | None]:
        """None if the context is too small for the examples."""
        if not 0 < len(situation.said.strip()) <= MAX_SAID:
            return Proposal()
        turns, thought = situation.turns[-MOST_TURNS:], ""
        shown = preamble(situation, turns)
        key = hashlib.sha256(f"{shown.conversation.messages[0].content}{shown.opening}".encode()).digest()
        if situation.turn.rounds and key in self._proposals:
            return self._proposals[key]
        if situation.request.think:
            thinking: Answer = yield Generate(situation.request, _without_tools(situation), (), only_reasoning=True)
            thought = thinking.reasoning
        while True:
            try:
                proposal = yield from Search(
                    situation,
                    preamble(situation, turns, thought)
                    if thought or len(turns) < len(situation.turns[-MOST_TURNS:])
                    else shown,
                ).run()
                break
            except ContextExceeded as error:
                if len(turns) > 1 or thought:
                    turns, thought = turns[len(turns) // 2 :], thought if len(turns) > 1 else ""
                elif self._settings.home_examples == "on":
                    raise
                else:
                    log.warning("the model writes its own calls, since the examples need a context of %d", error.tokens)
                    return None
        self._proposals = dict([*self._proposals.items(), (key, proposal)][-REMEMBERED:])
        return proposal

    def _prefill(self, situation: Situation) -> Strategy:
        if self._settings.home_examples == "off" or not situation.house.entities:
            yield Generate(situation.request, situation.conversation, ())
            return Reply()
        try:
            yield Score(preamble(situation, situation.turns[-1:]), "", {})
        except ContextExceeded:
            yield Generate(situation.request, situation.conversation, ())
        yield Generate(situation.request, _without_tools(situation), ())
        return Reply()


def _for_a_question(step: Step) -> list[Step]:
    return step.singly() if len(step.entities) <= 3 else [step]


def _talk(situation: Situation) -> Strategy:
    """Words only. The reading tools are there to catch a call that is written as text."""
    reading = narrowed(_functions(situation, READING), situation)
    reply = yield from _generate(Generate(situation.request, _without_tools(situation), reading, avoids_calls=True))
    return reply


def _write_freely(situation: Situation, steps: Sequence[Step] | None = None, is_done: bool = False) -> Strategy:
    """The model writes its own calls, on the client's own prompt. With `steps`, only of the tools that they need."""
    functions = list(situation.table.functions.values())
    if steps is not None:
        asked = {entity.tool for step in steps for entity in step.entities}
        families = {
            entity.tool.rpartition("__")[0]
            for step in steps
            for entity in step.entities
            if entity.tool and entity.domain != "script"
        }
        unasked = {
            each.tool
            for each in situation.table.runnable
            if each.tool and (each.domain == "script" or each.tool.rpartition("__")[0] not in families)
        }
        runnable = {each.tool for each in situation.table.runnable}
        functions = [
            each
            for each in functions
            if intent_of(each.name) in READING
            or (each.name in runnable and (each.name not in unasked or (each.name in asked and not is_done)))
            or (each.name not in runnable and not is_done)
        ]
    return (yield from _generate(Generate(situation.request, situation.conversation, narrowed(functions, situation))))


def _generate(work: Generate) -> Strategy:
    answer: Answer = yield work
    return Reply(calls=tuple(call.function for call in answer.tool_calls))


def _functions(situation: Situation, intents: Sequence[str]) -> list[Function]:
    return [each for each in situation.table.functions.values() if intent_of(each.name) in intents]


def _without_tools(situation: Situation) -> Conversation:
    return replace(situation.conversation, tools=())
