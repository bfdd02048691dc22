"""Token healing: the model writes the last word of a given start again, since the start may end within a token."""

import numpy as np

from edge.text.tokenizer import Tokenizer
from npu.arrays import Flags

MOST_HEALED = 4  # tokens
HEALED_SHARE = 0.25  # of the answer's limit, against which they count


class Healing:
    def __init__(self, tokenizer: Tokenizer, start: str, max_tokens: int) -> None:
        self._tokenizer = tokenizer
        tokens = tokenizer.encode_plain(start, is_continuation=True) if start[-1:].isalnum() else []
        self.owed: list[int] = []  # the prompt's last tokens, which the answer has yet to spell
        for token in reversed(tokens[len(tokens) - min(len(tokens), MOST_HEALED, int(max_tokens * HEALED_SHARE)) :]):
            self.owed.insert(0, token)
            if tokenizer.piece(token)[:1].isspace():
                break

    def allowed(self) -> Flags:
        """The next owed token, and any that spells all that is owed."""
        tokenizer, names = self._tokenizer, self._tokenizer.vocabulary.tokens
        name, data = "".join(names[token] for token in self.owed), self._owed_bytes()
        longer = (token for token, each in enumerate(names) if each.startswith(name))
        allowed = np.zeros(len(names), bool)
        allowed[[token for token in longer if tokenizer.piece(token).startswith(data)]] = True
        allowed[list(tokenizer.control_ids)] = False
        allowed[self.owed[0]] = True
        return allowed

    def take(self, token: int) -> bytes:
        """Returns what the token has beyond the start."""
        new = self._tokenizer.piece(token)[len(self._owed_bytes()) :]
        self.owed = self.owed[1:] if token == self.owed[0] else []
        return new

    def _owed_bytes(self) -> bytes:
        return b"".join(map(self._tokenizer.piece, self.owed))
