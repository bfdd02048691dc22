"""The recurrent layers' state, in arrays that the kernels update in place."""

from math import prod

import numpy as np

from npu.arrays import Floats
from npu.cache.storage import LayerArrays
from npu.cpu import abi
from npu.cpu.library import Kernels
from npu.cpu.storage import untouched
from npu.spec import DeltaRule, ModelSpec

MAX_RECORDS = 32  # a step repeats the updates of all that stay tentative


class HostStates:
    """A delta rule's matrices lie in strips of columns, as the kernels want them. `read` and `write` hide that.

    A convolution's records are further rows of its history, and kernels/recurrent.c describes a delta rule's.
    """

    def __init__(self, spec: ModelSpec, kernels: Kernels) -> None:
        self.max_records, self.recorded = MAX_RECORDS, 0
        self._kernels = kernels
        self._mixers = mixers = spec.recurrent_layers
        self._histories = {layer: _floats(each.taps - 1 + MAX_RECORDS, each.channels) for layer, each in mixers.items()}
        self._rules = rules = {layer: each for layer, each in mixers.items() if isinstance(each, DeltaRule)}
        self._strips = {layer: _floats(*_strips_shape(rule)) for layer, rule in rules.items()}
        self._records = {layer: _floats(MAX_RECORDS, _record_floats(rule)) for layer, rule in rules.items()}

    @property
    def nbytes(self) -> int:
        return sum(4 * prod(shape) for mixer in self._mixers.values() for shape in mixer.state_shapes)

    def read(self, records: int | None = None) -> LayerArrays:
        records = self.recorded if records is None else records
        # One allocation gets huge pages. With one for each layer, page faults took longer than the copying.
        free = np.empty(self.nbytes // 4, np.float32)
        states: LayerArrays = {}
        for layer, mixer in self._mixers.items():
            copies = []
            for array, shape in zip(self._state(layer, records), mixer.state_shapes, strict=True):
                copy, free = free[: array.size], free[array.size :]
                copy.reshape(array.shape)[...] = array
                copies.append(copy.reshape(shape))
            states[layer] = tuple(copies)
        return states

    def write(self, states: LayerArrays) -> None:
        self.recorded = 0
        for layer in self._mixers:
            for array, state in zip(self._state(layer), states[layer], strict=True):
                array[...] = state.reshape(array.shape)

    def clear(self) -> None:
        self.recorded = 0
        for layer in self._mixers:
            for array in self._state(layer):
                array.fill(0)

    def history(self, layer: int) -> int:
        """Its address."""
        return int(self._histories[layer].ctypes.data)

    def describe(self, layer: int) -> abi.DeltaRuleOp:
        """Without the weights."""
        rule, addresses = self._rules[layer], (each[layer].ctypes.data for each in (self._strips, self._records))
        return abi.DeltaRuleOp(None, None, *addresses, rule.key_heads, rule.value_heads, rule.head_size)

    def _state(self, layer: int, records: int = 0) -> tuple[Floats, ...]:
        """Without records, views. Matrices come as [heads, rows, strips, STRIP]."""
        history = self._histories[layer][records : records + self._mixers[layer].taps - 1]
        if layer not in self._rules:
            return (history,)
        strips = self._strips[layer]
        if records:
            strips, rule = strips.copy(), self.describe(layer)
            rule.matrices = strips.ctypes.data
            self._kernels.fold(rule, records)
        return history, strips.swapaxes(1, 2)


def _strips_shape(rule: DeltaRule) -> tuple[int, ...]:
    return rule.value_heads, rule.head_size // abi.STRIP, rule.head_size, abi.STRIP


def _record_floats(rule: DeltaRule) -> int:
    return (rule.key_heads + rule.value_heads) * rule.head_size + -(-rule.value_heads // abi.STRIP) * abi.STRIP


def _floats(*shape: int) -> Floats:
    return untouched((*shape[:-1], 4 * shape[-1])).view(np.float32)
