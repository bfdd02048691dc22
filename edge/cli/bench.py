"""`edgellm bench`"""

import os
import re
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel
from typer import Option

from boards.errors import UserError
from edge.cli import options
from edge.engine.benchmark import SpeedTest
from edge.engine.loading import load_executor
from edge.settings import load_settings
from npu.bundle.reader import open_bundle
from power.monitor import Energy
from power.recorder import recording


class Report(BaseModel):
    prompt_tokens_per_s: float | None
    decode_tokens_per_s: float | None
    peak_rss_bytes: int
    kv_bytes: int
    prompt_energy: Energy | None
    decode_energy: Energy | None
    depth: int
    threads: int


def bench(
    bundle: options.BundlePath,
    prompt: Annotated[int, Option(min=0, help="Prompt tokens to read.")] = 512,
    generate: Annotated[int, Option(min=0, help="Tokens to decode.")] = 64,
    depth: Annotated[int, Option(min=0, help="Tokens in the cache before each of the two.")] = 0,
    threads: options.Threads = None,
    context: options.Context = None,
    device: options.Device = None,
    kv: options.Kv = None,
    as_json: options.AsJson = False,
) -> None:
    """Measure speed, memory and, with a meter, energy."""
    opened, settings = open_bundle(bundle), load_settings(threads=threads, context=context, device=device, kv=kv)
    needed, limit = depth + max(prompt, generate), settings.context or opened.manifest.context
    if needed > limit:
        raise UserError(f"this run needs a context of {needed}, not {limit}; raise --context")
    executor = load_executor(opened, settings)
    cache = executor.cache
    with recording(settings.sysfs_root) as monitor:
        test = SpeedTest(executor, monitor)
        test.warm_up()
        test.fill(depth)
        rings = cache.snapshot_rings()
        reading = test.prompt(prompt) if prompt else None
        kv_bytes = cache.nbytes
        cache.restore_rings(rings)
        decoding = test.decode(generate) if generate else None
    report = Report(
        prompt_tokens_per_s=round(reading.tokens_per_s, 2) if reading else None,
        decode_tokens_per_s=round(decoding.tokens_per_s, 2) if decoding else None,
        peak_rss_bytes=1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]),
        kv_bytes=max(kv_bytes, cache.nbytes),
        prompt_energy=reading.energy if reading else None,
        decode_energy=decoding.energy if decoding else None,
        depth=depth,
        threads=len(os.sched_getaffinity(0)),
    )
    if as_json:
        print(report.model_dump_json())
        return
    for name, value in report.model_dump().items():
        print(f"{name:22}{'not measured' if value is None else value}")
