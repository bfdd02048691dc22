"""Chooses a request's strategy, and has the engine do the work that it yields."""

from dataclasses import replace

from edge.api.answer import Answer
from edge.api.conversation import Conversation
from edge.api.errors import ContextExceeded, RequestError, UnfinishedCall
from edge.api.messages import Message
from edge.api.pictures import CANNOT_SEE, UNREADABLE
from edge.api.request import Request
from edge.api.work import Generate, Logprobs, Reply, Strategy, Work
from edge.engine.engine import Engine, StepOutput
from edge.engine.generation import Generation
from edge.engine.scoring import Scorer
from edge.engine.sequence import Owner, Stopwatch
from edge.home.strategy import HomeStrategy
from edge.runner.conversations import Conversations
from edge.runner.run import Run
from edge.text.answer import AnswerParser
from npu.executor import MAX_CHUNK


def plain(request: Request, conversation: Conversation) -> Strategy:
    answer: Answer = yield Generate(request, conversation, is_unchecked=True)
    return Reply(calls=tuple(call.function for call in answer.tool_calls))


class Runner:
    def __init__(self, engine: Engine, home: HomeStrategy | None = None, system: str = "") -> None:
        """`system` is for a request that brings none."""
        self.engine = engine
        self.conversations = Conversations()
        self.last_house: Conversation | None = None  # the system text and tools of the last request with a house
        self._home = home
        self._system = system

    def start(self, request: Request) -> Run:
        """Takes the strategy to its first work. It leaves the executor alone, and raises RequestError."""
        stopwatch, conversation = Stopwatch(), self._conversation_of(request)
        strategy = self._home.answer(request, conversation) if self._home else None
        if strategy:
            self.last_house = conversation.without_turns()
        return self.start_strategy(strategy or plain(request, conversation), request, conversation, stopwatch)

    def start_strategy(
        self, strategy: Strategy, request: Request, conversation: Conversation, stopwatch: Stopwatch | None = None
    ) -> Run:
        is_continued = bool(self.conversations.get(request.conversation).messages)
        run = Run(request, conversation, strategy, Owner(stopwatch or Stopwatch(), request.conversation, is_continued))
        self._advance(run, None)
        return run

    def step(self, run: Run, max_chunk: int = MAX_CHUNK) -> StepOutput:
        """At most one step of the engine's."""
        output, sequence = StepOutput([]), run.sequence
        if sequence:
            output = self.engine.step(sequence, max_chunk)
            run.pieces += output.pieces
            try:
                if isinstance(sequence, Scorer) and sequence.is_finished:
                    self._advance(run, sequence.result)
                elif isinstance(sequence, Generation) and sequence.is_finished:
                    self._advance(run, self._finish_generation(run, sequence))
            except RequestError as error:
                self.abort(run)
                run.error = error
        pieces, run.pieces = run.pieces, []
        return output._replace(pieces=pieces)

    def suspend(self, run: Run) -> bool:
        """Frees the executor for another run. False if that cannot be done now."""
        return not run.sequence or self.engine.suspend(run.sequence)

    def finish(self, run: Run) -> Answer:
        """Ends a run, which cancels an unfinished one. Raises RequestError if the answer is of no use."""
        if run.error:
            raise run.error
        if isinstance(sequence := run.sequence, Generation):
            run.add_generated(self.engine.finish_generation(sequence), with_calls=sequence.work.is_unchecked)
        elif sequence:
            self._finish_scorer(run)
            run.finish_reason = "cancelled"
        answer = run.answer()
        if name := run.request.conversation:
            reasoning = answer.reasoning if answer.tool_calls else None  # templates keep it only until the turn is over
            said = Message(role="assistant", content=answer.text, tool_calls=answer.tool_calls, reasoning=reasoning)
            history = run.kept_history()
            self.conversations.put(name, replace(history, messages=(*history.messages, said)))
        return answer

    def abort(self, run: Run) -> None:
        """Frees all that a run holds, with no answer."""
        if run.sequence:
            self.engine.abort(run.sequence)
        run.sequence = None

    def answer(self, request: Request) -> Answer:
        """From start to finish, for a caller that does nothing in between."""
        return self.run_to_end(self.start(request))

    def warm(self, request: Request) -> Answer:
        """Prefills every prompt that a request with this system text and these tools may need."""
        conversation = self._conversation_of(request)
        strategy = self._home.warm(request, conversation) if self._home else None
        return self.run_to_end(self.start_strategy(strategy or plain(request, conversation), request, conversation))

    def run_to_end(self, run: Run) -> Answer:
        while not run.is_finished:
            self.step(run)
        return self.finish(run)

    def count_tokens(self, request: Request) -> int:
        """Of its whole prompt, even one that does not fit."""
        return len(self.engine.render(Generate(request, self._conversation_of(request))).tokens)

    def end_conversation(self, name: str) -> bool:
        """Forgets its history and its cached tokens. None of its runs may be under way. False if it is unknown."""
        was_known = self.conversations.forget(name)
        self.engine.forget(name, with_drafts=was_known)
        return was_known

    def _conversation_of(self, request: Request) -> Conversation:
        if request.raw:
            return Conversation()
        conversation = self.conversations.get(request.conversation).continued(request, self._system)
        if self.engine.sight or not conversation.picture_bytes:
            return conversation
        if request.images or any(each.images and each.role == "user" for each in request.messages):
            raise RequestError("unsupported", CANNOT_SEE)
        return replace(
            conversation, messages=tuple(each.with_notes_for_pictures(UNREADABLE) for each in conversation.messages)
        )

    def _advance(self, run: Run, result: Answer | Logprobs | None) -> None:
        """Until the strategy needs a step of the engine's, or has its reply. It hears of a prompt that is too long."""
        try:
            work = run.strategy.send(result)
            while True:
                try:
                    self._begin(run, work)
                except ContextExceeded as error:
                    work = run.strategy.throw(error)
                    continue
                if not (isinstance(run.sequence, Scorer) and run.sequence.is_finished):
                    return
                work = run.strategy.send(run.sequence.result)
        except StopIteration as end:
            self._finish_scorer(run)
            self._add_reply(run, end.value)

    def _begin(self, run: Run, work: Work) -> None:
        if isinstance(work, Generate):
            self._finish_scorer(run)
            run.sequence = self.engine.start_generation(work, run.owner)
        else:
            if not (isinstance(run.sequence, Scorer) and run.sequence.preamble is work.preamble):
                self._finish_scorer(run)
                run.sequence = self.engine.start_scorer(work.preamble, run.owner)
            run.sequence.ask(work)
        if run.sequence not in run.sequences:
            run.sequences.append(run.sequence)

    def _finish_scorer(self, run: Run) -> None:
        if isinstance(run.sequence, Scorer):
            self.engine.finish_scorer(run.sequence)
        run.sequence = None

    def _finish_generation(self, run: Run, generation: Generation) -> Answer:
        run.sequence = None
        try:
            answer = self.engine.finish_generation(generation)
        except UnfinishedCall as error:
            run.add_generated(error.answer, with_calls=generation.work.is_unchecked)
            raise UnfinishedCall(run.answer()) from None
        run.add_generated(answer)
        return answer

    def _add_reply(self, run: Run, reply: Reply) -> None:
        """A strategy's own words obey the request's limit and its stop strings too."""
        engine, request = self.engine, run.request
        tokens = engine.tokenizer.encode_plain(reply.text, is_continuation=True)
        limit = request.max_tokens or engine.options.max_tokens
        parser = AnswerParser(engine.prompts.dialect, request.stop, has_tools=False, in_reasoning=False, is_raw=True)
        run.add_reply(reply, parser, [*map(engine.tokenizer.piece, tokens[:limit])], is_cut=len(tokens) > limit)
