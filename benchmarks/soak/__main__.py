import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import soak
from benchmarks.soak.kills import run_kills
from benchmarks.soak.load import run_load

INSIDE = "SOAK_HAS_OWN_MOUNTS"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.soak", description=soak.__doc__)
    parser.add_argument("bundle", type=Path, help="of a tiny model that sees")
    parser.add_argument("--requests", type=int, default=20_000)
    parser.add_argument("--kills", type=int, default=100)
    options = parser.parse_args()
    if INSIDE not in os.environ:  # the disk that fills up is a small tmpfs, which no other process sees
        unshare = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else [])]
        sys.exit(subprocess.call([*unshare, *sys.orig_argv], env=os.environ | {INSIDE: "1"}))
    broken = []
    for run, count in ((run_load, options.requests), (run_kills, options.kills)):
        with tempfile.TemporaryDirectory() as folder:
            broken += run(options.bundle, Path(folder), count) if count else []
    sys.exit("\n".join(broken) or None)


main()
