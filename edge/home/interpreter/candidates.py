"""The first half of a step: which target, and which verb. Each candidate is scored against all its rivals."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from edge.api.work import Working
from edge.home.house import Entity
from edge.home.intents import EVERYONE
from edge.home.interpreter.grammar import CHAT, END, LEAVE, SPELLINGS, UNDO, UNKNOWN, NamedTarget, targets_of, verbs_of
from edge.home.interpreter.hints import Hints
from edge.home.interpreter.line import Line
from edge.home.language import fold
from edge.home.situation import Situation
from edge.home.steps import CHECK, Step, meant_among

MAX_TARGETS, MAX_EXCEPTIONS = 4, 12
OUTSIDE = 0.02  # the share of the probability outside the grammar that counts as a device that the house lacks

Entities = tuple[Entity, ...]


class Candidate(NamedTuple):
    text: str  # as the model writes it
    verb: str
    logprob: float
    bonus: float
    entities: Entities = ()
    more: tuple[tuple[str, str], ...] = ()
    is_ambiguous: bool = False  # it means one of its entities
    target_logprob: float = 0
    share: float = 0  # of the likelihood, with all the candidates that have its effect

    @property
    def is_act(self) -> bool:
        return self.verb not in (CHAT, UNKNOWN, LEAVE, CHECK)

    @property
    def of_target(self) -> float:
        """The model's probability."""
        return math.exp(self.target_logprob)

    @property
    def of_verb(self) -> float:
        """Given the target."""
        return math.exp(self.logprob - self.target_logprob)


class CandidateFinder:
    def __init__(self, situation: Situation, hints: Hints, line: Line) -> None:
        self._situation, self._table, self._hints, self._line = situation, situation.table, hints, line

    def candidates(self, done: Sequence[Step]) -> Working[list[Candidate]]:
        """One for each effect, the largest share first."""
        hints = self._hints
        targets = {_continuation(each): each for each in targets_of(self._table).values()}
        quiet = {f" {word}{END}": word for word in (CHAT, UNDO) if not done and hints.quiet(word) > -math.inf}
        bonuses = {text: hints.devices.target(each, done) for text, each in targets.items()}
        bonuses |= {text: hints.quiet(word) for text, word in quiet.items()}
        scores = yield from self._line.score(bonuses)
        outside = math.log(OUTSIDE * max(1e-9, 1 - sum(map(math.exp, scores.values()))))
        candidates = [Candidate(text, quiet[text], scores[text], bonuses[text]) for text in scores if text in quiet]
        weight = self._line.hint_weight(max(scores.values(), default=0))
        likely = sorted(scores.keys() - quiet.keys(), key=lambda text: (-scores[text] - weight * bonuses[text], text))
        for text in likely[:MAX_TARGETS]:
            candidates += yield from self._with_verbs(targets[text], Candidate(text, "", scores[text], bonuses[text]))
        plain = {(step.verb, step.entities) for step in done if step.slot is None and not step.is_timed}
        # A small model repeats itself.
        candidates = [each for each in candidates if (each.verb, each.entities) not in plain]
        return self._pooled([*candidates, Candidate("", UNKNOWN, outside, hints.quiet(UNKNOWN))])

    def _with_verbs(self, target: NamedTarget, start: Candidate) -> Working[list[Candidate]]:
        start = yield from self._with_entities(target, start)
        if target.entities and not start.entities:
            return []
        here = self._meant(start.entities) if target.scope == "any" else start.entities
        verbs = self._verbs(target, start.entities, here or start.entities)
        bonuses = {text: self._hints.verb(*meant) for text, meant in verbs.items()}
        candidates = []
        for text, logprob in (yield from self._line.score(bonuses, start.text)).items():
            verb, entities = verbs[text]
            is_ambiguous = len(entities) > 1 and (not here or target.scope == "named")
            totals = start.logprob + logprob, start.bonus + bonuses[text]
            candidates.append(
                Candidate(start.text + text, verb, *totals, entities, start.more, is_ambiguous, start.logprob)
            )
        return candidates

    def _meant(self, entities: Entities) -> Entities:
        """By "the lights": those in an area that was named, or else the usual ones."""
        placed = tuple(each for each in entities if not self._hints.devices.areas.isdisjoint(each.areas))
        return (
            placed
            if placed and len(self._hints.devices.areas) == 1
            else tuple(meant_among(entities, self._situation.speaker))
        )

    def _with_entities(self, target: NamedTarget, start: Candidate) -> Working[Candidate]:
        """A garage's door is not among "the blinds". The list has no floors, so the user must have named one."""
        situation, entities = self._situation, target.entities
        if target.scope != "named":
            entities = tuple(e for e in entities if e.domain != "cover" or not situation.ways_in.includes(e))
        if target.scope == "all" and len(offered := self._hints.devices.offered(entities)) > 1:
            entities = tuple(offered)
        start = start._replace(entities=entities)
        if target.scope == "except":
            return (yield from self._without_exceptions(start))
        if target.scope == "floor":
            text, _ = yield from self._line.complete(":\n", start.text)
            entities = entities if fold(text) and fold(text) in fold(situation.said) else ()
            return start._replace(text=start.text + text, entities=entities, more=(("floor", text[:-1].strip()),))
        return start._replace(more=(("area", target.area),)) if target.area and EVERYONE in entities else start

    def _without_exceptions(self, start: Candidate) -> Working[Candidate]:
        for _ in range(MAX_EXCEPTIONS):
            labels = {f" {self._table.house.label(each)}": each for each in start.entities}
            further = self._hints.devices.further_exception(start.entities)
            bonuses = {
                label + end: self._hints.devices.bonus(entity) + further * (end == ",")
                for label, entity in labels.items()
                for end in ",:"
            }
            best, _ = yield from self._line.best(bonuses, start.text, start.logprob)
            if not best:
                break
            rest = tuple(each for each in start.entities if each != labels[best[:-1]])
            start = start._replace(text=start.text + best, entities=rest)
            if best.endswith(":"):
                return start
        return start._replace(entities=())

    def _verbs(self, target: NamedTarget, entities: Entities, meant: Entities) -> dict[str, tuple[str, Entities]]:
        """By what the model writes. Where entities share a name, the verb tells them apart."""
        verbs = {f" {CHECK}": (CHECK, entities)} if not entities else {}
        domains = dict.fromkeys(each.domain for each in entities)
        offered = [(domain, *pair) for domain in domains for pair in verbs_of(domain, self._table).items()]
        own_first = sorted(offered, key=lambda each: SPELLINGS.get(each[2], each[2]) != each[1])
        for domain, text, verb in own_first:
            if verb in (CHECK, LEAVE):
                verbs.setdefault(f" {text}", (verb, entities if verb == CHECK else meant))
            elif target.scope == "named" or len(domains) == 1:
                verbs.setdefault(f" {text}", (verb, tuple(each for each in meant if each.domain == domain)))
            elif verb in ("turn on", "turn off"):
                verbs.setdefault(f" {text}", (verb, meant))
        return verbs

    def _pooled(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        weight = self._line.hint_weight(max(each.logprob for each in candidates))
        peak = max(each.logprob + weight * each.bonus for each in candidates)
        alike: dict[object, dict[Candidate, float]] = defaultdict(dict)
        for each in candidates:
            alike[each.verb, each.entities, each.more][each] = math.exp(each.logprob + weight * each.bonus - peak)
        whole = sum(sum(group.values()) for group in alike.values())
        pooled = (
            max(group, key=group.__getitem__)._replace(share=sum(group.values()) / whole) for group in alike.values()
        )
        return sorted(pooled, key=lambda each: -each.share)


def _continuation(target: NamedTarget) -> str:
    return f" {target.label}" + ":" * (target.scope not in ("except", "floor"))
