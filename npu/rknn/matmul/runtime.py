"""The matmul interface of librknnrt.so 2.3.2, declared here because Rockchip's headers may not be shipped."""

import ctypes
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import POINTER, Structure, byref, c_char, c_int, c_int8, c_int16, c_int32, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Any, NamedTuple

from common.errors import DeviceError, DeviceMissing
from npu.rknn.matmul import abi
from npu.rknn.matmul.abi import A_TILE, BAND, C_TILE

INT8_TO_INT32, NATIVE_LAYOUT = 2, 1
FAILED, NO_MEMORY = -1, -4
STATUSES = {
    abi.WRONG_RESULT: "a wrong result",
    -2: "a timeout",
    -3: "no device",
    NO_MEMORY: "no memory",
    -5: "a bad parameter",
    -10: "a driver that does not match the library",
}


class OutOfNpuMemory(DeviceError):
    """Of the board's memory, or of the addresses in one domain."""


class Info(Structure):
    """Scales stay on the host."""

    _fields_ = (
        *((name, c_int32) for name in ("M", "K", "N", "type")),
        *((name, c_int16) for name in ("B_layout", "B_quant_type", "AC_layout", "AC_quant_type")),
        ("iommu_domain_id", c_int32),
        ("group_size", c_int16),
        ("reserved", c_int8 * 34),
    )


class Attribute(Structure):
    _fields_ = (
        ("name", c_char * 256),
        ("n_dims", c_uint32),
        ("dims", c_uint32 * 16),
        ("size", c_uint32),
        ("type", c_int32),
    )


FUNCTIONS: dict[str, list[Any]] = {  # the result's type, then the arguments'
    "rknn_matmul_create": [c_int, POINTER(c_uint64), POINTER(Info), c_void_p],
    "rknn_matmul_set_core_mask": [c_int, c_uint64, c_int],
    "rknn_create_mem": [c_void_p, c_uint64, c_uint32],
    "rknn_matmul_set_io_mem": [c_int, c_uint64, c_void_p, POINTER(Attribute)],
    "rknn_mem_sync": [c_int, c_uint64, c_void_p, c_int],
    "rknn_matmul_run": [c_int, c_uint64],
    "rknn_destroy_mem": [c_int, c_uint64, c_void_p],
    "rknn_matmul_destroy": [c_int, c_uint64],
}


class Context(NamedTuple):
    handle: int
    a: Attribute
    b: Attribute
    c: Attribute


class Runtime:
    """Owns contexts and buffers. All are made on one thread, at the start: the driver's addresses fragment."""

    def __init__(self, path: Path) -> None:
        try:
            self._library = library = ctypes.CDLL(str(path.absolute()))
            for name, (result, *arguments) in FUNCTIONS.items():
                function = getattr(library, name)
                function.restype, function.argtypes = result, arguments
        except (OSError, AttributeError) as error:
            raise DeviceMissing(f"librknnrt.so does not load ({error}); use Rockchip's 2.3.2 or later") from error
        self.npu = abi.Npu(*(ctypes.cast(f, c_void_p) for f in (library.rknn_matmul_run, library.rknn_mem_sync)))
        self._contexts: list[Context] = []
        self._buffers: list[abi.Buffer] = []
        self.close = weakref.finalize(self, _destroy, library, self._buffers, self._contexts)
        self.close.atexit = False  # another thread may still be in a step

    @contextmanager
    def undone_on_error(self) -> Iterator[None]:
        """Destroys the contexts and buffers that were made within, if that fails."""
        buffers, contexts = len(self._buffers), len(self._contexts)
        try:
            yield
        except BaseException:
            _destroy(self._library, self._buffers[buffers:], self._contexts[contexts:])
            del self._buffers[buffers:], self._contexts[contexts:]
            raise

    def create(self, tokens: int, columns: int, rows: int, core: int, domain: int) -> Context:
        info = Info(
            tokens, columns, rows, INT8_TO_INT32, NATIVE_LAYOUT, AC_layout=NATIVE_LAYOUT, iommu_domain_id=domain
        )
        handle, attributes, shape = c_uint64(), (Attribute * 3)(), describe_shape(tokens, columns, rows)
        status = self._library.rknn_matmul_create(byref(handle), info, attributes)
        _require(
            status, f"create a matmul of {shape}", OutOfNpuMemory if status in (FAILED, NO_MEMORY) else DeviceError
        )
        self._contexts.append(context := Context(handle.value, *attributes))
        _require(self._library.rknn_matmul_set_core_mask(handle, 1 << core), f"use its core {core}")
        layouts = [attribute.dims[: attribute.n_dims] for attribute in attributes]
        if layouts != [
            [columns // A_TILE, tokens, A_TILE],
            [rows // BAND, columns // BAND, BAND, BAND],
            [rows // C_TILE, tokens, C_TILE],
        ]:
            raise DeviceError(f"the NPU lays out a matmul of {shape} as {layouts}, unlike an RK3588 or an RK3576")
        return context

    def allocate(self, context: Context, size: int) -> abi.Buffer:
        memory = self._library.rknn_create_mem(context.handle, size)
        if not memory:
            raise OutOfNpuMemory(
                f"the NPU cannot allocate {size} more bytes; stop its other users, or reboot the board"
            )
        data = c_void_p.from_address(memory)  # the description's first field
        self._buffers.append(buffer := abi.Buffer(context.handle, memory, data))
        return buffer

    def flush(self, buffer: abi.Buffer) -> None:
        _require(self._library.rknn_mem_sync(buffer.owner, buffer.memory, abi.TO_DEVICE), "take the weights")

    def bind(self, context: Context, a: abi.Buffer, b: abi.Buffer, c: abi.Buffer) -> None:
        for buffer, attribute in (a, context.a), (b, context.b), (c, context.c):
            _require(self._library.rknn_matmul_set_io_mem(context.handle, buffer.memory, attribute), "bind a buffer")


def describe_status(status: int) -> str:
    return STATUSES.get(status, f"status {status}")


def describe_shape(tokens: int, columns: int, rows: int) -> str:
    return f"{tokens} x {columns} x {rows}"


def _require(status: int, action: str, error: type[DeviceError] = DeviceError) -> None:
    if status:
        raise error(f"the NPU cannot {action}: it gave {describe_status(status)}")


def _destroy(library: ctypes.CDLL, buffers: list[abi.Buffer], contexts: list[Context]) -> None:
    """The other order crashes."""
    for buffer in buffers:
        library.rknn_destroy_mem(buffer.owner, buffer.memory)
    for context in contexts:
        library.rknn_matmul_destroy(context.handle)
