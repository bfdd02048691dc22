"""Runs static graphs over a cache that the host keeps. All are compiled at the start, since one can take minutes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from common.errors import DeviceError
from npu.arrays import Floats, Indices
from npu.bundle.reader import Bundle
from npu.cache.memory import Memory, slot_limit
from npu.cache.slots import Placement
from npu.embeddings import open_tables
from npu.executor import ExecutorOptions
from npu.intel.device import Device
from npu.intel.shapes import GRAPH_FILES, PROMPT_TOKENS, context_sizes, new_entries
from npu.openvino import ports
from npu.openvino.storage.variables import KV_TYPES, VariableStorage
from npu.rope import cos_and_sin

HIDDEN = np.float32(-30_000)  # finite in fp16, with room for a score


class FixedBacking:
    """An array that always has one of the graphs' sizes."""

    def __init__(self, sizes: list[int], dtype: str) -> None:
        self.array = np.zeros((0, 0, 0), dtype)
        self._sizes = sizes

    def resize(self, shape: tuple[int, int, int], keep: int) -> None:
        size = next(size for size in self._sizes if size >= shape[1])
        if size != self.array.shape[1]:
            resized = np.zeros((shape[0], size, shape[2]), self.array.dtype)
            if keep:
                resized[:, :keep] = self.array[:, :keep]
            self.array = resized
        self.array[:, keep:] = 0  # a hidden slot's share is 0, and 0 times a leftover NaN would not be

    def read(self, slots: Indices) -> NDArray[Any]:
        return self.array[:, slots]

    def write(self, slots: Indices, entries: NDArray[Any]) -> None:
        self.array[:, slots] = entries


class IntelNpuExecutor:
    extra_token_cost = 1.0  # each wanted row is a step
    least_batch = PROMPT_TOKENS

    def __init__(self, bundle: Bundle, options: ExecutorOptions) -> None:
        self.spec = spec = bundle.manifest.spec
        device, context = Device(bundle, options), options.context or bundle.manifest.context
        self.device, self.driver = device.name, device.driver
        self._device = device  # the compiled graphs use its mapping of the weights
        self._threads = len(options.worker_cores)
        self._tables = open_tables(bundle)
        rings = {window: slot_limit(window, context, options.chunk) for window in spec.windows if window}
        contexts = context_sizes(context) if None in spec.windows else [0]
        self._requests = {
            (tokens, size): device.compile(tokens, {window: rings.get(window or 0, size) for window in spec.windows})
            for tokens in GRAPH_FILES
            for size in contexts
        }
        self._windows = {name: owner.window for layer, owner in spec.kv_owners.items() for name in ports.states(layer)}
        dtype = KV_TYPES[options.kv]
        self._backings = {
            name: FixedBacking([rings[window]] if window else contexts, dtype) for name, window in self._windows.items()
        }
        self.cache = Memory(spec, VariableStorage(spec, dtype, self._backings), context, options.chunk)

    def use_threads(self, count: int) -> int:
        return self._threads  # they are fixed when the model is compiled

    def run(self, tokens: Sequence[int], wanted: Sequence[int]) -> Floats:
        """A graph gives logits for one row, so a step ends at each wanted token."""
        if len(tokens) > self.cache.chunk or self.cache.length + len(tokens) > self.cache.context:
            self.cache.extend(len(tokens))  # refuses
        logits, start = {}, 0
        for stop in sorted({len(tokens), *(row + 1 for row in wanted)}):
            while start < stop:
                piece = tokens[start : min(stop, start + PROMPT_TOKENS)]
                start += len(piece)
                logits[start - 1] = self._step(piece)
        return np.array([logits[row] for row in wanted], np.float32).reshape(-1, self.spec.vocabulary_size)

    def _step(self, tokens: Sequence[int]) -> Floats:
        count, size = len(tokens), 1 if len(tokens) == 1 else PROMPT_TOKENS
        rows = {name: table.gather(tokens) for name, table in self._tables.items()}
        step = self.cache.extend(count)
        for index, rope in enumerate(self.spec.ropes):
            rows[ports.cos(index)], rows[ports.sin(index)] = cos_and_sin(rope, step.positions, self.cache.start)
        slots = {self._windows[name]: backing.array.shape[1] for name, backing in self._backings.items()}
        for window, placement in step.placements.items():
            rows[ports.mask(window)] = _mask(placement, slots[window], size)
        # Padding repeats the last token, and no real token sees it.
        inputs: dict[str, NDArray[Any]] = {
            name: np.pad(x, ((0, size - count), (0, 0)), "edge") for name, x in rows.items()
        }
        inputs |= {name: backing.array[None] for name, backing in self._backings.items()}
        inputs[ports.WANTED_ROWS] = np.array([count - 1], np.int32)
        try:
            outputs = self._requests[size, slots.get(None, 0)].infer(inputs, share_inputs=True, share_outputs=True)
        except RuntimeError as error:
            raise DeviceError(f"{self.device} failed: {str(error).strip().splitlines()[-1]:.200}") from error
        logits = np.array(outputs[ports.LOGITS][0], np.float32)
        if not np.isfinite(logits).all():
            raise DeviceError(f"the output of {self.device} is not finite; run `edgellm check`")
        for name, backing in self._backings.items():
            backing.write(step.placements[self._windows[name]].slots, outputs[new_entries(name)][0, :, :count])
        return logits


def _mask(placement: Placement, slots: int, size: int) -> Floats:
    """The new tokens are not in their slots yet, but behind them all."""
    visible = placement.visible()
    seen = np.zeros((len(visible), slots + size), bool)
    seen[:, : visible.shape[1]] = visible
    seen[:, placement.slots] = False
    seen[:, slots : slots + len(visible)] = visible[:, placement.slots]
    return np.where(seen, np.float32(0), HIDDEN)
