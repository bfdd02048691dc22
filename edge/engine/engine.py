"""Answers one request at a time."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from edge.api.answer import Answer, Channel, Timing, Usage
from edge.api.errors import RequestError, UnfinishedCall
from edge.api.messages import Message
from edge.api.request import DEFAULT_MAX_TOKENS, Request
from edge.engine.context import RollingContext
from edge.engine.conversations import Conversation, Conversations
from edge.engine.drafting import Drafter
from edge.engine.generation import Generation, Outcome
from edge.engine.sampler import Sampler
from edge.text.answer import AnswerParser
from edge.text.grammar.compiler import GrammarCompiler
from edge.text.grammar.constraint import Constraint
from edge.text.prompt import Prompt, PromptBuilder
from edge.text.tokenizer import Tokenizer
from npu.arrays import Floats
from npu.executor import Executor


@dataclass(frozen=True)
class EngineOptions:
    max_tokens: int = DEFAULT_MAX_TOKENS
    store_bytes: int = 0
    least_shifted: int | None = None  # None: only exact reuse
    volatile_lines: tuple[str, ...] = ()
    drafts: bool = False


class Engine:
    def __init__(self, executor: Executor, tokenizer: Tokenizer, template: str, options: EngineOptions) -> None:
        self.executor = executor
        self.context = RollingContext(executor, options.store_bytes, options.least_shifted)
        self.conversations = Conversations()
        self.generated = 0  # tokens, counted as they come
        self._tokenizer = tokenizer
        self._prompts = PromptBuilder(tokenizer, template, options.volatile_lines)
        self.grammars = GrammarCompiler(tokenizer, self._prompts.dialect)
        self._max_tokens = options.max_tokens
        self._drafter = Drafter(executor.extra_token_cost if options.drafts else 1)

    def answer(
        self,
        request: Request,
        listener: Callable[[Channel, str], None] = lambda channel, text: None,
        is_cancelled: Callable[[], bool] = lambda: False,
        on_prompt_read: Callable[[], None] = lambda: None,
    ) -> Answer:
        """`listener` hears the text as it comes. `is_cancelled` is asked between chunks and between tokens."""
        started = time.perf_counter()
        conversation = self.conversations.get(request.conversation).continued(request)
        tools = () if request.tool_choice == "none" else conversation.tools
        constraint = Constraint(request, tools, self._tokenizer, self.grammars)
        build = self._prompts.build_rolled if conversation.is_rolled else self._prompts.build
        may_think = request.think and not request.forces_call and request.output_schema is None
        prompt = build(conversation.messages, tools, may_think)
        parser = AnswerParser(self._prompts.dialect, request.stop, bool(tools), prompt.in_reasoning)
        constraint.begin(parser)

        def publish() -> bool:
            for piece in parser.take_pieces():
                listener(*piece)
            return False

        vocabulary = self._tokenizer.vocabulary
        sampler = Sampler(request, vocabulary.suppressed_ids, len(vocabulary.tokens))
        generation = Generation(
            self.context, sampler, constraint, self._drafter, request.max_tokens or self._max_tokens
        )
        try:
            reuse = self.context.begin(prompt, request.conversation)
            logits = self._read_prompt(is_cancelled)
            on_prompt_read()
            prompt_tokens, read = len(self.context.tokens), time.perf_counter()
            reason, count, drafted = (
                Outcome("cancelled", 0, 0)
                if logits is None
                else generation.run(logits, lambda: publish() or is_cancelled(), self._count_token)
            )
            self.context.finish()
        except BaseException as error:
            if not isinstance(error, RequestError) or error.code == "internal":
                self.context.reset()  # a step may be half done
            raise
        if reason != "cancelled":
            parser.finish()
        publish()
        if reason == "stop":
            constraint.check_finished()
        cached = min(reuse.cached, prompt_tokens)  # a cancelled prompt may not have reached its moved tokens
        finished = time.perf_counter()
        answer = Answer(
            text=parser.output["text"],
            reasoning=parser.output["reasoning"].rstrip(),
            tool_calls=tuple(parser.calls),
            finish_reason="tool_calls" if parser.calls and reason == "stop" else reason,
            rolled=self.context.rolled,
            usage=Usage(prompt_tokens, cached, count, reuse.shifted, reuse.diverged_at, reuse.miss, drafted),
            timing=Timing(
                prompt_s=round(read - started, 4),
                decode_s=round(finished - read, 4),
                prompt_tokens_per_s=_rate(prompt_tokens - cached, read - started),
                decode_tokens_per_s=_rate(count - 1, finished - read),  # the first token comes with the prompt
            ),
        )
        if reason == "length" and parser.section == "call":
            raise UnfinishedCall(answer)
        if request.conversation:
            self._remember(request.conversation, conversation, prompt, answer)
        return answer

    def _count_token(self) -> None:
        self.generated += 1

    def _read_prompt(self, is_cancelled: Callable[[], bool]) -> Floats | None:
        logits = None
        for logits in self.context.read():  # noqa: B007
            if is_cancelled():
                return None
        return logits

    def _remember(self, name: str, conversation: Conversation, prompt: Prompt, answer: Answer) -> None:
        """The history loses the turns that the cache lost, so that the two go on matching."""
        first, kept = prompt.turn_messages[0], prompt.turn_messages[self.context.dropped_turns]
        said = Message(role="assistant", content=answer.text, tool_calls=answer.tool_calls)
        messages = (*conversation.messages[:first], *conversation.messages[kept:], said)
        is_rolled = conversation.is_rolled or kept > first
        self.conversations.put(name, replace(conversation, messages=messages, is_rolled=is_rolled))


def _rate(tokens: int, seconds: float) -> float | None:
    return round(tokens / seconds, 2) if tokens > 0 else None
