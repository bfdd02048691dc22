"""What every target's encoder offers. It stands beside the executor, and keeps nothing from one view to the next."""

from collections.abc import Generator
from typing import Protocol, TypeVar

from npu.arrays import Floats
from npu.vision.inputs import Inputs

Result = TypeVar("Result")
Steps = Generator[None, None, Result]  # it yields wherever other work may pass it


class Encoder(Protocol):
    device: str
    driver: str | None  # all that decides an accelerator's results; None for the CPU
    rounding_error: float  # the relative error that its own rounding may add in the golden check

    def use_threads(self, count: int) -> None: ...

    def graph_size(self, tokens: int) -> int | None:
        """The tokens of the static graph that takes such a view. None if one graph takes all."""

    def encode(self, inputs: Inputs, graph_size: int | None) -> Steps[Floats]:
        """[tokens, output_width]. Raises DeviceError."""


def to_end(steps: Steps[Result]) -> Result:
    while True:
        try:
            next(steps)
        except StopIteration as end:
            result: Result = end.value
            return result
