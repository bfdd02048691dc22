"""How another processor takes dense layers over from the kernels."""

from typing import Protocol

from npu.arrays import Floats


class Accelerator(Protocol):
    least_tokens: int  # a step of fewer stays with the kernels
    batch: int  # the tokens of one call for a prompt

    def takes(self, weights: tuple[str, ...]) -> bool:
        """Whether it runs these projections of one value. It is asked once, when the model loads."""

    def multiply(self, weights: tuple[str, ...], x: Floats) -> list[Floats]:
        """[tokens, rows] for each weight, with its bias."""
