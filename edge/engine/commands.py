"""Steps the weighing of a house's command, which comes between a sequence's prefill and its answer."""

from edge.engine.live_context import LiveContext
from edge.engine.preparation import Preparer
from edge.engine.sequence import Sequence
from edge.text.tokenizer import Tokenizer
from npu.arrays import Floats


class CommandWeigher:
    def __init__(self, context: LiveContext, tokenizer: Tokenizer, preparer: Preparer) -> None:
        self._context = context
        self._tokenizer = tokenizer
        self._preparer = preparer

    def begin(self, sequence: Sequence, prompt_logits: Floats) -> None:
        assert sequence.weighing
        sequence.weighing.begin(self._context, prompt_logits)
        sequence.stopwatch.switch("decode")
        self._follow_decision(sequence)

    def step(self, sequence: Sequence, max_chunk: int) -> int:
        """Returns how many tokens it evaluated."""
        assert sequence.weighing
        evaluated = sequence.weighing.step(self._context, sequence.tokens, max_chunk)
        self._follow_decision(sequence)
        return evaluated

    def _follow_decision(self, sequence: Sequence) -> None:
        """Gives the answer that was decided on, or lets the model begin its own with the tools that are left."""
        assert sequence.weighing and sequence.hold and sequence.weighing.prompt_logits is not None
        decision = sequence.weighing.decision
        request, tokenizer, dialect = sequence.request, self._tokenizer, self._preparer.dialect
        if decision is None:
            return
        if decision.calls:
            calls = decision.calls if request.parallel_tool_calls else decision.calls[:1]
            sequence.call(calls, len(tokenizer.encode(dialect.write_call(*calls))))
        elif decision.reply:
            sequence.constraint, sequence.parser = self._preparer.constrain(request, (), in_reasoning=False)
            sequence.say(tokenizer.encode_plain(decision.reply))
        else:
            tools = sequence.hold.narrowed(decision.functions, may_open=False)
            if decision.must_call and tools:
                request = request.model_copy(update={"tool_choice": "required"})
            elif not tools:  # words only; the reading tools are there to catch a call that is written as text
                sequence.sampler.suppress(tokenizer.encode(dialect.call.opening)[:1])
            in_reasoning = sequence.prompt.in_reasoning
            sequence.constraint, sequence.parser = self._preparer.constrain(
                request, tools or sequence.hold.harmless, in_reasoning
            )
            sequence.advance(sequence.weighing.prompt_logits, [])
