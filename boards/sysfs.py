"""Reading kernel attribute files, any of which may be absent or fail."""

from pathlib import Path

ROOT = Path("/")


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


def read_cpu_list(path: Path) -> set[int]:
    """A list such as `0-3,8`; empty when the file is absent."""
    cpus: set[int] = set()
    for span in filter(None, (read_text(path) or "").split(",")):
        first, _, last = span.partition("-")
        cpus.update(range(int(first), int(last or first) + 1))
    return cpus
