"""The README's commands, with the real model that they name."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import huggingface_hub

from tests.support.builds import ROOT
from tests.support.mqtt import PATIENCE, free_port

INSTALLING = ("make ", "python3 -m venv", ". .venv", "pip install", "sudo ")  # tests/appliance runs those


def test_the_commands_work(tmp_path, smollm2):
    smollm2("Q8_0")  # skips without the hub
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    lines = [line for block in blocks for line in block.splitlines() if not line.startswith(INSTALLING)]
    script = (
        "\n".join(lines).replace("11434", str(free_port())).replace("--mqtt builtin", f"--mqtt builtin:{free_port()}")
    )
    # A person waits for the daemon's "online" before typing on.
    script = re.sub(r"(?m) &( +#.*)?$", " 2>log &\nuntil grep -qs online log; do kill -0 $!; sleep 0.1; done", script)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    folders = {
        "XDG_DATA_HOME": str(tmp_path),
        "XDG_STATE_HOME": str(tmp_path),
        "HF_HOME": huggingface_hub.constants.HF_HOME,
    }
    variables = folders | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "EDGELLM_MAX_TOKENS": "40"}
    with subprocess.Popen(
        ["bash", "-ec", script + "\nkill $!; wait $!"],
        cwd=tmp_path,
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as shell:
        try:
            printed = shell.communicate(timeout=5 * PATIENCE)[0]
        finally:
            if shell.returncode != 0:
                os.killpg(shell.pid, signal.SIGKILL)
    assert shell.returncode == 0 and "Paris" in printed and '"energy"' in printed
    assert "back at six" in printed.lower()
    assert re.search(r'"HassTurnOn", ?"arguments": ?{"name": ?"Hall Light"}', printed)
