"""Fuzzes one of our parsers with atheris, on demand: python -m tests.fuzz TARGET FOLDER [--seconds 600]

Each new kind of failure is written to FOLDER and the run goes on. The exit status is 1 if FOLDER holds one.
"""

import argparse
import logging
import os
import sys
import time
import traceback
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["boards", "common", "converters", "edge", "npu", "power"]):
    from tests.fuzz.targets import TARGETS

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("target", choices=TARGETS)
parser.add_argument("folder", type=Path)
parser.add_argument("--seconds", type=int, default=600)
options = parser.parse_args()
corpus, work = options.folder / "corpus", options.folder / "work"
for folder in (corpus, work):
    folder.mkdir(parents=True, exist_ok=True)
logging.disable(logging.ERROR)
seeds, attempt = TARGETS[options.target](work)
for index, seed in enumerate(seeds):
    (corpus / f"seed-{index}").write_bytes(seed)
deadline, runs = time.monotonic() + options.seconds, 0


def one_input(data):
    global runs
    runs += 1
    try:
        attempt(data)
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        path = options.folder / f"finding-{type(error).__name__}-{Path(frame.filename).stem}-{frame.lineno}"
        if not path.exists():
            path.write_bytes(data)
            path.with_suffix(".txt").write_text(traceback.format_exc())
    if time.monotonic() > deadline:
        findings = sorted(path.stem for path in options.folder.glob("finding-*.txt"))
        print(f"{options.target}: {runs} inputs, {len(findings)} findings", *findings, sep="\n", flush=True)
        os._exit(bool(findings))  # libFuzzer never returns


limits = ["-timeout=20", "-rss_limit_mb=4096", f"-artifact_prefix={options.folder}/", "-verbosity=0"]
atheris.Setup([sys.argv[0], str(corpus), *limits], one_input)
atheris.Fuzz()
