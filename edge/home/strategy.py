"""Answers a request for a house: from a result, a yes or the matcher where it can, and else with the model."""

import itertools
import logging
from collections.abc import Sequence
from dataclasses import replace

from edge.api.conversation import Conversation
from edge.api.messages import FunctionCall
from edge.api.request import Request
from edge.api.trace import Decider, Trace
from edge.api.work import Generate, Reply, Strategy, Working
from edge.home import planning, replies, tracing, writing
from edge.home.cues import prepare_cues
from edge.home.guard.guard import guard
from edge.home.guard.ways_in import is_listed
from edge.home.intents import TIMERS, IntentTable, is_for_a_house
from edge.home.interpreter.interpreter import Interpreter
from edge.home.interpreter.prompt import steps_in
from edge.home.interpreter.search import Proposal
from edge.home.interpreter.undo import undone
from edge.home.language import fold, load_language
from edge.home.situation import Household, Situation
from edge.home.steps import CHECK, RUN, Step, action_of, needs_arguments
from edge.home.wording import MOST_NAMED
from edge.settings import Settings

log = logging.getLogger(__name__)


class HomeStrategy:
    def __init__(self, settings: Settings) -> None:
        languages, always_confirms = tuple(map(load_language, settings.language)), settings.home_confirm == "always"
        self._household = Household(languages, settings.home_guarded, settings.home_blinds, always_confirms)
        self._last_table: IntentTable | None = None
        self._interpreter = None if settings.home_examples == "off" else Interpreter(settings.home_examples == "on")

    def prepare(self) -> None:
        """Does now what the first sentence in each language would wait for."""
        for language in self._household.languages:
            if not language.sentences.intents:
                log.warning(
                    "Home Assistant has no sentences for the language %r, so every opening gets a question",
                    language.code,
                )
            prepare_cues(language)

    def answer(self, request: Request, conversation: Conversation) -> Strategy | None:
        """None for a request that is not for a house."""
        situation = self._situation(request, conversation)
        return self._guarded(situation) if situation else None

    def warm(self, request: Request, conversation: Conversation) -> Strategy | None:
        situation = self._situation(request, conversation)
        return self._prefill(situation) if situation else None

    def _situation(self, request: Request, conversation: Conversation) -> Situation | None:
        is_house = request.tool_choice != "none" and is_for_a_house(conversation.tools)
        situation = Situation(request, conversation, self._household) if is_house else None
        if situation and situation.table is not self._last_table:
            self._last_table = situation.table
            for name in self._household.guarded:
                if not any(is_listed(entity, [name]) for entity in situation.table.entities):
                    log.warning("`home_guarded` names %r, which the house does not have; give its name there", name)
        return situation

    def _guarded(self, situation: Situation) -> Strategy:
        """Every reply passes here."""
        proposed = yield from _decided("model", "written", self._reply(situation), situation)
        reply = guard(proposed, situation)
        reason = "always_confirms" if situation.always_confirms else "way_in"
        trace = reply.trace or Trace("guard", reason, held=tracing.of_calls(proposed.calls, situation))
        calls = reply.calls if situation.request.parallel_tool_calls else reply.calls[:1]
        return Reply(reply.text, calls, tracing.completed(trace, calls, situation))

    def _reply(self, situation: Situation) -> Strategy:
        has_acted = bool(situation.turn.acts)
        if situation.request.answer_start or situation.shows_a_picture:
            return (yield from writing.write_calls(situation))
        if situation.confirmed and not has_acted and situation.request.output_schema is None:
            return (yield from _decided("matcher", "confirmed", _carry_out(situation.confirmed, situation), situation))
        if not (situation.request.is_free and situation.house.entities):
            return (yield from writing.write_calls(situation))
        if has_acted:
            return (yield from self._after_acting(situation))
        if (match := situation.matched) and _has_a_tool(match.step, situation):
            text = replies.answer_to(match, situation) if match.step.verb == CHECK and situation.turn.rounds else None
            if text:
                return Reply(text, trace=Trace("matcher", "matched"))
            return (yield from _decided("matcher", "matched", _carry_out([match.step], situation), situation))
        if step := situation.own_command:
            return (yield from _decided("matcher", "scheduled", _carry_out([step], situation), situation))
        if situation.answer == "no" and situation.wording.read_question(situation.previous.reply):
            return Reply(situation.language.phrases.unchanged, trace=Trace("matcher", "refused"))
        if steps := (yield from self._agreed(situation)):
            return (yield from _decided("model", "confirmed", _carry_out(steps, situation), situation))
        if proposal := (yield from self._interpret(situation)):
            return (yield from _decided("model", "interpreted", _follow(proposal, situation), situation))
        return (yield from writing.write_calls(situation))

    def _agreed(self, situation: Situation) -> Working[Sequence[Step]]:
        """A question that only counts its devices cannot be read back, so its request is read again."""
        previous, messages = situation.previous, situation.conversation.messages
        counted = situation.language.phrases.several.replace("{count}", "").strip()
        if situation.answer != "yes" or previous.said is None or counted not in previous.reply:
            return ()
        cut = [at for at, message in enumerate(messages) if message.role == "user"][-2] + 1
        before = Situation(situation.request, replace(situation.conversation, messages=messages[:cut]), self._household)
        proposal = yield from self._interpret(before)
        return proposal.steps if proposal and _question(proposal.steps, before) == previous.reply else ()

    def _after_acting(self, situation: Situation) -> Strategy:
        turn, acts = situation.turn, situation.turn.acts
        has_failed = any(each.is_error or each.names("failed") for each in acts)
        if not (situation.request.parallel_tool_calls or has_failed) and (rest := (yield from self._rest(situation))):
            if situation.confirmed or situation.matched:
                return Reply(calls=rest, trace=Trace("matcher", "confirmed" if situation.confirmed else "matched"))
            return Reply(calls=rest, trace=Trace("model", "interpreted"))
        is_first_try = all(each.is_reading for outcomes in turn.rounds[:-1] for each in outcomes)
        if is_first_try and all(each.is_error for each in acts) and not situation.confirmed:
            if not self._interpreter:
                return (yield from writing.write_calls(situation))
            if offered := (yield from self._other_reading(situation)):
                trace = Trace("model", "other_reading", held=tracing.of_steps(offered, situation))
                return Reply(f"{situation.language.phrases.failed} {_question(offered, situation)}", trace=trace)
        is_ours = self._interpreter or situation.matched or situation.confirmed
        is_over = has_failed or (is_ours and not any(each.is_reading for each in turn.rounds[-1]))
        if is_over and (text := replies.report(acts, situation)):
            return Reply(text, trace=Trace(None, "reported"))
        tools = writing.tools_for(steps_in(acts, situation), situation, is_done=True) if is_ours else None
        return (yield from writing.write_calls(situation, tools))

    def _rest(self, situation: Situation) -> Working[tuple[FunctionCall, ...]]:
        """The calls still to make, for a client that takes one at a time."""
        steps: Sequence[Step] = situation.confirmed or ([situation.matched.step] if situation.matched else [])
        if not steps and (proposal := (yield from self._interpret(situation))):
            steps = proposal.steps if proposal.is_sure and not proposal.is_conditional else ()
        plain = [step for step in steps if not needs_arguments(step, situation.table)]
        return situation.turn.unmade(planning.calls_for(planning.settled(plain, situation), situation))

    def _other_reading(self, situation: Situation) -> Working[Sequence[Step]]:
        """After an error. It is only offered, since what failed may be just what the user meant."""
        proposal = yield from self._interpret(situation)
        steps = proposal.steps if proposal and proposal.is_sure and not proposal.is_conditional else ()
        failed = {entity for step in steps_in(situation.turn.acts, situation) for entity in step.entities}
        is_new = all(step.verb != CHECK and not step.clock and failed.isdisjoint(step.entities) for step in steps)
        return steps if is_new else ()

    def _interpret(self, situation: Situation) -> Working[Proposal | None]:
        return (yield from self._interpreter.interpret(situation)) if self._interpreter else None

    def _prefill(self, situation: Situation) -> Strategy:
        is_led = self._interpreter and situation.house.entities and (yield from self._interpreter.prefill(situation))
        yield Generate(
            situation.request, writing.spoken_conversation(situation) if is_led else situation.conversation, ()
        )
        return Reply()


def _decided(decider: Decider, reason: str, strategy: Strategy, situation: Situation) -> Strategy:
    """Gives the reply a trace, unless it has one. A step that is not ready ends here."""
    try:
        reply = yield from strategy
    except planning.Unready as unready:
        reply = unready.reply
        reason = "reads_first" if reply.calls else tracing.reason_of(reply.text, situation.language.phrases) or reason
    return reply._replace(trace=reply.trace or Trace(decider, reason))


def _has_a_tool(step: Step, situation: Situation) -> bool:
    """Else the model may find another way, though none to a timer."""
    return step.verb in (CHECK, RUN) or step.entities == (TIMERS,) or bool(action_of(step, situation.table))


def _follow(proposal: Proposal, situation: Situation) -> Strategy:
    found = undone(situation) if proposal.is_undo else proposal.reply or proposal.steps
    if isinstance(found, str):
        raise planning.Unready(found)
    if not found:
        talk = writing.talk if proposal.is_sure else writing.talk_unsure
        return (yield from _decided("model", "talk", talk(situation), situation))
    if proposal.is_conditional:
        return (yield from _on_condition(proposal, situation))
    if proposal.is_remark and (change := planning.other_state(found[0].entities[0], situation)):
        return Reply(
            _question([change], situation), trace=Trace("model", "unsure", held=tracing.of_steps([change], situation))
        )
    acts = [step for step in found if step.verb != CHECK]
    if not (proposal.is_sure or acts) and (text := replies.states_of(found[0].entities, situation)):
        return Reply(text)  # a model that barely read the question would also garble the answer
    if not proposal.is_sure and acts:
        question = _question(planning.settled(acts, situation) if any(step.clock for step in acts) else acts, situation)
        if not (situation.answer == "yes" and question == situation.previous.reply):
            return Reply(question, trace=Trace("model", "unsure", held=tracing.of_steps(acts, situation)))
    return (yield from _carry_out(found, situation))


def _on_condition(proposal: Proposal, situation: Situation) -> Strategy:
    """The model sees the house's state, and may then act on the devices that the request is about."""
    if not situation.turn.rounds and (reading := planning.reading_calls((), situation)):
        raise planning.Unready(calls=reading)
    if not proposal.is_sure:
        return (yield from _decided("model", "talk", writing.talk(situation), situation))
    said = fold(situation.said)
    entities = {entity for entity in situation.house.entities if any(fold(name) in said for name in entity.names)}
    entities.update(*(step.entities for step in proposal.steps))
    tools = writing.tools_for(proposal.steps, situation, is_done=False)
    return (yield from writing.write_calls(situation, tools, entities))


def _carry_out(steps: Sequence[Step], situation: Situation) -> Strategy:
    if all(step.verb == CHECK for step in steps):
        entities = [entity for step in steps for entity in step.entities]
        if unread := situation.turn.unmade(planning.reading_calls(entities, situation)):
            return Reply(calls=unread)
        return Reply(text) if (text := replies.items_of(situation)) else (yield from writing.talk(situation, entities))
    written = [step for step in steps if needs_arguments(step, situation.table)]
    calls = planning.calls_for(planning.settled([step for step in steps if step not in written], situation), situation)
    for step in written:
        calls += (yield from writing.write_arguments(situation, step)).calls
    return Reply(calls=calls)


def _question(steps: Sequence[Step], situation: Situation) -> str:
    """Each way in is named, so that one yes is enough. Many other devices are only counted."""
    named: list[Step] = []
    for alike, run in itertools.groupby(steps, lambda step: replace(step, entities=())):
        group = list(run)
        whole = replace(alike, entities=tuple(entity for step in group for entity in step.entities))
        planning.check_range(whole, situation)
        is_named = len(whole.entities) <= MOST_NAMED or any(map(situation.ways_in.opens, group))
        named += [each for step in group for each in step.singly()] if is_named else [whole]
    return situation.wording.question(named)
