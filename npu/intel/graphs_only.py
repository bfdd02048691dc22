"""Runs an `intel-npu` bundle of format 1 or 2. It has no weights for the kernels, so its CPU is OpenVINO's.

Its graphs hold keys, values and state in units of their own, which no other executor could share.
"""

import functools
import logging
from collections.abc import Callable

import numpy as np

from common.errors import DeviceError
from npu.arrays import Floats
from npu.bundle.reader import Bundle
from npu.cache.memory import Memory
from npu.embeddings import embed, open_tables
from npu.executor import Batch, ExecutorOptions
from npu.golden import kl_by_row
from npu.intel import steps
from npu.intel.choice import Pairing, Processor, choose_devices
from npu.intel.device import Device
from npu.intel.graphs import Graphs
from npu.intel.runner import GraphRunner
from npu.intel.shapes import MOST_PROBE_KL, PHASES, PROBE_TOKENS, PROMPT_TOKENS, graph_sizes, new_entries
from npu.intel.storage import FixedBacking, HostRecurrentStates
from npu.openvino import ports
from npu.openvino.storage.variables import KV_TYPES, VariableStorage

log = logging.getLogger(__name__)


class GraphsOnlyExecutor:
    rounding_kl = 0.0
    drafter = None
    least_batch = PROMPT_TOKENS

    def __init__(self, bundle: Bundle, options: ExecutorOptions) -> None:
        self.spec = spec = bundle.manifest.spec
        context, dtype = options.context or bundle.manifest.context, KV_TYPES[options.kv]
        self._graphs, self._options, self._tables = Graphs(bundle, options.kv), options, open_tables(bundle)
        self._sizes = graph_sizes(spec, context, options.chunk)
        self._states = HostRecurrentStates(spec)
        self._windows = {name: owner.window for layer, owner in spec.kv_owners.items() for name in ports.states(layer)}
        self._backings = {
            name: FixedBacking([size[window] for size in self._sizes], dtype) for name, window in self._windows.items()
        }
        storage = VariableStorage(spec, dtype, self._backings)
        self.memory = Memory(spec, storage, context, options.chunk, self._states if spec.recurrent_layers else None)
        self.fault: str | None = None
        choice = choose_devices(self._graphs, options, self._ready_to_time)
        self._use(choice)
        if choice.uses_npu and not self._graphs_agree():
            log.warning("the NPU plugin folded this model's layers wrongly, so it compiles each one")
            self._graphs.may_fold = False
            self._use(choice)

    def open_draft_model(self) -> None:
        return None

    def use_threads(self, count: int) -> int:
        return len(self._options.worker_cores)  # they are fixed when the model is compiled

    def run(self, batch: Batch) -> Floats:
        """A graph gives logits for one row, so a step ends at each wanted token."""
        count, logits, start = len(batch.tokens), {}, 0
        if count > self.memory.chunk or self.memory.length + count > self.memory.context:
            self.memory.extend(count)  # refuses
        for stop in sorted({count, *(row + 1 for row in batch.wanted)}):
            while start < stop:
                part = batch.part(start, min(stop, start + PROMPT_TOKENS))
                start += len(part.tokens)
                logits[start - 1] = self._run_part(part)
        return np.array([logits[row] for row in batch.wanted], np.float32).reshape(-1, self.spec.vocabulary_size)

    def _use(self, choice: Pairing) -> None:
        self.runners: dict[str, GraphRunner] = {}  # the NPU may not have room for the old ones too
        for phase, device in choice.by_phase.items():
            assert isinstance(device, Device)
            self.runners[phase] = GraphRunner(device, self._graphs, PHASES[phase], self._sizes)
        self.device, self.driver = choice.name, choice.driver

    def _ready_to_time(self, phase: str, device: Processor) -> Callable[[], object]:
        assert isinstance(device, Device)
        return functools.partial(
            self._probe, GraphRunner(device, self._graphs, PHASES[phase], self._sizes[:1]), [range(1)]
        )

    def _graphs_agree(self) -> bool:
        """The plugin can wire a folded graph wrongly without an error. Prefill and decode are folded apart."""
        count = min(PROBE_TOKENS, self.memory.chunk, self.spec.vocabulary_size)
        at_once = self._probe(self.runners["prefill"], [range(count)])
        singly = self._probe(self.runners["decode"], [range(token, token + 1) for token in range(count)])
        return bool(kl_by_row(at_once[None], singly[None]).max() < MOST_PROBE_KL)

    def _probe(self, runner: GraphRunner, runs: list[range]) -> Floats:
        logits = [self._step(runner, Batch(tokens)) for tokens in runs]
        self.memory.reset()
        return logits[-1]

    def _run_part(self, batch: Batch) -> Floats:
        phase = "decode" if len(batch.tokens) == 1 else "prefill"
        try:
            return self._step(self.runners[phase], batch)
        except DeviceError as error:
            if self.device == "CPU":
                raise
            log.warning("falling back to CPU, because %s", error)
            self.fault = str(error)
        self._use(Pairing(dict.fromkeys(PHASES, Device("CPU", self._graphs, self._options))))
        return self._step(self.runners[phase], batch)

    def _step(self, runner: GraphRunner, batch: Batch) -> Floats:
        """The memory changes only once the graph has run, so another device can repeat a step that failed."""
        cache, count, embedded = self.memory, len(batch.tokens), embed(self._tables, self.spec, batch)
        with cache.looking_ahead():
            step = cache.extend(count)
            slots = {self._windows[name]: backing.array.shape[1] for name, backing in self._backings.items()}
            inputs = steps.token_inputs(self.spec, embedded, step, cache.start, slots, runner.tokens)
            inputs |= {name: backing.array[None] for name, backing in self._backings.items()}
            outputs = runner.run(slots.get(None, 0), inputs | steps.state_inputs(self._states.layers), count)
        placements = cache.extend(count).placements
        for name, backing in self._backings.items():
            backing.write(placements[self._windows[name]].slots, outputs[new_entries(name)][0, :, :count])
        steps.advance_states(self._states.layers, outputs)
        return np.array(outputs[ports.LOGITS][0], np.float32)
