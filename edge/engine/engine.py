"""Answers one request at a time."""

import time
from collections.abc import Callable
from dataclasses import replace

from edge.engine.context import RollingContext
from edge.engine.conversations import Conversation, Conversations
from edge.engine.request import Answer, FinishReason, Request, Timing, Usage
from edge.engine.sampler import Sampler
from edge.errors import RequestError
from edge.text.answer import AnswerParser, Listener
from edge.text.messages import Message
from edge.text.prompt import Prompt, PromptBuilder
from edge.text.tokenizer import Tokenizer
from npu.arrays import Floats
from npu.executor import Executor

DEFAULT_MAX_TOKENS = 1024


class Engine:
    def __init__(
        self, executor: Executor, tokenizer: Tokenizer, template: str, max_tokens: int = DEFAULT_MAX_TOKENS
    ) -> None:
        self.executor = executor
        self.context = RollingContext(executor)
        self._tokenizer = tokenizer
        self._prompts = PromptBuilder(tokenizer, template)
        self._conversations = Conversations()
        self._max_tokens = max_tokens

    def answer(
        self,
        request: Request,
        listener: Listener = lambda channel, text: None,
        is_cancelled: Callable[[], bool] = lambda: False,
    ) -> Answer:
        """`listener` hears the text as it comes. `is_cancelled` is asked between chunks and between tokens."""
        _refuse_constraints(request)
        started = time.perf_counter()
        conversation = self._conversations.get(request.conversation).continued(request)
        tools = () if request.tool_choice == "none" else conversation.tools
        build = self._prompts.build_rolled if conversation.is_rolled else self._prompts.build
        prompt = build(conversation.messages, tools, request.think)
        tool_names = {tool.function.name for tool in tools}
        parser = AnswerParser(self._prompts.dialect, listener, request.stop, tool_names, prompt.in_reasoning)
        reason: FinishReason
        try:
            cached = self.context.begin(prompt, request.conversation)
            logits = self._read_prompt(is_cancelled)
            prompt_tokens, read = len(self.context.tokens), time.perf_counter()
            reason, count = (
                ("cancelled", 0) if logits is None else self._generate(request, logits, parser, is_cancelled)
            )
        except BaseException as error:
            if not isinstance(error, RequestError) or error.code == "internal":
                self.context.reset()  # a step may be half done
            raise
        if reason != "cancelled":
            parser.finish()
        finished = time.perf_counter()
        answer = Answer(
            text=parser.output["text"],
            reasoning=parser.output["reasoning"].rstrip(),
            tool_calls=tuple(parser.calls),
            finish_reason="tool_calls" if parser.calls and reason == "stop" else reason,
            rolled=self.context.rolled,
            usage=Usage(prompt_tokens, cached, count),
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
        self, request: Request, logits: Floats, parser: AnswerParser, is_cancelled: Callable[[], bool]
    ) -> tuple[FinishReason, int]:
        vocabulary = self._tokenizer.vocabulary
        sampler = Sampler(request, vocabulary.suppressed_ids)
        count = 0
        while True:
            token = sampler.sample(logits[0, : len(vocabulary.tokens)], self.context.tokens)
            count += 1
            if token in vocabulary.stop_ids:
                return "stop", count
            if token not in self._tokenizer.control_ids or parser.reads_markup(vocabulary.tokens[token]):
                parser.feed(self._tokenizer.piece(token))
            if parser.stopped:
                return "stop", count
            if count == (request.max_tokens or self._max_tokens):
                return "length", count
            if is_cancelled():
                return "cancelled", count
            logits = self.context.append(token)

    def _remember(self, name: str, conversation: Conversation, prompt: Prompt, answer: Answer) -> None:
        """The history loses the turns that the cache lost, so that the two go on matching."""
        first, kept = prompt.turn_messages[0], prompt.turn_messages[self.context.dropped_turns]
        said = Message(role="assistant", content=answer.text, tool_calls=answer.tool_calls)
        messages = (*conversation.messages[:first], *conversation.messages[kept:], said)
        is_rolled = conversation.is_rolled or kept > first
        self._conversations.put(name, replace(conversation, messages=messages, is_rolled=is_rolled))


def _refuse_constraints(request: Request) -> None:
    if request.output_schema is not None:
        raise RequestError("unsupported", "answers cannot be held to a `schema`; describe the form in the prompt")
    if request.tool_choice not in ("auto", "none"):
        raise RequestError("unsupported", 'a call cannot be forced; set `tool_choice` to "auto" or "none"')


def _rate(tokens: int, seconds: float) -> float | None:
    return round(tokens / seconds, 2) if tokens > 0 else None
