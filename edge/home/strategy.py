"""The strategy for a request that comes with a house."""

import logging
import math

from edge.api.answer import Answer
from edge.api.conversation import Conversation
from edge.api.errors import ContextExceeded
from edge.api.request import Request
from edge.api.work import Complete, Generate, Preamble, Reply, Score, Strategy, Working
from edge.home.decision import Decision
from edge.home.hold import Hold, hold_to_house
from edge.home.queries import Weigh
from edge.settings import Settings

log = logging.getLogger(__name__)
LEAST_SHARE = 0.03


class HomeStrategy:
    def __init__(self, settings: Settings) -> None:
        self._examples = settings.home_examples

    def answer(self, request: Request, conversation: Conversation) -> Strategy | None:
        hold = hold_to_house(conversation.messages, () if request.tool_choice == "none" else conversation.tools)
        return self._answer(request, conversation, hold) if hold else None

    warm = answer

    def _answer(self, request: Request, conversation: Conversation, hold: Hold) -> Strategy:
        work = Generate(request, conversation, hold.narrowed([tool.function for tool in conversation.tools]))
        try:
            if self._examples != "off" and request.is_free:
                decision = yield from _decide(hold, Preamble(conversation, hold.examples()))
                if decision.calls or decision.reply:
                    return Reply(decision.reply, decision.calls[: None if request.parallel_tool_calls else 1])
                tools = hold.narrowed(decision.functions, may_open=False)
                if decision.must_call and tools:
                    request = request.model_copy(update={"tool_choice": "required"})
                work = Generate(request, conversation, tools or hold.harmless, not tools, examples=hold.examples())
        except ContextExceeded as error:
            if self._examples == "on":
                raise
            log.warning("commands are not weighed, since the house's examples need a context of %d", error.tokens)
        answer: Answer = yield work
        return Reply(calls=tuple(call.function for call in answer.tool_calls))


def _decide(hold: Hold, preamble: Preamble) -> Working[Decision]:
    inquiry = hold.decide()
    try:
        query = next(inquiry)
        while True:
            if isinstance(query, Weigh):
                options = tuple(each + "\n" * query.ends_line for each in query.options)
                found, least = (yield Score(preamble, query.text, options, LEAST_SHARE)), 0.0
            else:
                found, least = (yield Complete(preamble, query.text, query.max_tokens)), query.least_likelihood
            query = inquiry.send(
                {text.rstrip(): math.exp(each) for text, each in found.items() if math.exp(each) >= least}
            )
    except StopIteration as end:
        decision: Decision = end.value
        return decision
