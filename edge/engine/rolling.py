"""Decides what leaves a full context. llama.cpp calls rolling context shift. Pure functions."""

from bisect import bisect_left
from dataclasses import replace

from edge.api.errors import ContextExceeded
from edge.text.prompt import Prompt
from edge.vision.spans import without_tokens

FREED_SHARE = 0.25  # of the room behind the prefix, so that rolls are rare
CUT_SHARE = 0.5  # likewise, for a history that has to be prefilled again after each cut


def check_fits(prompt: Prompt, context: int, may_drop_turns: bool = True) -> None:
    length = len(prompt.tokens)
    pinned, last_turn = prompt.turn_starts[0], length - prompt.turn_starts[-1]
    if length >= context and not may_drop_turns:
        raise ContextExceeded(f"the prompt takes {length} tokens", length, context)
    if pinned + last_turn >= context:
        what = f"the system text and tools take {pinned} tokens and the last turn {last_turn}"
        raise ContextExceeded(what, length, context)


def turns_to_roll(prompt: Prompt, length: int, context: int) -> int:
    """How many of the oldest turns go, never the last, to bring `length` tokens well under the context."""
    return _turns_before(prompt, length - context + freed_tokens(prompt.turn_starts[0], context))


def turns_to_cut(prompt: Prompt, context: int) -> int:
    """The same for a client that sends its whole history each time.

    Cuts are made at fixed strides from the history's start, so one stays in place until the context is full again.
    """
    pinned, excess = prompt.turn_starts[0], len(prompt.tokens) - context + 1
    if excess <= 0:
        return 0
    stride = max(1, int((context - pinned) * CUT_SHARE))
    turns = _turns_before(prompt, (excess - 1) // stride * stride)
    if prompt.turn_starts[turns] - pinned >= excess:  # a cut goes to the next turn's start, which may be enough
        return turns
    return _turns_before(prompt, -(-excess // stride) * stride)


def freed_tokens(kept: int, context: int) -> int:
    return max(1, int((context - kept) * FREED_SHARE))


def without_turns(prompt: Prompt, turns: int) -> Prompt:
    pinned, stop = prompt.turn_starts[0], prompt.turn_starts[turns]
    return replace(
        prompt,
        tokens=prompt.tokens[:pinned] + prompt.tokens[stop:],
        turn_starts=[start - (stop - pinned) for start in prompt.turn_starts[turns:]],
        turn_messages=prompt.turn_messages[turns:],
        spans=without_tokens(prompt.spans, pinned, stop),
    )


def _turns_before(prompt: Prompt, tokens: int) -> int:
    """The fewest oldest turns that hold that many tokens, or all but the last."""
    starts = prompt.turn_starts
    return min(bisect_left(starts, starts[0] + tokens), len(starts) - 1)
