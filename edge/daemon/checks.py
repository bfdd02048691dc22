"""The checks that a model passes once before it serves: its files' hashes, and its device's self-test."""

import contextlib
import hashlib
import logging
import platform
from pathlib import Path

from common.errors import DeviceError
from edge.settings import Settings
from npu import golden
from npu.bundle.reader import Bundle
from npu.cpu import library
from npu.executor import Executor

log = logging.getLogger(__name__)
VERIFIED_FILE = "verified-bundle"
SELF_TEST_FOLDER = "checked"
CPU_DEPTH = 768  # past the usual windows. The faults that lie deeper are accelerators'


def verify_once(bundle: Bundle, state_dir: Path) -> None:
    """Hashes a bundle at its first use, and again whenever one of its files changes."""
    files = [(record.sha256, bundle.file(name).stat()) for name, record in bundle.manifest.files.items()]
    identity = repr([(digest, status.st_ino, status.st_ctime_ns) for digest, status in files])
    mark, expected = state_dir / VERIFIED_FILE, hashlib.sha256(identity.encode()).hexdigest().encode()
    with contextlib.suppress(OSError):
        if mark.read_bytes() == expected:
            return
    bundle.verify()
    with contextlib.suppress(OSError):  # on a full disk, hash again next time
        mark.write_bytes(expected)


def self_test_once(bundle: Bundle, settings: Settings, executor: Executor) -> None:
    """Replays the golden vectors, once for each bundle, device and driver. A failure is not remembered."""
    device, is_on_cpu, fault = executor.device, executor.driver is None, executor.fault
    if is_on_cpu and not golden.can_replay(bundle, executor, settings.kv):
        return
    driver = executor.driver or _cpu_driver()
    identity = repr((bundle.identity, device, driver, executor.memory.context))
    mark = settings.state_dir / SELF_TEST_FOLDER / hashlib.sha256(identity.encode()).hexdigest()
    if mark.exists():
        return
    log.info("checking %s (%s) against the bundle's golden vectors", device, driver)
    # A short replay has few probes, so it may stray: only the whole one can refuse.
    is_vouched_for = is_on_cpu and golden.replay(bundle, executor, settings.kv, CPU_DEPTH).passed
    if not is_vouched_for and not (verdict := golden.replay(bundle, executor, settings.kv)).passed:
        remedy = "install edgellm and convert the model again" if is_on_cpu else "use --device CPU"
        raise DeviceError(f"{device} {verdict.failure}; see `edgellm check` and `edgellm doctor`, or {remedy}")
    if executor.fault != fault:  # it fell back on the way, so the pass is not this device's
        return
    with contextlib.suppress(OSError):  # on a full disk, check again next time
        mark.parent.mkdir(exist_ok=True)
        mark.touch()


def _cpu_driver() -> str:
    """What decides the CPU's results: the build of the kernels, and the instructions that they use."""
    if not library.PATH.exists():
        return platform.machine()
    return f"{library.instruction_sets()[0]}, build {hashlib.sha256(library.PATH.read_bytes()).hexdigest()[:12]}"
