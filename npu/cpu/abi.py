"""kernels/edgellm.h, for ctypes."""

from ctypes import Structure, c_bool, c_char_p, c_float, c_int, c_int32, c_int64, c_void_p
from enum import IntEnum
from typing import Any

VERSION = 8
ACTIVATIONS = {"gelu": 0, "silu": 1, "sigmoid": 2, "identity": 3}
STRIP = 16
Kind = IntEnum(
    "Kind",
    "LINEAR EXPERTS NORM ADD SCALE SOFTCAP GATE PART ROPE STORE ATTEND NARROW ROW_GATE CONVOLVE DELTA_RULE SHORTLIST "
    "LAYER_NORM GELU CLAMP ATTEND_ALL",
    start=0,
)


def _of(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class TiledMatrix(Structure):
    _fields_ = _of(c_void_p, "tiles bias out") + _of(c_int32, "format rows columns")


class ExpertsOp(Structure):
    _fields_ = (
        _of(TiledMatrix, "gate up down")
        + _of(c_void_p, "scales selection_bias")
        + _of(c_int32, "count used activation is_sigmoid")
    )


class Convolution(Structure):
    _fields_ = _of(c_void_p, "weights history") + _of(c_int32, "taps then_silu")


class DeltaRuleOp(Structure):
    _fields_ = _of(c_void_p, "decay_rates decay_bias matrices records") + _of(
        c_int32, "key_heads value_heads head_size"
    )


class ShortlistOp(Structure):
    _fields_ = (
        _of(TiledMatrix, "head")
        + _of(c_void_p, "coarse mean balances spreads directions ignored ignored_starts searched")
        + _of(c_int64, "head_offset tiles_read")
        + _of(c_int32, "file count limit searched_count")
        + _of(c_float, "margin logit_scale softcap")
    )


class Window(Structure):
    _fields_ = _of(c_void_p, "slots order first stop")


class AttentionOp(Structure):
    _fields_ = (
        _of(c_void_p, "keys values window")
        + _of(c_int32, "format capacity heads kv_heads head_size")
        + _of(c_float, "scale softcap")
    )


class Op(Structure):
    _fields_ = (
        _of(c_void_p, "a b c out detail") + _of(c_int32, "kind parts size number is_narrow") + _of(c_float, "factor")
    )


class KernelStep(Structure):
    _fields_ = _of(c_void_p, "wanted") + _of(c_int32, "tokens wanted_count recorded tentative")


# The result's type, then the arguments'.
FUNCTIONS: dict[str, list[Any]] = {
    "edgellm_isa_name": [c_char_p, c_int],
    "edgellm_open": [c_void_p, c_int, c_void_p, c_int, c_bool],
    "edgellm_close": [None, c_void_p],
    "edgellm_use_workers": [c_int, c_void_p, c_int],
    "edgellm_run": [c_bool, c_void_p, c_void_p, c_int, c_void_p],
    "edgellm_dequantise": [None, c_void_p, c_void_p, c_int, c_int, c_void_p],
    "edgellm_fold": [None, c_void_p, c_void_p, c_int],
    "edgellm_coarsen": [c_bool, c_void_p, c_void_p, c_int, c_int, c_void_p],
    "edgellm_encode": [None, c_void_p, c_int, c_int, c_int, c_void_p, c_void_p],
    "edgellm_decode": [None, c_void_p, c_int, c_int, c_int, c_void_p, c_void_p],
}
