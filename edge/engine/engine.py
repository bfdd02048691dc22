"""Answers one request at a time."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from edge.engine.context import RollingContext
from edge.engine.conversations import Conversation, Conversations
from edge.engine.drafting import Drafter
from edge.engine.request import Answer, FinishReason, Request, Timing, Usage
from edge.engine.sampler import PENALISED_TOKENS, Sampler
from edge.errors import RequestError
from edge.text.answer import AnswerParser, Listener
from edge.text.messages import Message
from edge.text.prompt import Prompt, PromptBuilder
from edge.text.tokenizer import Tokenizer
from npu.arrays import Floats
from npu.executor import Executor

DEFAULT_MAX_TOKENS = 1024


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
        self._tokenizer = tokenizer
        self._prompts = PromptBuilder(tokenizer, template, options.volatile_lines)
        self._max_tokens = options.max_tokens
        self._drafter = Drafter(executor.extra_token_cost if options.drafts else 1)

    def answer(
        self,
        request: Request,
        listener: Listener = lambda channel, text: None,
        is_cancelled: Callable[[], bool] = lambda: False,
    ) -> Answer:
        """`listener` hears the text as it comes. `is_cancelled` is asked between chunks and between tokens."""
        _refuse_constraints(request)
        started = time.perf_counter()
        conversation = self.conversations.get(request.conversation).continued(request)
        tools = () if request.tool_choice == "none" else conversation.tools
        build = self._prompts.build_rolled if conversation.is_rolled else self._prompts.build
        prompt = build(conversation.messages, tools, request.think)
        tool_names = {tool.function.name for tool in tools}
        parser = AnswerParser(self._prompts.dialect, listener, request.stop, tool_names, prompt.in_reasoning)
        try:
            reuse = self.context.begin(prompt, request.conversation)
            logits = self._read_prompt(is_cancelled)
            prompt_tokens, read = len(self.context.tokens), time.perf_counter()
            reason, count, drafted = self._generate(request, logits, parser, is_cancelled)
            self.context.finish()
        except BaseException as error:
            if not isinstance(error, RequestError) or error.code == "internal":
                self.context.reset()  # a step may be half done
            raise
        if reason != "cancelled":
            parser.finish()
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
        if request.conversation:
            self._remember(request.conversation, conversation, prompt, answer)
        return answer

    def _read_prompt(self, is_cancelled: Callable[[], bool]) -> Floats | None:
        logits = None
        for logits in self.context.read():  # noqa: B007
            if is_cancelled():
                return None
        return logits

    def _generate(
        self, request: Request, logits: Floats | None, parser: AnswerParser, is_cancelled: Callable[[], bool]
    ) -> tuple[FinishReason, int, int]:
        """Why it ended, its tokens, and how many of them were drafted."""
        if logits is None:
            return "cancelled", 0, 0
        vocabulary, context, limit = self._tokenizer.vocabulary, self.context, request.max_tokens or self._max_tokens
        sampler = Sampler(request, vocabulary.suppressed_ids)
        self._drafter.begin(context.tokens)
        count = drafted = 0
        while True:
            unverified = len(logits) - 1  # they are the cache's last tokens
            verified = len(context.tokens) - unverified
            history = context.tokens[max(0, verified - PENALISED_TOKENS) : verified]
            token = sampler.sample(logits[0, : len(vocabulary.tokens)], history)
            count += 1
            reason = self._emit(token, parser) or ("length" if count == limit else None)
            if reason or is_cancelled():
                context.take_back(unverified)
                self._drafter.finish()
                return reason or "cancelled", count, drafted
            self._drafter.add(token)
            if unverified and token == context.tokens[verified]:
                logits, drafted = logits[1:], drafted + 1
            else:
                context.take_back(unverified)
                logits = context.append(token, self._drafter.draft(most=limit - count - 1))

    def _emit(self, token: int, parser: AnswerParser) -> FinishReason | None:
        vocabulary = self._tokenizer.vocabulary
        if token in vocabulary.stop_ids:
            return "stop"
        if token not in self._tokenizer.control_ids or parser.reads_markup(vocabulary.tokens[token]):
            parser.feed(self._tokenizer.piece(token))
        return "stop" if parser.stopped else None

    def _remember(self, name: str, conversation: Conversation, prompt: Prompt, answer: Answer) -> None:
        """The history loses the turns that the cache lost, so that the two go on matching."""
        first, kept = prompt.turn_messages[0], prompt.turn_messages[self.context.dropped_turns]
        said = Message(role="assistant", content=answer.text, tool_calls=answer.tool_calls)
        messages = (*conversation.messages[:first], *conversation.messages[kept:], said)
        is_rolled = conversation.is_rolled or kept > first
        self.conversations.put(name, replace(conversation, messages=messages, is_rolled=is_rolled))


def _refuse_constraints(request: Request) -> None:
    if request.output_schema is not None:
        raise RequestError("unsupported", "answers cannot be held to a `schema`; describe the form in the prompt")
    if request.tool_choice not in ("auto", "none"):
        raise RequestError("unsupported", 'a call cannot be forced; set `tool_choice` to "auto" or "none"')


def _rate(tokens: int, seconds: float) -> float | None:
    return round(tokens / seconds, 2) if tokens > 0 else None
