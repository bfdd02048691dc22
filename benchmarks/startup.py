"""From the start of a process to its first token, against llama.cpp, with the files in the page cache."""

import argparse
import subprocess
import sys
import time
from statistics import median

PROMPT = "Name three herbs."
PEER = """
import sys, llama_cpp
path, prompt, threads = sys.argv[1], sys.argv[2], int(sys.argv[3])
llama = llama_cpp.Llama(
    path, n_ctx=4096, n_threads=threads, n_threads_batch=threads, flash_attn=True, swa_full=False, verbose=False
)
print(next(llama.generate(llama.tokenize(prompt.encode()), temp=0)), flush=True)
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gguf")
    parser.add_argument("bundle")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", default="2")
    options = parser.parse_args()
    ours = ["-m", "edge", "run", options.bundle, PROMPT, "--max-tokens", "1", "--context", "4096"]
    commands = [[*ours, "--threads", options.threads], ["-c", PEER, options.gguf, PROMPT, options.threads]]
    times = [[seconds_to_output(command) for command in commands] for _ in range(options.rounds + 1)][1:]
    first, second = (median(column) for column in zip(*times, strict=True))
    print(f"start to first token: {first:.2f} / {second:.2f} s, {median(a / b for a, b in times):.2f} of its time")


def seconds_to_output(arguments: list[str]) -> float:
    started = time.perf_counter()
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.read(1)
        seconds = time.perf_counter() - started
        errors = process.communicate()[1]
    if process.returncode:
        sys.exit(errors.decode())
    return seconds


if __name__ == "__main__":
    main()
