"""How long work reports its progress."""

from collections.abc import Callable

# Takes a stage's name and size, and returns the function to call with each amount done.
Progress = Callable[[str, int], Callable[[int], None]]


def no_progress(stage: str, total: int) -> Callable[[int], None]:
    return lambda amount: None
