"""A control group of its own for one process, with a limit on its memory and no swap."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

VERSION_1 = Path("/sys/fs/cgroup/memory")


@contextmanager
def memory_limit(nbytes: int) -> Iterator[list[str]]:
    """Gives the words that go before a command to run it in the group. It needs root."""
    own = re.search(r"^\d+:memory:/(.*)", Path("/proc/self/cgroup").read_text(), re.MULTILINE)
    if not own:  # version 2, where only systemd may make a group beside ours
        yield ["systemd-run", "--scope", "--quiet", "-p", f"MemoryMax={nbytes}", "-p", "MemorySwapMax=0"]
        return
    group = VERSION_1 / own[1] / f"edgellm-benchmark-{os.getpid()}"
    group.mkdir()
    try:
        (group / "memory.limit_in_bytes").write_text(str(nbytes))
        (group / "memory.swappiness").write_text("0")
        yield ["sh", "-c", 'echo $$ > "$0" && exec "$@"', str(group / "cgroup.procs")]
    finally:
        group.rmdir()
