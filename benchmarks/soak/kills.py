"""`kill -9` while the daemon starts, answers or saves. It must come back with its state whole."""

import random
import time
from collections import Counter
from pathlib import Path

from benchmarks.soak.requests import CONTEXT, KINDS, good_request
from tests.support.meters import CpuMeter
from tests.support.mqtt import DaemonProcess, Listener, Mosquitto

SETTINGS = {"context": CONTEXT, "save_conversations": True, "ledger_interval": 0.1, "telemetry_interval": 0.1}
MOMENTS = ("starting", "answering", "answering", "stopping")


def run_kills(bundle: Path, root: Path, count: int) -> list[str]:
    """Returns the promises that were broken. A daemon that does not come online is an error."""
    rng, complaints, moments = random.Random(0), [], Counter()
    with Mosquitto(root) as broker, Listener(broker) as client, CpuMeter(root):

        def start() -> DaemonProcess:
            return DaemonProcess(bundle, broker.url, root, sysfs_root=root, **SETTINGS)

        remembered = {"prompt": "Hello", "conversation": "kept", "max_tokens": 1, "temperature": 0}
        with start():
            first_length = client.ask(remembered)["usage"]["prompt_tokens"]
        for _ in range(count):
            daemon, moment = start(), rng.choice(MOMENTS)
            try:
                if moment != "starting":
                    daemon.await_log("online;")
                    for kind in rng.sample(KINDS, len(KINDS)):
                        client.send(good_request(rng, kind))
                        client.send(rng.choice(["eco", "fast"]), "mode/set")
                time.sleep(rng.uniform(0, 1.5))
                if moment == "stopping":
                    daemon.process.terminate()
                    time.sleep(rng.uniform(0, 0.4))
                moments[moment if daemon.process.poll() is None else "already stopped"] += 1
            finally:
                daemon.process.kill()
                daemon.process.wait()
            complaints += _complaints(daemon)
        with start() as daemon:
            last_length = client.ask(remembered)["usage"]["prompt_tokens"]
        totals = [event["energy_kwh"] for event in client.events("telemetry") if event["source"]]
    print(f"{count} kills: {dict(moments)}; {len(totals)} energy totals were published")
    promises = {
        "the total never dips": None not in totals and totals == sorted(totals) and totals[0] < totals[-1],
        "a saved conversation stays": last_length > first_length,
    }
    return (
        [f"broken: {promise}" for promise, is_kept in promises.items() if not is_kept]
        + complaints
        + _complaints(daemon)
    )


def _complaints(daemon: DaemonProcess) -> list[str]:
    """A file that is not whole is reported in the log."""
    return [line for line in daemon.log.splitlines() if not line.startswith("INFO")]
