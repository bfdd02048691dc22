"""What a decision asks of the model. The engine answers by evaluating tokens after the prompt, and rolls them back."""

from collections.abc import Generator
from typing import NamedTuple, TypeVar


class Weigh(NamedTuple):
    """How likely is each option to follow the text? Likelihoods are not rescaled, so all of them may be low."""

    text: str
    options: tuple[str, ...]
    ends_line: bool = False


class Write(NamedTuple):
    """What is the likeliest rest of the line, and how likely is it? No entry, if it passes a limit."""

    text: str
    max_tokens: int
    least_likelihood: float = 0


Likelihoods = dict[str, float]
Result = TypeVar("Result")
Inquiry = Generator[Weigh | Write, Likelihoods, Result]
