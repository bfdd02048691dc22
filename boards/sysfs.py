"""Reading kernel attribute files, any of which may be absent or fail."""

import math
from collections.abc import Iterable
from pathlib import Path

ROOT = Path("/")
MAX_CPU = 8191


def read_text(path: Path) -> str | None:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return None


def read_int(path: Path) -> int | None:
    try:
        return int(read_text(path) or "")
    except ValueError:
        return None


def read_product(folder: Path, names: Iterable[str], unit: float) -> float | None:
    """Of the numbers in these files, such as a voltage and a current."""
    values = [read_int(folder / name) for name in names]
    return None if None in values else math.prod(value or 0 for value in values) / round(1 / unit)


def read_cpu_list(path: Path) -> set[int]:
    """A list such as `0-3,8`; empty when the file is absent."""
    return parse_cpu_list(read_text(path) or "")


def parse_cpu_list(text: str) -> set[int]:
    cpus: set[int] = set()
    for span in filter(str.strip, text.split(",")):
        first, _, last = span.partition("-")
        cpus.update(range(int(first), min(int(last or first), MAX_CPU) + 1))
    return cpus
