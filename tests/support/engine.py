"""An engine whose every step is checked."""

import itertools
from dataclasses import replace

import numpy as np

from converters.reading.model_file import open_model_file
from converters.vocabulary import read_vocabulary
from edge.api.request import Request
from edge.engine.engine import Engine
from edge.engine.options import EngineOptions
from edge.runner.runner import Runner
from edge.text.tokenizer import Tokenizer
from edge.text.volatile import HOME_ASSISTANT_LINES
from tests.support.models import CHATML, END
from tests.support.reference import Reference, mean_kl
from tests.support.text import spelt

SYSTEM = "you run a house and keep its secrets"  # longer than the windows
# Like Gemma's and Qwen's templates, it does not repeat an answer as the model wrote it.
REWRITING = CHATML.replace("assistant\n{% endif %}", "assistant\n<think></think>{% endif %}")
TOOLS = [{"function": {"name": "lamp"}}]
TOLERANCE = {"f32": 1e-7, "f16": 5e-3}  # for every single row


class Watched:
    """Passes calls to a real executor. Checks its logits against the reference, or replaces them by a script.

    The reference follows rolls by the rule. Anything else that the cache claims to hold, it computes cold.
    """

    def __init__(self, executor, reference, tolerance):
        self.spec, self.memory, self.open_draft_model = executor.spec, executor.memory, executor.open_draft_model
        self.least_batch, self.drafter = executor.least_batch, executor.drafter
        self.evaluated, self.steps, self.rolls, self.script = 0, 0, 0, None
        self.held_tokens = None  # the engine's account of the cache
        self._executor, self._reference, self._tolerance = executor, reference, tolerance
        self._known, self._is_rolled, self._saved = [], False, {}
        self._no_states, self._states_at = dict(reference.states), {}  # recurrent state, by position
        self._follow("shift", self._before_roll)
        self._follow("save", after=lambda state: self._saved.update({id(state): self._copy_reference()}))
        self._follow("load", lambda state: self._restore_reference(*self._saved[id(state)]))

    def run(self, batch):
        tokens, wanted = batch.tokens, batch.wanted
        self._catch_up()
        certain, expected = max(1, len(tokens) - batch.tentative), []
        for start, stop in itertools.pairwise([0, *range(certain, len(tokens) + 1)]):  # it may be cut back to any stop
            expected.append(self._reference.run(tokens[start:stop]))
            self._states_at[self.memory.end + stop] = dict(self._reference.states)
        expected = np.concatenate(expected)[list(wanted)]
        self._known += tokens
        logits = self._executor.run(replace(batch, allowed=None, top=None))
        self.evaluated += len(tokens)
        self.steps += 1
        if self._tolerance:
            assert all(mean_kl(a, b) < self._tolerance for a, b in zip(expected, logits, strict=True))
        if wanted and self.script:
            logits[-1, next(self.script)] = 1e9
        return logits

    def clock(self):
        """As if each further token cost a third of a step, so that drafting does the same on every run."""
        return (2 * self.steps + self.evaluated) / 3

    def _catch_up(self):
        held = self.held_tokens()
        assert len(held) == self.memory.length
        if self.memory.start:
            assert self._known[: len(held)] == held
            kept = len(held)
            self._reference.states = dict(self._no_states and self._states_at[self.memory.end])
        else:
            pairs = zip(self._known, held, strict=False)
            kept = 0 if self._is_rolled else len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))
            if self._no_states and (self._is_rolled or kept < len(self._known)):
                kept, self._reference.states = 0, dict(self._no_states)
            self._is_rolled = False
        self._reference.delete(kept)
        if kept < len(held):
            self._reference.run(held[kept:])
        self._known = list(held)
        self._states_at[self.memory.end] = dict(self._reference.states)

    def _before_roll(self, count, keep, checkpoint, rope_lag):
        self._catch_up()
        self._reference.delete(keep, keep + count)
        del self._known[keep : keep + count]
        self._is_rolled, self.rolls = True, self.rolls + 1

    def _copy_reference(self):
        self._catch_up()
        return dict(self._reference.cache), list(self._known), dict(self._states_at)

    def _restore_reference(self, cache, known, states_at):
        self._states_at = dict(states_at)
        self._reference.cache, self._known, self._is_rolled = dict(cache), list(known), True

    def _follow(self, name, before=lambda *arguments: None, after=lambda result: None):
        method = getattr(self.memory, name)

        def followed(*arguments):
            before(*arguments)
            after(result := method(*arguments))
            return result

        setattr(self.memory, name, followed)


def watched_runner(path, real, template, script, tolerance, home=None, **options):
    vocabulary = read_vocabulary(open_model_file(path).metadata)
    tokenizer = Tokenizer(vocabulary.model_copy(update={"suppressed_ids": ()}) if script else vocabulary)
    executor = Watched(real, Reference(path), tolerance)
    executor.script = script and itertools.chain(tokenizer.encode(script), itertools.repeat(END))
    defaults = {
        "prefix_cache_bytes": 10**8,
        "suspended_bytes": 10**8,
        "volatile_lines": HOME_ASSISTANT_LINES,
        "drafts": False,
    }
    engine = Engine(executor, tokenizer, template, EngineOptions(**defaults | options), clock=executor.clock)
    executor.held_tokens = lambda: engine.live.tokens
    runner = Runner(engine, home)
    runner.held_text = lambda: spelt(tokenizer, engine.live.tokens)
    return runner


def plain_runner(path, executor, template=CHATML, **options):
    """Unchecked, and so quick."""
    tokenizer = Tokenizer(read_vocabulary(open_model_file(path).metadata))
    return Runner(Engine(executor, tokenizer, template, EngineOptions(**options)))


def request_for(prompt, **fields):
    return Request(**{"prompt": prompt, "system": SYSTEM, "max_tokens": 20, "seed": 1} | fields)


def ask(runner, prompt, cancel_after=None, **fields):
    """`cancel_after` counts steps."""
    run, steps = runner.start(request_for(prompt, **fields)), 0
    while not run.is_finished and steps != cancel_after:
        runner.step(run)
        steps += 1
    return runner.finish(run)


def words(count, seed=0):
    rng = np.random.default_rng(seed)
    return " ".join("".join(rng.choice(list("abcdefgijklmnopqrs"), 4)) for _ in range(count))
