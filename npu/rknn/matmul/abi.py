"""kernels/rockchip/int8.h, for ctypes."""

from ctypes import POINTER, Structure, c_bool, c_int, c_int32, c_uint32, c_uint64, c_void_p
from typing import Any

from npu.cpu.accelerator import exported

A_TILE, BAND, C_TILE = 16, 32, 4
MAX_PART, MAX_BATCH, MAX_BATCHES, MAX_CORES = 2560, 128, 3, 3
TO_DEVICE = 1
WRONG_RESULT = 1
MULTIPLY = "edgellm_int8_multiply"


class Npu(Structure):
    _fields_ = (("run", c_void_p), ("sync", c_void_p), ("statuses", c_int32 * MAX_CORES))


class Buffer(Structure):
    _fields_ = (("owner", c_uint64), ("memory", c_void_p), ("data", c_void_p))


class MatmulPiece(Structure):
    _fields_ = (
        ("contexts", c_uint64 * MAX_BATCHES),
        ("b", Buffer),
        ("c", Buffer * MAX_BATCHES),
        ("column_sums", POINTER(c_int32)),
        *((name, c_int32) for name in ("first_row", "rows", "core")),
    )


class MatmulPart(Structure):
    _fields_ = (
        ("a", Buffer * MAX_BATCHES),
        ("pieces", POINTER(MatmulPiece)),
        *((name, c_void_p) for name in ("signs", "row_scales", "token_scales")),
        *((name, c_int32) for name in ("first_column", "columns")),
    )


class Int8Layer(Structure):
    _fields_ = (
        ("npu", POINTER(Npu)),
        ("parts", POINTER(MatmulPart)),
        ("batches", c_int32 * MAX_BATCHES),
        *((name, c_int32) for name in ("batch_count", "part_count", "piece_count")),
        ("calls", c_uint32),
    )


def pack(*arguments: Any) -> bool:
    return bool(exported("edgellm_int8_pack", c_bool, c_void_p, POINTER(Int8Layer), c_void_p, c_int)(*arguments))


def verify(*arguments: Any) -> int:
    return int(exported("edgellm_int8_verify", c_int, c_void_p, POINTER(Int8Layer), c_int, c_int, c_int)(*arguments))
