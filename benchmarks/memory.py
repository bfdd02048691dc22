"""A daemon under a control group's limit of what `edgellm plan` says. It ends with status 1 if a promise is broken.

The daemon fills its prefix cache, saves it, restores it after a restart, and suspends an answer that rolls.
"""

import argparse
import json
import os
import resource
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics

from benchmarks.control_group import memory_limit
from benchmarks.reuse import read_fields
from benchmarks.served import Served, served
from edge.engine.prefix_cache.files import MAX_FILES
from tests.support.command import output

TEXT, CHARACTERS_A_TOKEN = "".join(topics.values()), 3
ROOM, ROLLED_TOKENS = 80, 100  # left by the longest prompt, and written beyond the context
FULL_SHARE = 0.85  # of the cache's budget: it drops whole prefixes
COUNTING = [{"role": "user", "content": "Count to 1000."}, {"role": "assistant", "content": "1, 2, 3, 4, 5, 6, 7, 8,"}]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("requests", type=Path, help="the folder of Home Assistant's requests")
    parser.add_argument("--context", type=int, default=4096)
    parser.add_argument("--prefix-cache-mb", type=float)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.bundle.parent) as name:  # on disk: a tmpfs would count as memory
        folder, config = Path(name), Path(name, "edgellm.toml")
        settings = {"context": options.context, "prefix_cache_mb": options.prefix_cache_mb, "save_conversations": True}
        config.write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items() if value))
        plan = json.loads(output("plan", options.bundle, "--config", config, "--json"))
        bundle, limit = _uncached_copy(options.bundle, folder / "bundle"), plan["total_bytes"]
        with memory_limit(limit) as launcher:
            start = partial(served, bundle, folder=folder, launcher=launcher, config=config)
            with start() as daemon:
                for command in ("1", "1_toolresult", "2"):
                    daemon.complete(**read_fields(options.requests, command), max_tokens=8)
                print(f"after commands: {daemon.peak_bytes / 1e6:.0f} MB; planned: {plan['least_bytes'] / 1e6:.0f}")
                longest = _fill_cache(daemon, options.context, plan["prefix_cache_bytes"])
                filled = daemon.status()["telemetry"]["prefix_cache_bytes"]
            saved = sum(path.stat().st_size for path in (folder / "state/prefixes").iterdir())
            with start() as daemon:
                restored = daemon.status()["telemetry"]["prefix_cache_bytes"]
                promises = _roll_and_suspend(daemon, longest, options.context)
    peak = 1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss  # also while a daemon stopped
    sizes = {"budget": plan["prefix_cache_bytes"], "filled": filled, "saved": saved, "restored": restored}
    print("prefix cache:", ", ".join(f"{name} {size / 1e6:.0f} MB" for name, size in sizes.items()))
    print(f"peak resident memory: {peak / 1e6:.0f} MB, {peak / limit:.0%} of the limit of {limit / 1e6:.0f} MB")
    promises["the cache is full"] = min(filled, restored) >= FULL_SHARE * sizes["budget"]
    promises["the peak is within the plan"] = peak <= limit  # or the kernel has had to drop weights
    sys.exit("\n".join(f"broken: {promise}" for promise, is_kept in promises.items() if not is_kept) or None)


def _uncached_copy(bundle: Path, copy: Path) -> Path:
    """A file's pages count for the group that reads them first."""
    shutil.copytree(bundle, copy)
    for path in filter(Path.is_file, copy.rglob("*")):
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return copy


def _fill_cache(daemon: Served, context: int, budget: int) -> str:
    """Ends with a system text that nearly fills the context and displaces others, and returns that."""

    def use(system: str, times: int) -> int:
        """What is used twice is saved."""
        messages = [{"role": "system", "content": system}, *COUNTING]
        return max(daemon.complete(messages, max_tokens=1).prompt_tokens for _ in range(times))

    for number in range(MAX_FILES):
        text = TEXT[number * context :]  # texts that differ only in one line would share a prefix
        tokens = use(system := text[: context * CHARACTERS_A_TOKEN // 2], 2)
        if daemon.status()["telemetry"]["prefix_cache_bytes"] >= FULL_SHARE * budget:
            break
    while (room := context - tokens) > ROOM:
        tokens = use(system := text[: len(system) + (room - ROOM // 2) * CHARACTERS_A_TOKEN], 1)
    use(system, 1)
    return system


def _roll_and_suspend(daemon: Served, system: str, context: int) -> dict[str, bool]:
    messages = [{"role": "system", "content": system}, *COUNTING]
    with ThreadPoolExecutor(1) as thread:
        answering = thread.submit(daemon.complete, messages, max_tokens=ROOM + ROLLED_TOKENS, temperature=0)
        while wait([answering], timeout=0.5).not_done:
            daemon.complete("Hello", max_tokens=1, priority="interactive")
    answer, results = answering.result(), daemon.status()["requests"]
    return {
        "the prefix is restored": answer.evaluated_tokens < ROOM,
        "the answer rolls": answer.prompt_tokens + answer.completion_tokens > context,
        "the answer is suspended": any(result["timing"]["suspended_s"] for result in results),
    }


if __name__ == "__main__":
    main()
