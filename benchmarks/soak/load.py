"""Twenty clients, while the link flaps, the broker restarts, the disk fills, and the executor stalls."""

import contextlib
import random
import shutil
import socket
import subprocess
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.soak.clients import DAMAGED, SILENCE, HttpClient, MqttClient
from benchmarks.soak.requests import CONTEXT, KINDS
from common.process import resident_bytes
from tests.support.command import refusal
from tests.support.meters import CpuMeter
from tests.support.mqtt import DaemonProcess, Listener, Mosquitto, Relay, free_port, stalling

MQTT_CLIENTS, HTTP_CLIENTS, BAD_SHARE = 16, 4, 0.1
WARM_UP_SHARE, MOST_GROWTH = 0.2, 0.02
STALL_SECONDS, FLAPS = 3, 6
SETTINGS = {
    "context": CONTEXT,
    "prefix_cache_mb": 16,  # small, so that it is full after the warm-up
    "save_conversations": True,
    "ledger_interval": 1,
    "queue_size": 24,
    "stall_timeout": STALL_SECONDS,
}
ANSWERED = {"stop", "length", "tool_calls", "HTTP 200"}
FAULT_SIGNS = ("lost the broker", "No space", "made no step", "refusals get no reply", "changed while in use")
NEVER = {"internal", "HTTP 500", f"HTTP {SILENCE}"}
DECIDERS = ("matcher (", "model (", "guard (")  # as the log names them, for a house
UNEXPLAINED = "no reason"


class Outcome(NamedTuple):
    name: str
    kind: str
    result: str
    sent_at: float


def run_load(bundle: Path, root: Path, count: int) -> list[str]:
    """Returns the promises that were broken."""
    port, notes, started = free_port(), root / "notes", time.monotonic()
    probe = f"{Path(__file__).with_name('probe')}:{Path(__file__).parents[2]}"
    variables = stalling(root / "stall") | {"PYTHONPATH": probe, "SOAK_NOTES_FILE": str(notes)}
    bundle = shutil.copytree(bundle, root / "bundle")
    outcomes: list[Outcome] = []
    memory: list[tuple[float, int]] = []  # by the share of the requests; without files, which the system may drop
    overflows: list[tuple[float, float]] = []  # the times in which the broker's queue for the daemon may be full
    with (
        _small_disk(root / "state"),
        Mosquitto(root, "allow_anonymous true", "persistence true") as broker,
        CpuMeter(root) as meter,
        contextlib.nullcontext(Relay(broker)) as link,
        DaemonProcess(bundle, link.url, root, variables=variables, http=port, sysfs_root=root, **SETTINGS) as daemon,
        ThreadPoolExecutor(MQTT_CLIENTS + HTTP_CLIENTS) as threads,
    ):
        meter.pid, numbers = daemon.process.pid, iter(range(count))
        over_mqtt = [MqttClient(broker.port, f"client-{index}") for index in range(MQTT_CLIENTS)]

        _fill_the_context(broker)

        def keep_asking(client: MqttClient | HttpClient) -> None:
            for number in numbers:
                rng = random.Random(number)
                name, sent_at = f"soak-{number}", time.monotonic()
                kind = "bad" if rng.random() < BAD_SHARE else rng.choice(KINDS)
                outcomes.append(Outcome(name, kind, result := client.ask(name, rng, kind), sent_at))
                memory.append((len(outcomes) / count, resident_bytes("RssAnon", daemon.process.pid)))
                time.sleep(1 if result in ("busy", "stalled", "HTTP 503", DAMAGED) else 0)

        asking = [threads.submit(keep_asking, client) for client in over_mqtt + [HttpClient(port)] * HTTP_CLIENTS]
        faults = _faults(broker, link, root, port, overflows)
        while not all(task.done() for task in asking):
            time.sleep(0.2)
            if faults and len(outcomes) / count >= faults[0][0]:
                faults.pop(0)[1]()
        for task in asking:
            task.result()
        time.sleep(2)  # for a second result, if there is one
        for client in over_mqtt:
            client.close()
        has_lasted, status = daemon.process.poll() is None, daemon.stop()

    replies = {name: payloads for client in over_mqtt for name, payloads in client.replies.items()}
    stages: defaultdict[str, set[str]] = defaultdict(set)
    for stage, name in map(str.split, notes.read_text().splitlines()):
        stages[stage].add(name)
    taken, results = stages["accepted"], {each.result for each in outcomes}
    unanswered = [each for each in outcomes if each.result == SILENCE and each.name not in replies]
    reasons = Counter(_why_unanswered(each, stages, overflows) for each in unanswered)
    answered = Counter(each.kind for each in outcomes if each.result in ANSWERED and each.name in taken)
    warm, last = (
        median(size for share, size in memory if low <= share <= low + 0.05) for low in (WARM_UP_SHARE, 1 - 0.05)
    )
    print(f"{count} requests in {time.monotonic() - started:.0f} s; the queue accepted {len(taken)} over MQTT")
    for title, kinds in (("good", KINDS), ("bad", ("bad",))):
        print(f"{title}:", dict(Counter(each.result for each in outcomes if each.kind in kinds).most_common()))
    print(f"answered over MQTT: {dict(answered)}; without a result: {dict(reasons)}")
    for each in unanswered:
        reached = [stage for stage, names in stages.items() if each.name in names]
        print(f"{each.name}, sent at {each.sent_at - started:.1f} s, has no result; in the daemon it was: {reached}")
    print(f"connections that the daemon lost: {daemon.log.count('lost the broker')}")
    print(f"answers over MQTT that were suspended: {sum(client.suspended for client in over_mqtt)}")
    print(f"replies that QoS 1 delivered again: {sum(len(each) - len(set(each)) for each in replies.values())}")
    print(f"anonymous memory: {warm / 1e6:.1f} MB after the warm-up, {last / warm - 1:+.2%} at the end", flush=True)
    print("by tenths:", *(f"{size / 1e6:.1f}" for size in {int(10 * share): size for share, size in memory}.values()))
    promises = {
        "every accepted request has a result": taken <= replies.keys(),
        "no request has two results": all(len(set(payloads)) == 1 for payloads in replies.values()),
        "a request without a result has a reason": UNEXPLAINED not in reasons,
        "no reply is shortened for a bad link": "packet limit" not in daemon.log,
        "every kind of request is answered": answered.keys() >= set(KINDS),
        "the matcher, the model and the guard decide": all(f"by the {each}" in daemon.log for each in DECIDERS),
        "no door is unlocked": not any("; calls" in line and " unlock " in line for line in daemon.log.splitlines()),
        "no bad request is answered": not any(each.kind == "bad" and each.result in ANSWERED for each in outcomes),
        "the daemon has no fault": not NEVER & results and "Traceback" not in daemon.log,
        "memory does not grow": last / warm - 1 < MOST_GROWTH,
        "every fault was met": not faults and all(text in daemon.log for text in FAULT_SIGNS),
        "answers were suspended": any(client.suspended for client in over_mqtt),
        "the daemon never ended by itself": has_lasted,
        "the daemon stops cleanly": status == 0,
    }
    return [f"broken: {promise}" for promise, is_kept in promises.items() if not is_kept]


def _why_unanswered(outcome: Outcome, stages: dict[str, set[str]], overflows: list[tuple[float, float]]) -> str:
    """Both reasons are in the manual."""
    if outcome.name in stages["refused"] - stages["answered"]:
        return "refused during a flood, beyond the limit of refusals"
    is_in_flood = any(start <= outcome.sent_at <= end for start, end in overflows)
    return (
        "dropped by the broker during a flood" if is_in_flood and outcome.name not in stages["heard"] else UNEXPLAINED
    )


def _fill_the_context(broker: Mosquitto) -> None:
    """The KV cache's pages become resident when they are first used, and that belongs to the warm-up."""
    with Listener(broker) as client:
        while not client.ask({"prompt": "word " * 60, "conversation": "warm-up", "max_tokens": 1})["rolled"]:
            pass


def _faults(
    broker: Mosquitto, link: Relay, root: Path, port: int, overflows: list[tuple[float, float]]
) -> list[tuple[float, Callable[[], None]]]:
    """Each with the share of the requests after which it comes."""
    filler = root / "state/filler"

    def restart_broker() -> None:
        broker.stop()
        time.sleep(0.5)
        broker.start()

    def flap() -> None:
        for _ in range(FLAPS):
            link.cut()
            link.is_open = True
            time.sleep(1.3)  # the daemon is back after a second

    def stall() -> None:
        (root / "stall").touch()
        time.sleep(STALL_SECONDS + 2)
        (root / "stall").unlink()

    def fill_disk() -> None:
        with contextlib.suppress(OSError), filler.open("ab", buffering=0) as file:
            while file.write(bytes(4096)):
                pass

    def flood() -> None:
        publish, start = ["mosquitto_pub", "-L", f"{broker.url}/edgellm/box/prompt"], time.monotonic()
        subprocess.run([*publish, "-l"], input=b"{}\n" * 5000, check=True)
        subprocess.run([*publish, "-s"], input=bytes(100_000_000), check=True)
        overflows.append((start, time.monotonic()))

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
    order = (overwrite_weights, restart_broker, stall, flap, flood, fill_disk, restart_broker, stop_reading, stall)
    order += (restart_broker, filler.unlink, start_another, flap, flood, restart_broker)
    return [(0.02 + 0.06 * index, fault) for index, fault in enumerate(order)]


@contextlib.contextmanager
def _small_disk(folder: Path) -> Iterator[None]:
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "soak", folder], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", folder], check=True)
