"""The work that a strategy asks of the model, and the reply with which it ends.

A strategy is a generator: it yields work, is sent each result, and returns a `Reply`.
"""

from collections.abc import Generator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from edge.api.conversation import Conversation
from edge.api.messages import FunctionCall, Message, Tool
from edge.api.request import Request
from edge.api.trace import Trace


@dataclass(frozen=True)
class Generate:
    """The model writes an answer. Its words are streamed; its calls go to the strategy. The result is an `Answer`."""

    request: Request
    conversation: Conversation
    callable_tools: tuple[Tool, ...] | None = None  # by default, all that the prompt shows
    avoids_calls: bool = False  # the token that opens a call is never sampled
    only_reasoning: bool = False  # it ends with its reasoning
    is_unchecked: bool = False  # if it is cut short, the calls that it has finished may leave without the strategy


@dataclass(frozen=True)
class Preamble:
    """The prompt of a `Score` or `Complete`. Consecutive ones with the same preamble share one prefill."""

    conversation: Conversation
    examples: tuple[Message, ...] = ()  # turns that are cached and pinned with the system text
    opening: str = ""  # the first words of the assistant's turn


class Score(NamedTuple):
    """The result is the log-probability of each continuation of `text`. All is rolled back.

    A final newline stands for any end of a line. Continuations that are unlikely, and with their bonus far less
    likely than the best, are left out.
    """

    preamble: Preamble
    text: str
    continuations: Mapping[str, float]  # each with a bonus on its log-probability, which only steers the search
    least_share: float = 0  # of the best one's probability


class Complete(NamedTuple):
    """The result is the greedy continuation of `text` up to a stop character, which it includes. All is rolled back."""

    preamble: Preamble
    text: str
    max_tokens: int
    stops: str = "\n"


Logprobs = dict[str, float]  # a `Complete` gives one entry, or none if it reached its limit


class Reply(NamedTuple):
    """`text` follows any words that the model has written. No calls but these leave."""

    text: str = ""
    calls: tuple[FunctionCall, ...] = ()
    trace: Trace | None = None


Work = Generate | Score | Complete
Result = TypeVar("Result")
Working = Generator[Work, Any, Result]
Strategy = Working[Reply]
