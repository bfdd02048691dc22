"""What an answer to a tool's result may not do: be empty, echo the result, or make the same call for ever."""

from collections.abc import Sequence
from itertools import takewhile

from edge.api.messages import FunctionCall, Message
from edge.text.answer import RESULT_TAG
from edge.text.grammar.compiler import GrammarCompiler
from edge.text.tokenizer import Tokenizer
from npu.arrays import Flags


class AfterResult:
    def __init__(self, messages: Sequence[Message]) -> None:
        """The last of the messages is a result."""
        turn = takewhile(lambda message: message.role != "user", reversed(messages))
        rounds = [[call.function for call in message.tool_calls] for message in turn if message.tool_calls]
        self.answered: list[FunctionCall] = rounds[0] if rounds else []
        self.is_looping = bool(rounds) and rounds[:1] == rounds[1:2]  # one more try of a call is fair; two are not
        self._result_start = messages[-1].content.lstrip()[:1]

    def first_tokens(self, tokenizer: Tokenizer, compiler: GrammarCompiler) -> Flags:
        """The tokens with which the answer may begin."""
        vocabulary, call_opening = tokenizer.vocabulary, compiler.dialect.call.opening or "{"
        starts = ({self._result_start} & {"{", "["}) - {call_opening}
        markers = [RESULT_TAG]
        if self.is_looping:
            markers.append(call_opening)
            starts |= {call_opening[0]} if len(tokenizer.encode(call_opening)) > 1 or call_opening == "{" else set()
        allowed = ~compiler.tokens_beginning_with("".join(sorted(starts)))
        single = [ids[0] for ids in map(tokenizer.encode, markers) if len(ids) == 1]
        allowed[[*vocabulary.stop_ids, *vocabulary.suppressed_ids, *single]] = False
        return allowed
