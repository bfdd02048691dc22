"""Starts sequences and steps them. It holds what outlives a request, and runs one sequence at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from edge.api.answer import Answer, Piece, Usage
from edge.api.errors import RequestError, UnfinishedCall
from edge.api.messages import Message
from edge.api.request import Request
from edge.engine import rolling, weighing
from edge.engine.commands import CommandWeigher
from edge.engine.conversations import Conversation, Conversations
from edge.engine.live_context import LiveContext, Prefill
from edge.engine.options import EngineOptions
from edge.engine.own_drafts import ModelDrafter, TrackRecord
from edge.engine.preparation import Preparer
from edge.engine.sampler import Sampler
from edge.engine.sequence import Sequence, Stopwatch
from edge.engine.speculation import MAX_DRAFT, Drafter, EarlierAnswers, NgramDrafter
from edge.engine.suspension import Suspended
from edge.text.prompt import Prompt
from edge.text.tokenizer import Tokenizer
from npu.bundle.watch import BundleWatch
from npu.executor import MAX_CHUNK, Executor


class StepOutput(NamedTuple):
    pieces: list[Piece]  # of the answer, to stream
    evaluated: int  # tokens
    is_replay: bool  # it only made up for a suspension without a copy


class Engine:
    def __init__(
        self,
        executor: Executor,
        tokenizer: Tokenizer,
        template: str,
        options: EngineOptions,
        watch: BundleWatch | None = None,
    ) -> None:
        self.executor = executor
        self.context = LiveContext(executor, options.prefix_cache_bytes, options.least_shifted, watch)
        self.watch = watch
        self.suspended = Suspended(options.suspended_bytes)
        self.conversations = Conversations()
        self.last_house: Conversation | None = None  # the system text and tools of the last request with a house
        self.generated = 0  # tokens, counted as they come
        self._tokenizer = tokenizer
        self.preparer = Preparer(tokenizer, template, options, executor.cache.context)
        self._commands = CommandWeigher(self.context, tokenizer, self.preparer)
        self._options = options
        self._earlier_answers = EarlierAnswers()
        self.track_record = TrackRecord.of(executor) if options.drafts else None  # of the model's own drafter
        self._running: Sequence | None = None  # the one whose tokens the executor holds

    def start(self, request: Request) -> Sequence:
        """Renders, tokenises and compiles grammars. It leaves the executor alone, and raises RequestError."""
        stopwatch, context = Stopwatch(), self.executor.cache.context
        recommended = self._options.sampling.model_dump(exclude_none=True, exclude=request.model_fields_set)
        request = request.model_copy(update=recommended)
        conversation, tools, hold, prompt, weighs = self.preparer.prepare(
            request, self.conversations.get(request.conversation)
        )
        rolling.check_fits(prompt, context, may_drop_turns=request.truncate and not request.raw)
        if hold:
            self.last_house = conversation.without_turns()
            tools = () if weighs else hold.narrowed([tool.function for tool in tools])
        constraint, parser = self.preparer.constrain(request, tools, prompt.in_reasoning)
        vocabulary = self._tokenizer.vocabulary
        sampler = Sampler(request, vocabulary.suppressed_ids, len(vocabulary.tokens))
        drafter = self._drafter(prompt)
        max_tokens = request.max_tokens or self._options.max_tokens
        sequence = Sequence(request, conversation, prompt, sampler, constraint, parser, drafter, max_tokens, stopwatch)
        if hold and weighs:
            sequence.hold, sequence.weighing = hold, weighing.Weighing(hold.decide(), self._tokenizer)
        if request.conversation is None and request.truncate:
            sequence.drop_turns(rolling.turns_to_cut(prompt, context - weighing.ROOM if weighs else context))
        return sequence

    def step(self, sequence: Sequence, max_chunk: int = MAX_CHUNK) -> StepOutput:
        """One prefill chunk or one decode step. A suspended sequence is resumed first.

        Both evaluate the tokens that the executor does not yet hold; a step that reaches the last of them samples.
        """
        context, generated = self.context, sequence.generated
        with self._aborted_on_error(sequence):
            prefill = self._make_running(sequence)
            if sequence.is_undecided and len(context.tokens) >= len(sequence.tokens):
                evaluated, is_replay = self._commands.step(sequence, max_chunk), False
            else:
                if not context.room:
                    self._roll(sequence)
                tokens = context.next_chunk(sequence.tokens, prefill, max_chunk)
                evaluated, is_replay = len(tokens), len(context.tokens) + len(tokens) <= sequence.evaluated
                if len(context.tokens) + len(tokens) < len(sequence.tokens):
                    context.evaluate(tokens)
                elif sequence.is_undecided:
                    self._begin_weighing(sequence, tokens, prefill)
                else:
                    self._decode(sequence, tokens)
                context.follow(prefill)
                sequence.evaluated = max(sequence.evaluated, len(context.tokens))
        self.generated += sequence.generated - generated
        return StepOutput(sequence.parser.take_pieces(), evaluated, is_replay)

    def suspend(self, sequence: Sequence) -> bool:
        """Frees the executor for another sequence. False if it has rolled, and the budget has no room for its copy."""
        if sequence is self._running:
            if not self.suspended.put(sequence, self.context):
                return False
            self._running = None
        sequence.stopwatch.switch("suspended")
        return True

    def finish(self, sequence: Sequence) -> Answer:
        """Ends a sequence, which cancels an unfinished one. Raises RequestError if the answer is of no use."""
        sequence.drafter.finish()
        if sequence is self._running:
            with self._aborted_on_error(sequence):
                self.context.finish()
        self.abort(sequence)
        answer = replace(sequence.answer(), stop_string=sequence.parser.stop_string)
        if sequence.finish_reason == "stop":
            sequence.constraint.check_finished()
        if sequence.finish_reason == "length" and sequence.parser.section == "call":
            raise UnfinishedCall(answer)
        if sequence.request.conversation:
            self._remember(sequence.request.conversation, sequence, answer)
        return answer

    def abort(self, sequence: Sequence) -> None:
        """Frees all that a sequence holds, with no answer."""
        self.suspended.take(sequence)
        if sequence is self._running:
            self._running = None

    def answer(self, request: Request) -> Answer:
        """From start to finish, for a caller that does nothing in between."""
        sequence = self.start(request)
        while not sequence.is_finished:
            self.step(sequence)
        return self.finish(sequence)

    def count_tokens(self, request: Request) -> int:
        """Of its whole prompt, even one that does not fit."""
        return len(self.preparer.prepare(request, self.conversations.get(request.conversation)).prompt.tokens)

    def end_conversation(self, name: str) -> bool:
        """Forgets its history and its cached tokens. None of its sequences may be under way. False if it is unknown."""
        self.context.forget(name)
        if was_known := self.conversations.forget(name):
            self._earlier_answers = EarlierAnswers()
        return was_known

    def _drafter(self, prompt: Prompt) -> Drafter:
        cost = self.executor.extra_token_cost if self._options.drafts else 1
        ngrams = NgramDrafter(cost, prompt.tokens, self._earlier_answers)
        return ModelDrafter(ngrams, self.context.guess, self.track_record) if self.track_record else ngrams

    def _decode(self, sequence: Sequence, tokens: list[int]) -> None:
        context = self.context
        draft = sequence.draft(min(MAX_DRAFT + 1, context.memory.chunk, context.room), len(tokens))
        allowed = None if draft else sequence.constraint.allowed()  # a draft's masks are not yet known
        logits = context.evaluate(tokens + draft, len(draft) + 1, tentative=len(draft), allowed=allowed)
        context.reject(len(draft) - sequence.advance(logits, draft, allowed))

    def _begin_weighing(self, sequence: Sequence, tokens: list[int], prefill: Prefill) -> None:
        logits = self.context.evaluate(tokens, logits=1)
        self.context.follow(prefill)
        if self.context.room < weighing.ROOM and len(sequence.prompt.turn_starts) > 1:
            self._roll(sequence)
        self._commands.begin(sequence, logits)

    def _make_running(self, sequence: Sequence) -> Prefill:
        if sequence is self._running and sequence.prefill:
            return sequence.prefill
        if self._running and not self.suspend(self._running):
            raise RequestError("busy", "another answer cannot be suspended; ask again later")
        self._running = sequence
        sequence.stopwatch.switch(sequence.phase)
        if (saved := self.suspended.take(sequence)) and sequence.prefill:
            self.context.load(saved)
            return sequence.prefill
        name = sequence.request.conversation
        prefill = self.context.begin(sequence.prompt, name, is_continued=bool(self.conversations.get(name).messages))
        if sequence.prefill is None:
            plan, moved = prefill.plan, prefill.moved_tokens
            sequence.drop_turns(len(sequence.prompt.turn_starts) - len(plan.prompt.turn_starts))
            sequence.usage = Usage(len(sequence.tokens), plan.cached + moved, 0, moved, plan.diverged_at, plan.miss)
        sequence.prefill = prefill
        return prefill

    def _roll(self, sequence: Sequence) -> None:
        """The oldest turns go first. When only the last is left, its question stays and the answer's start goes."""
        prompt, context = sequence.prompt, self.executor.cache.context
        keep, count = prompt.turn_starts[0], sequence.drop_turns(rolling.turns_to_roll(prompt, context, context))
        if not count:
            keep, count = len(prompt.tokens), rolling.freed_tokens(len(prompt.tokens), context)
            sequence.drop_tokens(keep, count)
        self.context.shift(keep, count)

    @contextmanager
    def _aborted_on_error(self, sequence: Sequence) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            if sequence is self._running and (not isinstance(error, RequestError) or error.code == "internal"):
                self.context.reset()  # a step may be half done
            self.abort(sequence)
            raise

    def _remember(self, name: str, sequence: Sequence, answer: Answer) -> None:
        """The history loses the turns that the context lost, so that the two go on matching."""
        conversation, first, kept = sequence.conversation, sequence.first_turn, sequence.prompt.turn_messages[0]
        reasoning = answer.reasoning if answer.tool_calls else None  # templates keep it only until the turn is over
        said = Message(role="assistant", content=answer.text, tool_calls=answer.tool_calls, reasoning=reasoning)
        messages = (*conversation.messages[:first], *conversation.messages[kept:], said)
        is_rolled = conversation.is_rolled or kept > first
        self.conversations.put(name, replace(conversation, messages=messages, is_rolled=is_rolled))
