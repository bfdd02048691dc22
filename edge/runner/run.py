"""All that belongs to one request while it is answered, and the answer that its parts add up to."""

from dataclasses import dataclass, field, replace

from edge.api.answer import Answer, FinishReason, Piece, Usage
from edge.api.conversation import Conversation
from edge.api.errors import RequestError
from edge.api.messages import ToolCall
from edge.api.request import Request
from edge.api.trace import Trace, trace_of
from edge.api.work import Reply, Strategy
from edge.engine.generation import Generation
from edge.engine.sequence import Owner, Phase, Sequence
from edge.text.answer import AnswerParser

PARAGRAPH = "\n\n"


@dataclass(eq=False)
class Run:
    request: Request
    conversation: Conversation  # with the request's messages
    strategy: Strategy
    owner: Owner
    sequence: Sequence | None = None  # the one under way
    sequences: list[Sequence] = field(default_factory=list)  # all that it has started
    pieces: list[Piece] = field(default_factory=list)  # still to be streamed
    text: str = ""
    reasoning: str = ""
    calls: tuple[ToolCall, ...] = ()
    finish_reason: FinishReason = "stop"
    stop_string: str | None = None
    trace: Trace | None = None  # the strategy's own
    error: RequestError | None = None  # raised once the last pieces have been streamed

    @property
    def is_finished(self) -> bool:
        return self.sequence is None

    @property
    def phase(self) -> Phase:
        return "decode" if any(sequence.phase == "decode" for sequence in self.sequences) else "prefill"

    def add_generated(self, answer: Answer, with_calls: bool = False) -> None:
        self.text += answer.text
        self.reasoning = PARAGRAPH.join(filter(None, (self.reasoning, answer.reasoning)))
        self.finish_reason = "stop" if answer.finish_reason == "tool_calls" else answer.finish_reason
        self.stop_string = answer.stop_string
        self.calls = answer.tool_calls if with_calls else ()

    def add_reply(self, reply: Reply, parser: AnswerParser, pieces: list[bytes], is_cut: bool) -> None:
        """`pieces` are those of the reply's tokens that the request's limit allows."""
        self.calls = tuple(ToolCall(id=f"call_{at}", function=call) for at, call in enumerate(reply.calls))
        self.trace = reply.trace
        if reply.text:
            parser.feed(b"".join(pieces))
            parser.finish()
            text = (PARAGRAPH if self.text else "") + parser.output["text"]
            self.text, self.stop_string = self.text + text, parser.stop_string
            self.finish_reason = "length" if is_cut and not parser.stopped else "stop"
            self.pieces.append(Piece("text", text))

    def answer(self) -> Answer:
        usage, stopwatch = sum((sequence.usage for sequence in self.sequences), Usage(0, 0, 0)), self.owner.stopwatch
        stopwatch.switch("suspended")
        return Answer(
            text=self.text,
            reasoning=self.reasoning,
            tool_calls=self.calls,
            finish_reason="tool_calls" if self.calls and self.finish_reason == "stop" else self.finish_reason,
            rolled=any(sequence.is_rolled for sequence in self.sequences),
            usage=usage,
            timing=stopwatch.timing(usage),
            stop_string=self.stop_string,
            trace=self.trace or trace_of([call.function for call in self.calls], self.conversation.tools),
        )

    def kept_history(self) -> Conversation:
        """The history loses the turns that the context lost, so that the two go on matching."""
        conversation = self.conversation  # a strategy may have shown the model other turns, or other system text
        for sequence in reversed(self.sequences):
            if (
                isinstance(sequence, Generation)
                and sequence.work.conversation.messages[1:] == conversation.messages[1:]
            ):
                first, kept = sequence.first_turn, sequence.prompt.turn_messages[0]
                messages = (*conversation.messages[:first], *conversation.messages[kept:])
                return replace(conversation, messages=messages, is_rolled=conversation.is_rolled or kept > first)
        return conversation
