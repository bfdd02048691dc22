"""The checks that a model passes once before it serves: its files' hashes, and an accelerator's self-test."""

import contextlib
import hashlib
import logging
from pathlib import Path

from common.errors import DeviceError
from edge.settings import Settings
from npu import golden
from npu.bundle.reader import Bundle
from npu.executor import Executor

log = logging.getLogger(__name__)
VERIFIED_FILE = "verified-bundle"
SELF_TEST_FOLDER = "checked"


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
    if executor.driver is None:
        return
    identity = repr((bundle.identity, executor.device, executor.driver, executor.cache.context))
    mark = settings.state_dir / SELF_TEST_FOLDER / hashlib.sha256(identity.encode()).hexdigest()
    if mark.exists():
        return
    log.info("checking %s (%s) against the bundle's golden vectors", executor.device, executor.driver)
    verdict = golden.replay(bundle, executor, settings.kv)
    if not verdict.passed:
        raise DeviceError(
            f"{executor.device} fails the check (mean KL {verdict.mean_kl:.2g}, allowed {verdict.tolerance:.2g}); "
            "see `edgellm check` and `edgellm doctor`, or use --device CPU"
        )
    with contextlib.suppress(OSError):  # on a full disk, check again next time
        mark.parent.mkdir(exist_ok=True)
        mark.touch()
