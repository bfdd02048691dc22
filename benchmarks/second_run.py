"""From the start of `edgellm run NAME` to its first token, once the store has the model and with the hub off."""

import argparse
import os
import subprocess
import sys
import tempfile
from statistics import median

from benchmarks.startup import seconds_to_output


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="hf:HuggingFaceTB/SmolLM2-135M-Instruct")
    model = parser.parse_args().model
    with tempfile.TemporaryDirectory() as folder:
        # With bytecode, as pip installs it: `pull` writes what is missing.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ |= {"XDG_DATA_HOME": folder, "PYTHONPYCACHEPREFIX": f"{folder}/bytecode"}
        subprocess.run([sys.executable, "-m", "edge", "pull", model], check=True)
        os.environ["HF_HUB_OFFLINE"] = "1"
        command = ["-m", "edge", "run", model, "What is the capital of France?", "--max-tokens", "8"]
        seconds = [seconds_to_output(command) for _ in range(5)]
    print(f"first token after {median(seconds):.2f} s (at most {max(seconds):.2f})")


if __name__ == "__main__":
    main()
