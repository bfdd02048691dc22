"""A real daemon on loopback, asked over HTTP."""

import json
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from common.process import resident_bytes
from tests.support.mqtt import DaemonProcess, free_port

CHECKOUT = Path(__file__).parents[1]


@dataclass(frozen=True)
class Completion:
    text: str
    prompt_tokens: int
    evaluated_tokens: int
    completion_tokens: int
    seconds: float


@dataclass(frozen=True)
class Served:
    port: int
    process_id: int

    def complete(self, messages: str | list[dict], **fields: object) -> Completion:
        messages = [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
        body, started = json.dumps({"messages": messages, "seed": 1, **fields}).encode(), time.perf_counter()
        with urllib.request.urlopen(f"http://127.0.0.1:{self.port}/v1/chat/completions", body) as response:
            answer = json.load(response)
        usage, text = answer["usage"], answer["choices"][0]["message"]["content"]
        evaluated = usage["prompt_tokens"] - usage["prompt_tokens_details"]["cached_tokens"]
        seconds = time.perf_counter() - started
        return Completion(text, usage["prompt_tokens"], evaluated, usage["completion_tokens"], seconds)

    def status(self) -> dict:
        with urllib.request.urlopen(f"http://127.0.0.1:{self.port}/status.json") as response:
            return json.load(response)

    @property
    def peak_bytes(self) -> int:
        return resident_bytes("VmHWM", self.process_id)


@contextmanager
def served(
    bundle: Path,
    checkout: Path = CHECKOUT,
    folder: Path | None = None,
    launcher: Sequence[str] = (),
    **settings: object,
) -> Iterator[Served]:
    """`checkout` is the code that runs; it must have its kernels built. Its state outlasts it only in a `folder`."""
    with tempfile.TemporaryDirectory() as temporary:
        command, variables = [*launcher, sys.executable, "-P", "-m", "edge"], {"PYTHONPATH": str(checkout)}
        port = free_port()
        daemon = DaemonProcess(
            bundle, "off", Path(folder or temporary), variables=variables, command=command, http=port, **settings
        )
        try:
            daemon.await_log("serving HTTP")
            yield Served(port, daemon.process.pid)
        finally:
            if status := daemon.stop():
                raise RuntimeError(f"the daemon ended with status {status}:\n{daemon.log[-2000:]}")
