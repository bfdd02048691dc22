"""Plans a prefill: what to keep or restore, what to drop, and where to checkpoint. It needs no model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple

from edge.engine.rolling import turns_to_roll, without_turns
from edge.text.prompt import Prompt

# The live memory as it stands, at its last prompt's end or at its pinned prefix; the prefix cache; or a cold start.
Source = Literal["live", "checkpoint", "pinned", "cache", "cold"]
TURN_SPACING, MOST_TURNS = 256, 8  # of the checkpoints at a prompt's older turns
SHORT_TURN = 48  # it gets no checkpoint at its start
MOVE_STRIDE = 256  # a moved run can only end at a checkpoint, so there are more of them


@dataclass(frozen=True)
class LiveMatch:
    """What the executor's memory offers a prompt."""

    common: int  # tokens that agree with the prompt's
    length: int
    pinned: int | None
    restorable: Mapping[Source, range]  # the lengths from which a prefill can go on
    is_rolled: bool = False


@dataclass(frozen=True)
class CacheMatch:
    """What the prefix cache offers it."""

    common: int
    restorable: Sequence[range]
    goes_on: bool = False  # a cached prompt is longer than what they have in common


@dataclass(frozen=True)
class PrefillLimits:
    context: int
    slack: int  # how much earlier than its position a checkpoint can be restored
    moves_runs: bool = False
    cache_note: str = ""  # why the prefix cache cannot help


class Resume(NamedTuple):
    source: Source
    length: int


@dataclass(frozen=True)
class PrefillPlan:
    prompt: Prompt  # without the dropped turns
    resume: Resume
    shift: int  # tokens to drop from the memory after that, behind the pinned prefix
    checkpoints: list[int]
    prompt_checkpoint: int  # the one of them that serves the conversation's next prompt
    diverged_at: int | None
    miss: str | None

    @property
    def cached(self) -> int:
        return self.resume.length - self.shift


def plan_prefill(prompt: Prompt, live: LiveMatch, match: CacheMatch, limits: PrefillLimits) -> PrefillPlan:
    pinned, length = prompt.turn_starts[0], len(prompt.tokens)
    resume = _best_resume(live, match, pinned, most=min(length - 1, limits.context))  # the last token gives the logits
    known, shift = min(max(live.common, match.common), length - 1), 0
    has_diverged = known < length - 1 and (
        live.common == known < live.length or (match.common == known and match.goes_on)
    )
    branch_points = (
        [match.common] if match.common and not any(match.common in each for each in match.restorable) else []
    )
    if length >= limits.context:
        prompt = without_turns(prompt, turns_to_roll(prompt, length, limits.context))
        shift, branch_points = length - len(prompt.tokens), []
        if resume.length > pinned + shift:
            known -= shift
        else:
            resume, shift, known = _best_resume(live, match, pinned, most=pinned), 0, min(known, pinned)
    cached = resume.length - shift
    last, others = _last_checkpoints(prompt, cached, limits.slack)
    checkpoints = sorted(
        stop for stop in {*_likely_branch_points(prompt, limits), *branch_points, *others, last} if stop >= cached
    )
    if cached == len(prompt.tokens) - 1:
        return PrefillPlan(prompt, resume, shift, checkpoints, last, None, None)
    miss = _explain_miss(prompt, known, cached, has_diverged) + (limits.cache_note and f"; {limits.cache_note}")
    return PrefillPlan(prompt, resume, shift, checkpoints, last, known if has_diverged else None, miss)


def _best_resume(live: LiveMatch, match: CacheMatch, pinned: int, most: int) -> Resume:
    """The longest, and of those the cheapest. A source can pass the prefix's end only if it can be pinned there."""
    offers = [Resume("cold", 0)]
    for source, lengths in live.restorable.items():
        if live.is_rolled and source != "pinned":  # of use only behind the same prefix
            lengths = range(max(lengths.start, pinned + 1), lengths.stop) if live.pinned == pinned else range(0)
        offers.append(
            Resume(source, _longest(lengths, min(most, live.common, most if live.pinned == pinned else pinned)))
        )
    can_pin = any(pinned in lengths for lengths in match.restorable)
    offers += (Resume("cache", _longest(each, most if can_pin else min(most, pinned))) for each in match.restorable)
    return max(offers, key=lambda offer: offer.length)


def _longest(lengths: range, most: int) -> int:
    length = min(lengths.stop - 1, most)
    return length if length in lengths else 0


def _last_checkpoints(prompt: Prompt, cached: int, slack: int) -> tuple[int, set[int]]:
    """The prompt's own checkpoint, and any other that is needed where the next turn's prompt will part from it."""
    length = len(prompt.tokens)
    parting = min(prompt.stable_length, length - 1)  # a repeat evaluates its last token again
    if slack:
        return length, {parting} if length - parting > slack else set()
    return parting if parting >= cached else length - 1, set()


def _likely_branch_points(prompt: Prompt, limits: PrefillLimits) -> set[int]:
    starts, length = prompt.turn_starts, len(prompt.tokens)
    spaced = [start for before, start in pairwise(starts) if start // TURN_SPACING > before // TURN_SPACING]
    stops = {prompt.shared_length, starts[0], *spaced[-MOST_TURNS:]}
    stops.update(span.stop for span in prompt.spans[-1:])  # for another question about the same pictures
    if length - starts[-1] > SHORT_TURN:
        stops.add(starts[-1])
    return stops | set(range(0, length, MOVE_STRIDE) if limits.moves_runs else ())


def _explain_miss(prompt: Prompt, known: int, cached: int, has_diverged: bool) -> str:
    """`known` tokens of the prompt have been seen before. It names positions, never text, since it is logged."""
    if has_diverged:
        turn = sum(start <= known for start in prompt.turn_starts)
        place = f"in turn {turn}" if turn else "in the system text or tools"
        cause = f"the prompt differs from all that is cached at token {known}, {place}"
    else:
        cause = f"all after token {known} is new" if known else "nothing is cached"
    return f"{cause}; the last checkpoint before that is at token {cached}" if cached < known else cause
