"""Twenty clients, while the broker restarts, the disk fills, the executor stalls, and people misbehave."""

import contextlib
import random
import shutil
import socket
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from benchmarks.soak.clients import DAMAGED, SILENCE, HttpClient, MqttClient
from common.process import resident_bytes
from tests.support.command import refusal
from tests.support.meters import CpuMeter
from tests.support.mqtt import DaemonProcess, Listener, Mosquitto, free_port, stalling

MQTT_CLIENTS, HTTP_CLIENTS, BAD_SHARE = 16, 4, 0.1
WARM_UP_SHARE, MOST_GROWTH = 0.2, 0.02
STALL_SECONDS = 3
SETTINGS = {
    "context": 2048,
    "prefix_cache_mb": 16,  # small, so that it is full after the warm-up
    "save_conversations": True,
    "ledger_interval": 1,
    "queue_size": 24,
    "stall_timeout": STALL_SECONDS,
}
ANSWERED = {"stop", "length", "tool_calls", "HTTP 200"}
FAULT_SIGNS = ("lost the broker", "No space", "made no step", "refusals get no reply", "changed while in use")
NEVER = {"internal", "HTTP 500", f"HTTP {SILENCE}"}


def run_load(bundle: Path, root: Path, count: int) -> list[str]:
    """Returns the promises that were broken."""
    port, accepted, started = free_port(), root / "accepted", time.monotonic()
    probe = f"{Path(__file__).with_name('probe')}:{Path(__file__).parents[2]}"
    variables = stalling(root / "stall") | {"PYTHONPATH": probe, "SOAK_ACCEPTED_FILE": str(accepted)}
    bundle = shutil.copytree(bundle, root / "bundle")
    outcomes: list[tuple[bool, str]] = []
    with (
        _small_disk(root / "state"),
        Mosquitto(root, "allow_anonymous true", "persistence true") as broker,
        CpuMeter(root) as meter,
        DaemonProcess(bundle, broker.url, root, variables=variables, http=port, sysfs_root=root, **SETTINGS) as daemon,
        ThreadPoolExecutor(MQTT_CLIENTS + HTTP_CLIENTS) as threads,
    ):
        meter.pid, numbers = daemon.process.pid, iter(range(count))
        over_mqtt = [MqttClient(broker.port, f"client-{index}") for index in range(MQTT_CLIENTS)]

        _fill_the_context(broker)

        def keep_asking(client: MqttClient | HttpClient) -> None:
            for number in numbers:
                rng = random.Random(number)
                is_bad = rng.random() < BAD_SHARE
                outcomes.append((is_bad, outcome := client.ask(f"soak-{number}", rng, is_bad)))
                time.sleep(1 if outcome in ("busy", "stalled", "HTTP 503", DAMAGED) else 0)

        asking = [threads.submit(keep_asking, client) for client in over_mqtt + [HttpClient(port)] * HTTP_CLIENTS]
        faults, memory = _faults(broker, root, port), []
        while not all(task.done() for task in asking):
            time.sleep(0.2)
            memory.append((len(outcomes) / count, resident_bytes("VmRSS", daemon.process.pid)))
            if faults and len(outcomes) / count >= faults[0][0]:
                faults.pop(0)[1]()
        for task in asking:
            task.result()
        time.sleep(2)  # for a second result, if there is one
        for client in over_mqtt:
            client.close()
        has_lasted, status = daemon.process.poll() is None, daemon.stop()

    replies = {name: payloads for client in over_mqtt for name, payloads in client.replies.items()}
    taken = {name for name in accepted.read_text().split() if name.startswith("soak-")}
    warm, last = (
        median(size for share, size in memory if low <= share <= low + 0.05) for low in (WARM_UP_SHARE, 1 - 0.05)
    )
    print(f"{count} requests in {time.monotonic() - started:.0f} s; the queue accepted {len(taken)} over MQTT")
    for title, kind in (("good", False), ("bad", True)):
        print(f"{title}:", dict(Counter(outcome for is_bad, outcome in outcomes if is_bad == kind).most_common()))
    print(f"answers over MQTT that were suspended: {sum(client.suspended for client in over_mqtt)}")
    print(f"replies that QoS 1 delivered again: {sum(len(each) - len(set(each)) for each in replies.values())}")
    print(f"resident memory: {warm / 1e6:.1f} MB after the warm-up, {last / warm - 1:+.2%} at the end", flush=True)
    print("by tenths:", *(f"{size / 1e6:.1f}" for size in {int(10 * share): size for share, size in memory}.values()))
    promises = {
        "every accepted request has a result": taken <= replies.keys(),
        "no request has two results": all(len(set(payloads)) == 1 for payloads in replies.values()),
        "no bad request is answered": not any(is_bad and outcome in ANSWERED for is_bad, outcome in outcomes),
        "the daemon has no fault": not NEVER & {outcome for _, outcome in outcomes} and "Traceback" not in daemon.log,
        "memory does not grow": last / warm - 1 < MOST_GROWTH,
        "every fault was met": all(text in daemon.log for text in FAULT_SIGNS),
        "answers were suspended": any(client.suspended for client in over_mqtt),
        "the daemon never ended by itself": has_lasted,
        "the daemon stops cleanly": status == 0,
    }
    return [f"broken: {promise}" for promise, is_kept in promises.items() if not is_kept]


def _fill_the_context(broker: Mosquitto) -> None:
    """The KV cache's pages become resident when they are first used, and that belongs to the warm-up."""
    with Listener(broker) as client:
        while not client.ask({"prompt": "word " * 60, "conversation": "warm-up", "max_tokens": 1})["rolled"]:
            pass


def _faults(broker: Mosquitto, root: Path, port: int) -> list[tuple[float, Callable[[], None]]]:
    """Each with the share of the requests after which it comes."""
    filler = root / "state/filler"

    def restart_broker() -> None:
        broker.stop()
        time.sleep(0.5)
        broker.start()

    def stall() -> None:
        (root / "stall").touch()
        time.sleep(STALL_SECONDS + 2)
        (root / "stall").unlink()

    def fill_disk() -> None:
        with contextlib.suppress(OSError), filler.open("ab", buffering=0) as file:
            while file.write(bytes(4096)):
                pass

    def flood() -> None:
        publish = ["mosquitto_pub", "-L", f"{broker.url}/edgellm/box/prompt"]
        subprocess.run([*publish, "-l"], input=b"{}\n" * 5000, check=True)
        subprocess.run([*publish, "-s"], input=bytes(100_000_000), check=True)

    def overwrite_weights() -> None:
        whole = (weights := root / "bundle/weights.bin").read_bytes()
        weights.write_bytes(b"")
        time.sleep(1)
        weights.write_bytes(whole)

    def stop_reading() -> None:
        body = b'{"prompt": "Go on.", "options": {"num_predict": 100000}}'
        with socket.create_connection(("127.0.0.1", port)) as client:
            client.sendall(
                b"POST /api/generate HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)
            )
            time.sleep(10)

    def start_another() -> None:
        refusal("serve", root / "bundle", "--mqtt", broker.url, "--state-dir", root / "state")

    # A reload empties the caches, so it comes during the warm-up.
    order = (overwrite_weights, restart_broker, stall, flood, fill_disk, restart_broker, stop_reading, stall)
    order += (restart_broker, filler.unlink, start_another, flood, restart_broker)
    return [(0.02 + 0.07 * index, fault) for index, fault in enumerate(order)]


@contextlib.contextmanager
def _small_disk(folder: Path) -> Iterator[None]:
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "soak", folder], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", folder], check=True)
