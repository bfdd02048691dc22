"""Has the model read the last turn, with as much of the history as the context holds."""

import hashlib
import logging

from edge.api.errors import ContextExceeded
from edge.api.work import Score, Working
from edge.home import writing
from edge.home.interpreter.prompt import preamble
from edge.home.interpreter.search import Proposal, Search
from edge.home.situation import MAX_SAID, Situation

log = logging.getLogger(__name__)
MOST_TURNS = 32
REMEMBERED = 8


class Interpreter:
    def __init__(self, is_required: bool) -> None:
        """Unless it is required, it gives way where the context is too small for the examples."""
        self._is_required = is_required
        self._proposals: dict[bytes, Proposal] = {}  # only spares reading a sentence again after a call's result

    def interpret(self, situation: Situation) -> Working[Proposal | None]:
        """None if it gives way."""
        if not 0 < len(situation.said.strip()) <= MAX_SAID:
            return Proposal()
        whole = preamble(situation, situation.turns[-MOST_TURNS:])
        key = hashlib.sha256(repr((whole.conversation, whole.opening)).encode()).digest()
        if situation.turn.rounds and key in self._proposals:
            return self._proposals[key]
        if proposal := (yield from self._read(situation)):
            self._proposals = dict([*self._proposals.items(), (key, proposal)][-REMEMBERED:])
        return proposal

    def prefill(self, situation: Situation) -> Working[bool]:
        """Returns whether the context holds the examples."""
        try:
            yield Score(preamble(situation, situation.turns[-1:]), "", {})
        except ContextExceeded:
            return False
        return True

    def _read(self, situation: Situation) -> Working[Proposal | None]:
        turns = situation.turns[-MOST_TURNS:]
        thought = (yield from writing.think(situation)) if situation.request.think else ""
        while True:
            try:
                return (yield from Search(situation, preamble(situation, turns, thought)).run())
            except ContextExceeded as error:
                if len(turns) > 1:
                    turns = turns[len(turns) // 2 :]
                elif thought:
                    thought = ""
                elif self._is_required:
                    raise
                else:
                    log.warning("the model writes its own calls, since the examples need a context of %d", error.tokens)
                    return None
