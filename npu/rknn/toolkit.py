"""Drives rknn-toolkit2 in its own process: compiles graphs, and runs them in its simulator."""

import json
import os
import re
import subprocess
import tempfile
import weakref
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np

from common.errors import DeviceError
from npu.arrays import Floats
from npu.rknn.environment import toolkit_python
from npu.rknn.graphs import SIZES, Halves

WORKER = Path(__file__).with_name("worker.py")
COLOUR = re.compile(r"\x1b\[[\d;]*m")
# A build can return success after such a line, and its file then hangs the NPU. The one exception is only a notice.
ERROR_LINE = re.compile(r"^E (?!.*Unkown op target).*", re.MULTILINE)


class Toolkit:
    def __init__(self, chip: str) -> None:
        self._chip = chip
        stack = ExitStack()
        self.close = weakref.finalize(self, stack.close)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="edgellm-rknn-")))
        self._array = folder / "array.npy"
        (their_requests, requests), (replies, their_replies) = os.pipe(), os.pipe()
        self._requests = stack.enter_context(os.fdopen(requests, "wb", buffering=0))
        self._replies = stack.enter_context(os.fdopen(replies))
        with (folder / "log").open("w") as log:  # at the level of descriptors, since the compiler is not Python
            try:
                self._process = stack.enter_context(
                    subprocess.Popen(
                        [toolkit_python(), "-I", "-u", WORKER, str(their_requests), str(their_replies)],
                        pass_fds=(their_requests, their_replies),
                        cwd=folder,
                        stdin=subprocess.DEVNULL,
                        stdout=log,
                        stderr=log,
                        start_new_session=True,  # Ctrl-C is ours to handle
                    )
                )
            finally:
                os.close(their_requests)
                os.close(their_replies)
        stack.callback(self._process.kill)
        self._log = stack.enter_context((folder / "log").open(errors="replace"))

    def build(self, name: str, weights: Halves, export: Path | None = None) -> None:
        np.save(self._array, weights)
        self._ask("build", name, chip=self._chip, sizes=SIZES, export=export and str(export))

    def simulate(self, name: str, x: Floats) -> Floats:
        np.save(self._array, x)
        self._ask("simulate", name)
        y: Floats = np.load(self._array)
        return y

    def release(self, name: str) -> None:
        self._ask("release", name)

    def interrupt(self) -> None:
        """Makes a call in another thread fail at once."""
        self._process.kill()

    def _ask(self, command: str, name: str, **arguments: object) -> None:
        with suppress(BrokenPipeError):  # the missing reply tells
            self._requests.write(json.dumps({"command": command, "name": name, **arguments}).encode() + b"\n")
        reply, said = self._replies.readline(), COLOUR.sub("", self._log.read())
        if not reply:
            last_words = (said.strip().splitlines() or ["no message"])[-1]
            raise DeviceError(
                f"Rockchip's toolkit ended with status {self._process.wait()} on {name} ({last_words:.200}); "
                "free some memory, or run `edgellm setup rknn` again"
            )
        errors = ERROR_LINE.findall(said)
        if fault := (errors[0] if errors else json.loads(reply)):
            raise DeviceError(f"Rockchip's toolkit failed on {name}: {fault:.300}; use the cpu target for this model")
