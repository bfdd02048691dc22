"""The one check on every reply that leaves for a house."""

from collections.abc import Sequence
from dataclasses import replace

from edge.api.errors import RequestError
from edge.api.messages import FunctionCall
from edge.api.work import Reply
from edge.home.guard.openings import described, openings
from edge.home.situation import Situation
from edge.home.steps import Step


def guard(reply: Reply, situation: Situation) -> Reply:
    """The reply, or in its place a question about all of its calls."""
    allowed = _allowed(situation)
    for call in reply.calls:
        for opening in openings(call, situation):
            if opening not in allowed:
                return _question(reply.calls, situation)
            allowed.remove(opening)
    return reply


def _allowed(situation: Situation) -> list[Step]:
    """The steps that the user's last turn says or confirms, and that have not been sent since."""
    steps = list(situation.confirmed)
    if (match := situation.matched) and not match.step.delay and not situation.always_confirms:
        steps += (replace(each, more=()) for each in match.step.singly())
    sent = [step for outcome in situation.turn.outcomes for step in openings(outcome.call, situation)]
    return [step for step in steps if step not in sent]


def _question(calls: Sequence[FunctionCall], situation: Situation) -> Reply:
    """Its words are all that a later yes has to go by, so they must read back as the very same steps."""
    wording, steps = situation.wording, []
    for call in calls:
        named = described(call, situation)
        is_named = all(opening in named for opening in openings(call, situation))
        is_exact = is_named and wording.read_question(wording.question(named)) == named
        steps += named if is_exact else [Step.as_written(call)]
    question = wording.question(list(dict.fromkeys(steps)))
    if situation.request.output_schema is not None:
        cause = f"an answer under a schema cannot ask the user, and this needs a yes: {question}"
        raise RequestError("tool_call", cause, quoted=question)
    return Reply(question)
