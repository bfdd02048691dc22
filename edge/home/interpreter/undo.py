"""The steps that take back the last ones."""

from dataclasses import replace

from edge.home.interpreter.prompt import steps_in
from edge.home.situation import Situation
from edge.home.steps import CHECK, Step

PAIRS = (
    ("turn on", "turn off"), ("open", "close"), ("lock", "unlock"), ("increase", "decrease"), ("pause", "resume"),
    ("next", "previous"), ("mute", "unmute"), ("start", "dock"), ("add", "remove"),
)  # fmt: skip
OPPOSITES = dict(PAIRS) | {second: first for first, second in PAIRS}


def undone(situation: Situation) -> list[Step] | str:
    """Or what to say, if that cannot be done. A value goes back to the one that was set before it."""
    turns = (
        steps_in([each for each in turn.outcomes if not each.is_error], situation) for turn in situation.turns[:-1]
    )
    *earlier, last = [steps for steps in turns if steps and steps[0].verb != CHECK] or [[]]
    phrases, steps = situation.language.phrases, []
    for step in last:
        same = (each for turn in reversed(earlier) for each in turn if replace(each, value=step.value) == step)
        if step.delay:
            return phrases.cannot
        if step.verb in OPPOSITES:
            steps.append(replace(step, verb=OPPOSITES[step.verb]))
        elif step.verb == "play":
            steps.append(Step("pause", step.entities))
        elif step.slot == "duration":
            steps.append(Step("stop", step.entities, more=step.more))
        elif step.verb == "set" and (before := next(same, None)):
            steps.append(before)
        else:
            name = situation.wording.name(step.entities)
            return phrases.which_value.format(name=name) if step.verb == "set" else phrases.cannot
    return steps or phrases.unchanged
