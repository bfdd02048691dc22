"""Tries a device in a child process, where a crash or a hang in the vendor's library ends only the trial."""

import contextlib
import hashlib
import importlib
import logging
import pickle
import platform
import resource
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from common.errors import DeviceError, UserError
from npu import golden
from npu.bundle.reader import Bundle, open_bundle
from npu.executor import Batch, Executor, ExecutorOptions
from npu.spec import Frozen
from npu.targets import open_executor, target_of
from npu.vision.checked import check_encoder

log = logging.getLogger(__name__)
FORMAT_VERSION = 1
FOLDER = "trials"
MOST_SECONDS = 1800  # a first compile takes minutes
PREFILL_TOKENS, DECODE_TOKENS, REPEATS = 128, 4, 3
PACKAGES = ("edgellm", "openvino", "rknn-toolkit-lite2")

# refused: it cannot be opened here. failed: it crashed, hung, fell back, or missed the golden vectors.
Outcome = Literal["works", "refused", "failed"]


class Trial(Frozen):
    device: str
    outcome: Outcome
    fault: str | None = None  # one that works may have one too, such as a core that is left out
    driver: str | None = None
    load_seconds: float | None = None
    prefill_tokens_per_s: float | None = None
    decode_tokens_per_s: float | None = None
    golden_kl: float | None = None


def try_device(bundle: Bundle, options: ExecutorOptions, device: str, with_golden: bool) -> Trial:
    """Raises UserError for a fault that is not the device's."""
    log.info("trying %s in a child process", device)
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "result")
        job = pickle.dumps((bundle.folder, replace(options, device=device), with_golden, result))
        try:
            child = subprocess.run(
                [sys.executable, "-P", "-m", __name__],
                input=job,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                timeout=MOST_SECONDS,
            )
        except subprocess.TimeoutExpired:
            return Trial(device=device, outcome="failed", fault=f"its trial did not end in {MOST_SECONDS} s")
        if child.returncode or not result.exists():
            return Trial(device=device, outcome="failed", fault=_describe_crash(child.returncode, child.stdout))
        if child.stdout:
            log.debug("the trial of %s wrote: %s", device, child.stdout.decode(errors="replace"))
        answer: str | dict[str, object] = pickle.loads(result.read_bytes())
    if isinstance(answer, str):
        raise UserError(answer)
    return Trial.model_validate(answer)


def try_once(bundle: Bundle, options: ExecutorOptions, device: str, with_golden: bool) -> Trial:
    """A faultless trial is remembered until the bundle, the options or the machine's software change."""
    if options.cache_dir is None:
        return try_device(bundle, options, device, with_golden)
    key = repr((FORMAT_VERSION, bundle.identity, options, device, with_golden, _software(bundle, options)))
    path = options.cache_dir / FOLDER / f"{hashlib.sha256(key.encode()).hexdigest()}.json"
    with contextlib.suppress(OSError, ValidationError):
        return Trial.model_validate_json(path.read_bytes())
    trial = try_device(bundle, options, device, with_golden)
    if trial.fault is None:
        with contextlib.suppress(OSError):  # on a full disk, try again next time
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(trial.model_dump_json())
    return trial


def _software(bundle: Bundle, options: ExecutorOptions) -> list[object]:
    found: list[object] = [platform.release()]
    found += [each.version for package in PACKAGES for each in metadata.distributions(name=package)]
    if module := target_of(bundle).system:
        findings = importlib.import_module(module).findings(options.sysfs_root)
        found += [finding for finding in findings if finding.name != "Open-file limit"]
    if options.rknn_library and options.rknn_library.exists():
        found.append(options.rknn_library.stat().st_ctime_ns)
    return found


def _describe_crash(status: int, output: bytes) -> str:
    ending = signal.strsignal(-status) if status < 0 else f"status {status}"
    last_words = output.decode(errors="replace").strip().rpartition("\n")[2]
    return f"its trial in a child process crashed ({ending})" + (f": {last_words:.200}" if last_words else "")


def _measure(bundle: Bundle, options: ExecutorOptions, with_golden: bool) -> Trial:
    device, start = options.device or "", time.perf_counter()
    try:
        executor = open_executor(bundle, options)
    except DeviceError as error:
        return Trial(device=device, outcome="refused", fault=str(error))
    trial = Trial(device=device, outcome="works", driver=executor.driver, load_seconds=time.perf_counter() - start)
    try:
        if not _has_fallen_back(executor):
            prefill, decode = map(max, zip(*(_speeds(executor) for _ in range(REPEATS)), strict=True))
            trial = trial.model_copy(update={"prefill_tokens_per_s": prefill, "decode_tokens_per_s": decode})
        if with_golden and golden.can_replay(bundle, executor, options.kv) and not _has_fallen_back(executor):
            verdict = golden.replay(bundle, executor, options.kv)
            trial = trial.model_copy(update={"golden_kl": verdict.mean_kl})
            if not verdict.passed:
                raise DeviceError(f"it {verdict.failure}")
        if bundle.manifest.vision and executor.driver:
            with contextlib.suppress(UserError):  # only a crash matters here: after any other fault, the CPU encodes
                check_encoder(bundle, replace(options, device=executor.device))
    except DeviceError as error:
        return trial.model_copy(update={"outcome": "failed", "fault": str(error)})
    outcome = "failed" if _has_fallen_back(executor) else "works"
    return trial.model_copy(update={"outcome": outcome, "fault": executor.fault})


def _has_fallen_back(executor: Executor) -> bool:
    return executor.fault is not None and executor.device == "CPU"


def _speeds(executor: Executor) -> tuple[float, float]:
    """Tokens a second, of prefill and of decoding."""
    executor.memory.reset()
    singles = min(DECODE_TOKENS, executor.memory.context // 2)
    count = min(PREFILL_TOKENS, executor.memory.chunk, executor.memory.context - singles)
    start = time.perf_counter()
    executor.run(Batch([token % executor.spec.vocabulary_size for token in range(count)], [count - 1]))
    middle = time.perf_counter()
    for _ in range(singles):
        executor.run(Batch([0], [0]))
    return count / (middle - start), singles / (time.perf_counter() - middle)


def _as_child() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a crash is an answer here, and its dump could fill the card
    folder, options, with_golden, result = pickle.load(sys.stdin.buffer)
    try:
        result.write_bytes(pickle.dumps(_measure(open_bundle(folder), options, with_golden).model_dump()))
    except UserError as error:
        result.write_bytes(pickle.dumps(str(error)))


if __name__ == "__main__":
    _as_child()
