"""Starts sequences and steps them. It holds what outlives a request, and runs one sequence at a time."""

import functools
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import NamedTuple

from edge.api.answer import Answer, Piece, Usage
from edge.api.errors import ContextExceeded, RequestError, UnfinishedCall
from edge.api.work import Generate, Preamble
from edge.engine import rolling, scoring
from edge.engine.generation import Generation
from edge.engine.live_context import LiveContext, Prefill
from edge.engine.options import EngineOptions
from edge.engine.sampler import Sampler
from edge.engine.scoring import Scorer
from edge.engine.sequence import Owner, Sequence
from edge.engine.speculation.speculator import Speculator
from edge.engine.suspension import Suspended
from edge.text.answer import AnswerParser
from edge.text.calls.withheld import withheld_tools
from edge.text.grammar.compiler import GrammarCompiler
from edge.text.grammar.constraint import Constraint
from edge.text.grammar.healing import Healing
from edge.text.history import with_instruction
from edge.text.prompt import Prompt, PromptBuilder
from edge.text.schemas.descriptions import described
from edge.text.tokenizer import Tokenizer
from edge.vision.sight import Sight
from npu.bundle.watch import BundleWatch
from npu.executor import MAX_CHUNK, Executor

CACHED_CONTINUATIONS = 16_384  # strategies offer the same ones again and again


class StepOutput(NamedTuple):
    pieces: list[Piece]  # of the answer, to stream
    evaluated: int = 0  # tokens
    is_replay: bool = False  # it only made up for a suspension without a copy


class Engine:
    def __init__(
        self,
        executor: Executor,
        tokenizer: Tokenizer,
        template: str,
        options: EngineOptions,
        watch: BundleWatch | None = None,
        clock: Callable[[], float] = time.perf_counter,
        sight: Sight | None = None,
    ) -> None:
        self.executor = executor
        self.tokenizer = tokenizer
        self.sight = sight  # None for a model that reads only text
        self.live = LiveContext(executor, options.prefix_cache_bytes, options.least_shifted, watch, sight)
        self.watch = watch
        self.suspended = Suspended(options.suspended_bytes)
        self.generated = 0  # tokens, counted as they come
        self.finished = 0  # sequences
        self.prompts = PromptBuilder(tokenizer, template, options.volatile_lines, sight)
        self.grammars = GrammarCompiler(tokenizer, self.prompts.dialect)
        self.options = options
        self._path = functools.lru_cache(CACHED_CONTINUATIONS)(functools.partial(scoring.path_of, tokenizer))
        self.speculator = Speculator(executor, self.live, options, watch, clock)
        self._running: Sequence | None = None  # the one whose tokens the executor holds

    def use_threads(self, count: int) -> int:
        """Lets the others rest, if it can, and returns how many will work."""
        if self.sight:
            self.sight.encoder.use_threads(count)
        return self.executor.use_threads(count)

    def render(self, work: Generate) -> Prompt:
        request, conversation = work.request, work.conversation
        if request.raw:
            return self.prompts.build_raw(request.prompt or "")
        build = self.prompts.build_rolled if conversation.is_rolled else self.prompts.build
        tools = () if request.tool_choice == "none" else conversation.tools
        messages = conversation.messages if request.answer_start is None else conversation.messages[:-1]
        if request.answer_start and request.is_free:
            return self.prompts.with_answer_start(build(messages, tools), request.answer_start)
        instruction = described(request.output_schema) if request.output_schema and not request.forces_call else ""
        return build(with_instruction(messages, instruction), tools, request.think and request.is_free)

    def start_generation(self, work: Generate, owner: Owner) -> Generation:
        """Renders, tokenises and compiles grammars. It leaves the executor alone, and raises RequestError."""
        recommended = self.options.sampling.model_dump(exclude_none=True, exclude=work.request.model_fields_set)
        work = replace(work, request=work.request.model_copy(update=recommended))
        request, prompt, context = work.request, self.render(work), self.executor.memory.context
        rolling.check_fits(prompt, context, may_drop_turns=request.truncate and not request.raw)
        tools = work.conversation.tools if work.callable_tools is None else work.callable_tools
        tools, dialect = () if request.tool_choice == "none" else tools, self.prompts.dialect
        constraint = Constraint(request, tools, self.tokenizer, self.grammars)
        parser = AnswerParser(dialect, request.stop, bool(tools), prompt.in_reasoning, request.raw)
        max_tokens, healing = request.max_tokens or self.options.max_tokens, None
        if request.answer_start and request.is_free:
            parser.continue_from(request.answer_start)
            healing = Healing(self.tokenizer, request.answer_start, max_tokens)
            prompt = prompt.shortened(len(healing.owed))
        withheld = None if tools or request.raw or work.only_reasoning else withheld_tools(work.conversation)
        if withheld:
            parser.withhold(withheld)
        constraint.begin(parser, healing)
        vocabulary = self.tokenizer.vocabulary
        sampler = Sampler(request, vocabulary.suppressed_ids, len(vocabulary.tokens))
        opening = self.tokenizer.encode(dialect.call.opening)
        if work.avoids_calls or (withheld and len(opening) == 1):
            sampler.suppress(opening[:1])
        generation = Generation(
            work, prompt, owner, sampler, constraint, parser, self.speculator.drafter_for, max_tokens
        )
        if request.conversation is None and request.truncate:
            generation.drop_turns(rolling.turns_to_cut(prompt, context))
        return generation

    def start_scorer(self, preamble: Preamble, owner: Owner) -> Scorer:
        """Raises ContextExceeded if the prompt leaves too little room."""
        conversation, context = preamble.conversation, self.executor.memory.context
        prompt = self.prompts.build(conversation.messages, conversation.tools, examples=preamble.examples)
        prompt = prompt.continued(self.tokenizer.encode_plain(preamble.opening, is_continuation=True))
        if (needed := len(prompt.tokens) + scoring.ROOM) > context:
            raise ContextExceeded(f"the prompt for scoring takes {needed} tokens", needed, context)
        return Scorer(preamble, prompt, owner, self.tokenizer, context, self._path)

    def step(self, sequence: Sequence, max_chunk: int = MAX_CHUNK) -> StepOutput:
        """One prefill chunk, decode step, chunk of scoring or stage of the picture encoder.

        A suspended sequence is resumed first. A chunk and a decode step evaluate the tokens that the executor does not
        yet hold; a step that reaches the last samples.
        """
        live = self.live
        with self._aborted_on_error(sequence):
            prefill = self._make_running(sequence)
            if isinstance(sequence, Scorer) and len(live.tokens) >= len(sequence.tokens):
                return StepOutput([], sequence.step(live, max_chunk))
            if not live.room:
                self._roll(sequence)
            tokens, pieces = live.next_chunk(sequence.tokens, prefill, max_chunk), []
            if live.encode_step(len(tokens), sequence.encoding):
                return StepOutput([])
            is_replay = len(live.tokens) + len(tokens) <= sequence.evaluated
            if len(live.tokens) + len(tokens) < len(sequence.tokens):
                live.evaluate(tokens)
            elif isinstance(sequence, Generation):
                pieces = self._decode(sequence, tokens)
            elif isinstance(sequence, Scorer):
                sequence.begin(live, live.evaluate(tokens, logits=1)[0])
            live.follow(prefill)
            sequence.evaluated = max(sequence.evaluated, len(live.tokens))
            return StepOutput(pieces, len(tokens), is_replay)

    def suspend(self, sequence: Sequence) -> bool:
        """Frees the executor for another sequence. False if it has rolled, and the budget has no room for its copy."""
        if sequence is self._running:
            if isinstance(sequence, Scorer):
                sequence.roll_back(self.live)
            if not self.suspended.put(sequence, self.live):
                return False
            self._running = None
        sequence.owner.stopwatch.switch("suspended")
        return True

    def finish_generation(self, generation: Generation) -> Answer:
        """This cancels an unfinished one. Raises RequestError if the answer is of no use."""
        generation.drafter.finish()
        self._finish(generation)
        answer = generation.answer()
        if generation.finish_reason == "stop":
            generation.constraint.check_finished()
        if generation.finish_reason == "length" and generation.parser.section == "call":
            raise UnfinishedCall(answer)
        return answer

    def finish_scorer(self, scorer: Scorer) -> None:
        self._finish(scorer)
        scorer.owner.stopwatch.switch("prefill")

    def abort(self, sequence: Sequence) -> None:
        """Frees all that a sequence holds, with no answer."""
        self.suspended.take(sequence)
        sequence.encoding.stop()
        if sequence is self._running:
            self._running = None

    def forget(self, conversation: str, with_drafts: bool) -> None:
        """Forgets its cached tokens. None of its sequences may be under way."""
        self.live.forget(conversation)
        self.speculator.forget(conversation, with_drafts)
        if with_drafts and self.sight:
            self.sight.forget()

    def _finish(self, sequence: Sequence) -> None:
        if sequence is self._running:
            with self._aborted_on_error(sequence):
                if isinstance(sequence, Scorer):
                    sequence.roll_back(self.live)
                self.live.finish()
        self.abort(sequence)
        self.finished += 1

    def _decode(self, generation: Generation, tokens: list[int]) -> list[Piece]:
        live, generated, speculator = self.live, generation.generated, self.speculator
        draft = generation.draft(min(speculator.largest_step, live.memory.chunk, live.room), len(tokens))
        allowed = generation.constraint.allowed()  # of the first row; a draft's masks are not yet known
        top = generation.sampler.top_tokens(generation.tokens, draft) if allowed is None else None
        with speculator.timing(len(tokens) + len(draft)) if generated else nullcontext():
            logits = live.evaluate(tokens + draft, len(draft) + 1, len(draft), None if draft else allowed, top)
        live.reject(len(draft) - generation.advance(logits, draft, allowed, has_only_top=top is not None))
        self.generated += generation.generated - generated
        pieces = generation.parser.take_pieces()
        return [piece for piece in pieces if piece.channel == "reasoning" or not generation.work.only_reasoning]

    def _make_running(self, sequence: Sequence) -> Prefill:
        if sequence is self._running and sequence.prefill:
            return sequence.prefill
        if self._running and not self.suspend(self._running):
            raise RequestError("busy", "another answer cannot be suspended; ask again later")
        self._running, owner = sequence, sequence.owner
        owner.stopwatch.switch(sequence.phase)
        if (saved := self.suspended.take(sequence)) and sequence.prefill:
            self.live.load(saved)
            return sequence.prefill
        prefill = self.live.begin(sequence.prompt, owner.conversation, owner.is_continued)
        if sequence.prefill is None:
            plan, moved = prefill.plan, prefill.moved_tokens
            sequence.drop_turns(len(sequence.prompt.turn_starts) - len(plan.prompt.turn_starts))
            cached = plan.cached + moved
            sequence.first_prefill = Usage(len(sequence.tokens), cached, 0, moved, plan.diverged_at, plan.miss)
        sequence.prefill = prefill
        return prefill

    def _roll(self, sequence: Sequence) -> None:
        """The oldest turns go first. When only the last is left, its question stays and the answer's start goes."""
        prompt, context = sequence.prompt, self.executor.memory.context
        keep, count = prompt.turn_starts[0], sequence.drop_turns(rolling.turns_to_roll(prompt, context, context))
        if not count:
            keep, count = len(prompt.tokens), rolling.freed_tokens(len(prompt.tokens), context)
            sequence.drop_tokens(keep, count)
        self.live.shift(keep, count)

    @contextmanager
    def _aborted_on_error(self, sequence: Sequence) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            if sequence is self._running and (not isinstance(error, RequestError) or error.code == "internal"):
                self.live.reset()  # a step may be half done
                self.speculator.reset()
            self.abort(sequence)
            raise
