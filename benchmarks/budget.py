"""How well the real daemon holds a watt budget, under a simulated meter that follows its use of the CPU."""

import argparse
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np

from tests.support.meters import CpuMeter, cpu_seconds
from tests.support.mqtt import DaemonProcess, Listener, Mosquitto, free_port

REST_SECONDS, WINDOW_SECONDS, FREE_SECONDS, IDLE_SECONDS = 7, 10, 2, 30
QUESTION = {"prompt": "Tell a long story about a lighthouse.", "max_tokens": 128, "seed": 1}


class Run(NamedTuple):
    tokens_per_s: float
    mean_watts: float
    worst_watts: float  # of any window


@contextmanager
def metered_daemon(bundle: Path, **settings: object):
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        with (
            Mosquitto(root) as broker,
            Listener(broker) as client,
            CpuMeter(root) as meter,
            DaemonProcess(bundle, broker.url, root, sysfs_root=root, draft=False, **settings) as daemon,
        ):
            meter.pid = daemon.process.pid
            time.sleep(REST_SECONDS)
            yield client, meter


def answer_for(seconds: float, client: Listener, meter: CpuMeter) -> Run:
    started, tokens = time.monotonic(), 0
    while time.monotonic() - started < seconds:
        tokens += client.ask(QUESTION)["usage"]["completion_tokens"]
    elapsed, (moments, joules) = time.monotonic() - started, np.array(meter.log[:]).T
    windows = (joules - np.interp(moments - WINDOW_SECONDS, moments, joules)) / WINDOW_SECONDS
    return Run(tokens / elapsed, (joules[-1] - np.interp(started, moments, joules)) / elapsed, windows.max())


def allowed_speed(max_watts: float, free_runs: list[Run]) -> float:
    """The best that any number of threads would do, if pausing cost nothing."""
    idle = CpuMeter.IDLE_WATTS
    return max(run.tokens_per_s * min(1, (max_watts - idle) / (run.mean_watts - idle)) for run in free_runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--watts", type=float, nargs="+", default=[3, 5, 8])
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    with metered_daemon(options.bundle, threads=1) as one, metered_daemon(options.bundle, threads=2) as two:
        for watts in options.watts:
            runs, shares = [], []
            with metered_daemon(options.bundle, threads=2, max_watts=watts) as governed:
                for _ in range(options.rounds):  # the ratio is taken within each, since the machine's speed drifts
                    runs.append(answer_for(WINDOW_SECONDS + 1, *governed))
                    free_runs = [answer_for(FREE_SECONDS, *free) for free in (one, two)]
                    shares.append(runs[-1].tokens_per_s / allowed_speed(watts, free_runs))
            print(
                f"{watts:g} W: the worst {WINDOW_SECONDS} s draw {runs[-1].worst_watts / watts:.3f} of the budget; "
                f"{median(run.tokens_per_s for run in runs):.1f} tok/s, {median(shares):.2f} of what it allows "
                f"({min(shares):.2f} to {max(shares):.2f})",
                flush=True,
            )
    with metered_daemon(options.bundle, max_watts=5, http=free_port()) as (_, meter):
        before = cpu_seconds(meter.pid)
        time.sleep(IDLE_SECONDS)
        print(f"idle: {(cpu_seconds(meter.pid) - before) / IDLE_SECONDS:.2%} of a core")


if __name__ == "__main__":
    main()
