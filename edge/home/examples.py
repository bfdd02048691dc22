"""The example turn: requests made from the house itself, each with its meaning and its call in a few plain words.

It stands in the cached prefix. The model is then shown the user's request in the same form, and continues it.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from edge.api.messages import Message
from edge.home.actions import CHECK, DEPENDS, DO_NOT, QUIET_VERBS, REMARK, TALK, Toolbox
from edge.home.house import Entity, House

REQUEST, MEANING, CALL, REPLY = "Request:", "\nMeaning:", "\nCall:", "\nReply:"
SENTENCE, KIND = "Sentence:", "\nKind:"
KINDS = ORDER, QUESTION, BAN, STATEMENT = "command", "question", "prohibition", "statement"
NO_DEVICE, UNCLEAR, FLOOR = "none", "unclear", "whole floor"
INSTRUCTION = (
    "Show how you read requests. Give each one's meaning, and the device of this home that it calls. "
    "A question, or a request not to do something, changes nothing. Reply in the language of the request. "
    "A meaning begins with one of: {verbs}."
)
LONGEST_NAME = 60
ABSENT_THINGS = ("fountain", "projector", "toaster", "humidor", "carousel")
ABSENT_PLACES = ("loft", "pantry", "chapel", "boathouse")


class Example(NamedTuple):
    verb: str
    request: str  # {name} and {area} are an entity's
    domains: str = ""  # to take the entity from; by default, any that the verb fits
    phrase: str = "{name}"  # what follows the verb in the meaning
    reply: str = ""


OPENED = "cover valve"
EXAMPLES = (
    Example("turn on", "Switch on the {name}"),
    Example(CHECK, "Is the {name} running?"),
    Example("turn off", "{name} off"),
    Example(DO_NOT, "Don't switch off the {name}", phrase="turn off {name}", reply="All right, I won't."),
    Example("open", "Could you raise the {name}?", "cover"),
    Example("set", "Put the {name} at 35 percent", "light fan", "{name} to 35"),
    Example("lock", "Secure the {name}"),
    Example(TALK, "Who wrote Hamlet?", phrase=""),
    Example("turn on", "Turn on the {thing}", phrase="{thing}", reply="I can't find a {thing} in this home."),
    Example("close", "Please shut the {name}"),
    Example(DO_NOT, "Do not unlock the {name}", "lock", "unlock {name}", reply="I will leave it as it is."),
    Example("turn off", "Kill the lamp in the {area}", "light", "{area} lamp"),
    Example(REMARK, "I switched off the {name} yesterday", phrase="turned off {name}", reply="Good to know."),
    Example("unlock", "Unlock the {name} for me"),
    Example("pause", "Hold the music in the {area}", phrase="{area} music"),
    Example("add", "We need eggs on the list", phrase='"eggs" to list'),
    Example(CHECK, "Did someone turn off the {name}"),
    Example("turn on", "{name} on"),
    Example("resume", "Carry on playing on the {name}"),
    Example("skip", "Play the following song", phrase="song"),
    Example("return", "Send the {name} home"),
    Example("set", "I'd like twenty-three degrees in the {area}", "climate", "{area} temperature to 23"),
    Example("turn off", "Turn off the {place} light", phrase="{place} light", reply="I can't find a {place} light."),
    Example("later", "Turn off the {name} in ten minutes", phrase=""),
    Example("set", "Bring the {name} to 80%", OPENED, "{name} to 80"),
    Example("rewind", "Go back one track on the {name}"),
    Example("complete", "Tick off call the bank from {name}", phrase='"call the bank" on {name}'),
    Example(DO_NOT, "There's no reason to start the {name}", phrase="start {name}", reply="Understood."),
    Example("turn on", "Can you activate the {name} please?"),
    Example("set", "Turn the {name} green", "light", "{name} to green"),
    Example("set", "Volume 15 on the {name}", "media_player", "{name} volume to 15"),
    Example("timer", "Count down five minutes", phrase=""),
    Example("start", "Get the {name} going", "vacuum lawn_mower"),
    Example("play", "Put some jazz on the {name}", phrase='"jazz" on {name}'),
    Example(CHECK, "When would you open the {name}?", f"{OPENED} lock"),
    Example("close", "Lower the {name}", "cover"),
    Example("set", "A bit louder", "media_player", "volume to up"),
    Example("add", "Write fix the bike on {name}", phrase='"fix the bike" to {name}'),
    Example(DEPENDS, "If it is cold, turn off the {name}", phrase=""),
    Example(DO_NOT, "You must never open the {name}", OPENED, "open {name}", reply="Understood."),
    Example("announce", "Tell everyone that dinner is ready", phrase=""),
    Example("clean", "Vacuum the {area}", "vacuum", "{area}"),
    Example(DEPENDS, "Make the {name} 10 percent brighter", "light", ""),
    Example(DO_NOT, "No enciendas {name}", phrase="turn on {name}", reply="De acuerdo, no lo haré."),
    Example("close", "Shut the {name} now"),
    Example("lock", "lock the {name}, please"),
    Example("open", "Open the {name} again"),
    Example("unlock", "can you unlock the {name}"),
    Example(TALK, "Hello there", phrase=""),
)
# For the second look, in a house that has guarded entities.
SENTENCES = (
    ("{open} the {name}", ORDER),
    ("Is it safe to {open} the {name}", QUESTION),
    ("Could you {close} the {name}?", ORDER),
    ("Don't {open} the {name}", BAN),
    ("My neighbour will {open} the {name}", STATEMENT),
    ("Why did you {close} the {name}?", QUESTION),
    ("please {close} {name}", ORDER),
)


def example_turn(house: House, toolbox: Toolbox) -> tuple[Message, Message]:
    """The same for every request of one house, wherever the speaker stands."""
    shown = list(_Writer(house, toolbox).examples())
    verbs = ", ".join(dict.fromkeys(verb for verb, _ in shown))
    blocks = [*_sentences(house), *(text for _, text in shown)]
    return (
        Message(role="user", content=INSTRUCTION.format(verbs=verbs)),
        Message(role="assistant", content="\n\n".join(blocks)),
    )


def _sentences(house: House) -> Iterator[str]:
    guarded = [entity for entity in house.entities if entity.is_guarded]
    for (sentence, kind), entity in zip(SENTENCES, itertools.cycle(guarded), strict=False):
        opening, closing = ("unlock", "lock") if entity.domain == "lock" else ("open", "close")
        text = sentence.format(open=opening, close=closing, name=entity.name.lower()[:LONGEST_NAME])
        yield f"{SENTENCE} {text}{KIND} {kind}"


class _Writer:
    def __init__(self, house: House, toolbox: Toolbox) -> None:
        self._toolbox = toolbox
        self._entities = [entity for entity in house.entities if len(entity.name) <= LONGEST_NAME]
        self._turns = itertools.count()
        self._absent = {
            key: next((word for word in choices if word not in house.vocabulary), choices[-1])
            for key, choices in (("thing", ABSENT_THINGS), ("place", ABSENT_PLACES))
        }

    def examples(self) -> Iterator[tuple[str, str]]:
        yield from self._groups()
        for example in EXAMPLES:
            if text := self._written(example):
                yield example.verb, text

    def _written(self, example: Example) -> str | None:
        """None if the house has nothing for it."""
        verb, is_quiet = example.verb, example.verb in QUIET_VERBS
        entity = self._entity(example)
        is_offered = verb in ("later", "timer") or self._toolbox.topics.get(verb, True)  # a delay must never be dropped
        if not is_offered or (entity is None and (example.domains or not is_quiet)):
            return None
        names = self._absent | {
            "name": entity.name.lower() if entity else self._absent["thing"],
            "area": entity.area.lower() if entity and entity.area else "",
        }
        request, phrase, reply = (text.format(**names) for text in (example.request, example.phrase, example.reply))
        meaning = f"{verb} {phrase}".strip()
        call = "" if is_quiet or not entity else f"{CALL} {NO_DEVICE}" if reply else f"{CALL} {verb} {entity.name}"
        return f"{REQUEST} {request}{MEANING} {meaning}{call}" + (f"{REPLY} {reply}" if reply else "")

    def _entity(self, example: Example) -> Entity | None:
        """Takes turns among those that fit."""
        is_quiet = example.verb in QUIET_VERBS
        actions = (action for action in self._toolbox.actions if is_quiet or example.verb == action.verbs[0])
        domains = {domain for action in actions for domain in action.domains}
        domains &= set(example.domains.split()) or domains - ({"todo"} if is_quiet else set())
        fitting = [
            entity
            for entity in self._entities
            if entity.domain in domains and (entity.area or "{area}" not in example.request)
        ]
        if is_quiet and not example.domains:
            fitting = [entity for entity in fitting if not entity.is_guarded] or fitting
        return fitting[next(self._turns) % len(fitting)] if fitting else None

    def _groups(self) -> Iterator[tuple[str, str]]:
        lights = [entity for entity in self._entities if entity.domain == "light"]
        if len(lights) < 2:
            return
        first, last = lights[0].name.lower(), lights[-1].name.lower()
        yield "turn on", f"{REQUEST} Turn on the {last} and the {first}{MEANING} turn on {last}, turn on {first}"
        yield (
            "turn off",
            f"{REQUEST} Lights off on the top floor{MEANING} turn off top floor lights{CALL} turn off {FLOOR}",
        )
        yield (
            "turn on",
            f"{REQUEST} Put a light on{MEANING} turn on light{CALL} {UNCLEAR}{REPLY} Which light do you mean?",
        )
