"""No accelerator serves until it has repeated the bundle's golden vectors."""

import contextlib
import hashlib
import logging

from common.errors import DeviceError
from edge.settings import Settings
from npu import golden
from npu.bundle.reader import Bundle
from npu.executor import Executor

log = logging.getLogger(__name__)
MARK_FOLDER = "checked"


def prove_once(bundle: Bundle, settings: Settings, executor: Executor) -> None:
    """Once for each bundle, device and driver. A failure is not remembered, since its cause may be mended."""
    if executor.driver is None:
        return
    identity = repr((bundle.identity, executor.device, executor.driver, executor.cache.context))
    mark = settings.state_dir / MARK_FOLDER / hashlib.sha256(identity.encode()).hexdigest()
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
