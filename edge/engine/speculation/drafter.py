"""What a generation asks of its source of draft tokens."""

from typing import Protocol

MAX_DRAFT = 7  # with the token before it, a step that still waits on memory


class Drafter(Protocol):
    def propose(self, most: int, pending: int = 1) -> list[int]:
        """The step that verifies them begins with the sequence's last `pending` tokens."""

    def accept(self, token: int) -> None:
        """Learns the answer's next token, drafted or not."""

    def finish(self) -> None: ...
