"""How another processor takes matmuls over from the kernels. It mirrors kernels/accelerator.h."""

import ctypes
import logging
from collections.abc import Callable
from ctypes import POINTER, Structure, c_int32, c_int64, c_void_p
from dataclasses import replace
from typing import Any, Protocol

from npu.arrays import Floats
from npu.bundle.reader import Bundle
from npu.cpu.executor import CpuExecutor
from npu.cpu.library import Kernels, load_library
from npu.cpu.weights import MappedWeights
from npu.executor import Batch, ExecutorOptions

log = logging.getLogger(__name__)


class Hook(Structure):
    """The header's `Offload`: a C function that the kernels call in place of one of their matmuls."""

    _fields_ = (
        *((name, c_void_p) for name in ("tiles", "multiply", "layer")),
        *((name, c_int32) for name in ("count", "least_tokens")),
    )


class HookTable(Structure):
    """The header's `Accelerator`."""

    _fields_ = (
        ("hooks", POINTER(Hook)),
        *((name, c_int64) for name in ("nanoseconds", "device_nanoseconds")),
        *((name, c_int32) for name in ("count", "has_failed")),
    )


class Accelerator(Protocol):
    hooks: list[Hook]  # it keeps alive all that they point to
    driver: str
    batch: int  # the tokens of one call for a prompt
    rounding_kl: float
    fault: str | None  # why it works with less than it was asked to

    def explain_failure(self) -> str:
        """The cause, after a hook has returned false."""


class AcceleratedExecutor(CpuExecutor):
    """The `cpu` executor with an accelerator. If that fails, the kernels finish the step, and do all later ones."""

    def __init__(self, bundle: Bundle, options: ExecutorOptions) -> None:
        super().__init__(bundle, options)
        self.table = HookTable()
        self.path: str | None = None  # the way to the device, where it has several
        self._accelerator: Accelerator | None = None
        self._least_batch_on_cpu = self.least_batch

    def accelerate(self, device: str, make: Callable[[Kernels, MappedWeights], Accelerator]) -> None:
        self._accelerator = accelerator = make(self._kernels, self._weights)
        self.table = install_hooks(self._kernels, accelerator)
        self.device, self.driver, self.fault = device, accelerator.driver, accelerator.fault
        self.least_batch, self.rounding_kl = accelerator.batch, accelerator.rounding_kl

    def fall_back(self, cause: str) -> None:
        log.warning("falling back to CPU, because %s", cause)
        self.device, self.driver, self.fault = "CPU", None, cause
        self.least_batch = self._least_batch_on_cpu

    def run(self, batch: Batch) -> Floats:
        # The accelerator may hold the head, and would round its rows otherwise.
        logits = super().run(replace(batch, allowed=None))
        if self._accelerator and self.table.has_failed:
            self.fall_back(self._accelerator.explain_failure())
            self._accelerator = None  # no hook is called again, and the kernels may need its memory
        return logits


def install_hooks(kernels: Kernels, accelerator: Accelerator) -> HookTable:
    """The table must outlive the kernels' use of it."""
    hooks = (Hook * len(accelerator.hooks))(*sorted(accelerator.hooks, key=lambda hook: hook.tiles))
    table = HookTable(hooks, count=len(hooks))
    exported("edgellm_accelerate", None, c_void_p, c_void_p)(kernels.runtime, ctypes.byref(table))
    return table


def exported(name: str, result: Any, *arguments: Any) -> Any:
    """A function of the kernels' library."""
    return ctypes.CFUNCTYPE(result, *arguments)((name, load_library()))


def address_of(name: str) -> int | None:
    return ctypes.cast(load_library()[name], c_void_p).value
