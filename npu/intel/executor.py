"""Runs static graphs over a cache that the host keeps."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from common.errors import DeviceError
from npu.arrays import Floats
from npu.bundle.reader import Bundle
from npu.cache.memory import Memory, slot_limit
from npu.cache.slots import Placement
from npu.embeddings import open_tables
from npu.executor import Batch, ExecutorOptions
from npu.golden import kl_by_row
from npu.intel import shapes
from npu.intel.graphs import Graphs
from npu.intel.runner import Arrays, Runner
from npu.intel.shapes import GRAPH_FILES, PROMPT_TOKENS, context_sizes, new_entries
from npu.intel.storage import FixedBacking, HostStates
from npu.openvino import ports
from npu.openvino.storage.variables import KV_TYPES, VariableStorage
from npu.rope import cos_and_sin

log = logging.getLogger(__name__)
HIDDEN = np.float32(-30_000)  # finite in fp16, with room for a score
PROBE_TOKENS, MOST_PROBE_KL = 8, 0.05  # far above fp16's rounding


class IntelNpuExecutor:
    rounding_kl = 0.0
    drafter = None
    least_batch = PROMPT_TOKENS

    def __init__(self, bundle: Bundle, options: ExecutorOptions) -> None:
        self.spec = spec = bundle.manifest.spec
        context = options.context or bundle.manifest.context
        self._threads = len(options.worker_cores)
        self._tables = open_tables(bundle)
        rings = {window: slot_limit(window, context, options.chunk) for window in spec.windows if window}
        contexts = context_sizes(context) if None in spec.windows else [0]
        self._graphs, self._options = Graphs(bundle, options.kv), options
        self._sizes = [{window: rings.get(window or 0, size) for window in spec.windows} for size in contexts]
        self._runner = Runner(self._graphs, options, self._sizes)
        self.device, self.driver = self._runner.device, self._runner.driver
        self.fault: str | None = None
        self._triangles = {size: shapes.triangles(size) for size in GRAPH_FILES if shapes.has_delta_layers(spec)}
        self._states = HostStates(spec)
        self._windows = {name: owner.window for layer, owner in spec.kv_owners.items() for name in ports.states(layer)}
        dtype = KV_TYPES[options.kv]
        self._backings = {
            name: FixedBacking([rings[window]] if window else contexts, dtype) for name, window in self._windows.items()
        }
        storage = VariableStorage(spec, dtype, self._backings)
        self.cache = Memory(spec, storage, context, options.chunk, self._states if spec.recurrent_layers else None)
        if self._runner.uses_npu and not self._graphs_agree():
            log.warning("the NPU plugin folded this model's layers wrongly, so it compiles each one")
            self._graphs.may_fold = False
            del self._runner  # the NPU may not have room for both
            self._runner = Runner(self._graphs, options, self._sizes)

    def open_draft_model(self) -> None:
        return None

    def use_threads(self, count: int) -> int:
        return self._threads  # they are fixed when the model is compiled

    def run(self, batch: Batch) -> Floats:
        """A graph gives logits for one row, so a step ends at each wanted token."""
        tokens, wanted = batch.tokens, batch.wanted
        if len(tokens) > self.cache.chunk or self.cache.length + len(tokens) > self.cache.context:
            self.cache.extend(len(tokens))  # refuses
        logits, start = {}, 0
        for stop in sorted({len(tokens), *(row + 1 for row in wanted)}):
            while start < stop:
                piece = tokens[start : min(stop, start + PROMPT_TOKENS)]
                start += len(piece)
                logits[start - 1] = self._step(piece)
        return np.array([logits[row] for row in wanted], np.float32).reshape(-1, self.spec.vocabulary_size)

    def _graphs_agree(self) -> bool:
        """The plugin can wire a folded graph wrongly without an error. Prefill and decode are folded apart."""
        tokens = range(min(PROBE_TOKENS, self.cache.chunk, self.cache.context, self.spec.vocabulary_size))
        at_once = self._step(tokens)
        self.cache.reset()
        singly = [self._step([token]) for token in tokens][-1]
        self.cache.reset()
        return self.fault is not None or bool(kl_by_row(at_once[None], singly[None]).max() < MOST_PROBE_KL)

    def _step(self, tokens: Sequence[int]) -> Floats:
        count, size = len(tokens), 1 if len(tokens) == 1 else PROMPT_TOKENS
        rows = {name: table.gather(tokens) for name, table in self._tables.items()}
        step = self.cache.extend(count)
        for index, rope in ports.turning_ropes(self.spec).items():
            rows[ports.cos(index)], rows[ports.sin(index)] = cos_and_sin(rope, step.positions, self.cache.start)
        slots = {self._windows[name]: backing.array.shape[1] for name, backing in self._backings.items()}
        for window, placement in step.placements.items():
            rows[ports.mask(window)] = _mask(placement, slots[window], size)
        # Padding repeats the last token, and no real token sees it.
        inputs: Arrays = {name: np.pad(x, ((0, size - count), (0, 0)), "edge") for name, x in rows.items()}
        inputs |= {name: backing.array[None] for name, backing in self._backings.items()}
        inputs[ports.WANTED_ROWS] = np.array([count - 1], np.int32)
        inputs |= self._recurrent_inputs(count, size)
        outputs = self._run_graph(size, slots.get(None, 0), inputs)
        for name, backing in self._backings.items():
            backing.write(step.placements[self._windows[name]].slots, outputs[new_entries(name)][0, :, :count])
        self._states.commit(outputs)
        return np.array(outputs[ports.LOGITS][0], np.float32)

    def _run_graph(self, size: int, slots: int, inputs: Arrays) -> Arrays:
        """All the state is on the host, so the CPU can repeat a step on which another device failed."""
        try:
            return self._runner.run(size, slots, inputs)
        except DeviceError as error:
            if self.driver is None:
                raise
            log.warning("the CPU takes over, because %s", error)
            self._runner = Runner(self._graphs, replace(self._options, device="CPU"), self._sizes)
            self.device, self.driver, self.fault = self._runner.device, self._runner.driver, str(error)
            return self._runner.run(size, slots, inputs)

    def _recurrent_inputs(self, count: int, size: int) -> Arrays:
        """The state, and what keeps the padding out of it."""
        inputs: Arrays = dict(self._states.inputs)
        for taps in {mixer.taps for mixer in self.spec.recurrent_layers.values()}:
            inputs[shapes.history_rows(taps)] = np.arange(count, count + taps - 1, dtype=np.int32)
        if self._triangles:
            inputs |= self._triangles[size]
            inputs[shapes.IS_REAL] = (np.arange(size) < count).astype(np.float32).reshape(1, 1, -1, 1)
        return inputs


def _mask(placement: Placement, slots: int, size: int) -> Floats:
    """The new tokens are not in their slots yet, but behind them all."""
    visible = placement.visible()
    seen = np.zeros((len(visible), slots + size), bool)
    seen[:, : visible.shape[1]] = visible
    seen[:, placement.slots] = False
    seen[:, slots : slots + len(visible)] = visible[:, placement.slots]
    return np.where(seen, np.float32(0), HIDDEN)
