"""`edgellm bench`"""

import os
from typing import Annotated

from pydantic import BaseModel
from typer import Option

from common.errors import UserError
from common.process import resident_bytes
from edge.cli import options
from edge.cli.store import open_model
from edge.cli.sweep import run_sweep
from edge.daemon.sensors import open_sensors
from edge.engine.benchmark import SpeedTest
from edge.engine.loading import load_executor
from edge.settings import load_settings
from power.energy import Energy


class BenchReport(BaseModel):
    prompt_tokens_per_s: float | None
    decode_tokens_per_s: float | None
    peak_rss_bytes: int
    kv_bytes: int
    prompt_energy: Energy | None
    decode_energy: Energy | None
    depth: int
    threads: int


def bench(
    model: options.Model,
    prompt: Annotated[int, Option(min=0, help="Prompt tokens to read.")] = 512,
    generate: Annotated[int, Option(min=0, help="Tokens to decode.")] = 64,
    depth: Annotated[int, Option(min=0, help="Tokens in the cache before each of the two.")] = 0,
    sweep: Annotated[bool, Option("--sweep", help="Find the cheapest cores, and print the settings.")] = False,
    seconds: Annotated[float | None, Option(min=0.1, max=3600, help="For each trial of a sweep.")] = None,
    meter: options.Meter = None,
    config: options.Config = None,
    threads: options.Threads = None,
    context: options.Context = None,
    device: options.Device = None,
    kv: options.Kv = None,
    as_json: options.AsJson = False,
) -> None:
    """Measure speed, memory and, with a meter, energy."""
    settings = load_settings(config, meter=meter, threads=threads, context=context, device=device, kv=kv)
    opened = open_model(model, settings)
    needed, limit = depth + (1 if sweep else max(prompt, generate)), settings.context or opened.manifest.context
    if needed > limit:
        raise UserError(f"this run needs a context of {needed}, not {limit}; raise --context")
    with open_sensors(settings) as sensors:
        if sweep:
            return run_sweep(opened, settings, sensors.monitor, depth, seconds, as_json)
        executor = load_executor(opened, settings)
        cache, test = executor.memory, SpeedTest(executor, sensors.monitor)
        test.warm_up()
        test.fill(depth)
        checkpoint = cache.checkpoint()
        prefill = test.prompt(prompt) if prompt else None
        kv_bytes = cache.nbytes
        cache.restore(checkpoint)
        decoding = test.decode(generate) if generate else None
    report = BenchReport(
        prompt_tokens_per_s=round(prefill.tokens_per_s, 2) if prefill else None,
        decode_tokens_per_s=round(decoding.tokens_per_s, 2) if decoding else None,
        peak_rss_bytes=resident_bytes("VmHWM"),
        kv_bytes=max(kv_bytes, cache.nbytes),
        prompt_energy=prefill.energy if prefill else None,
        decode_energy=decoding.energy if decoding else None,
        depth=depth,
        threads=len(os.sched_getaffinity(0)),
    )
    lines = (f"{name:22}{'not measured' if value is None else value}" for name, value in report.model_dump().items())
    return print(report.model_dump_json() if as_json else "\n".join(lines))
