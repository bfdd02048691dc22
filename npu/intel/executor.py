"""The `cpu` executor, beside which an NPU or a GPU may prefill and decode. All work on the kernels' memory."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from common.errors import DeviceError
from npu.arrays import Floats
from npu.bundle.reader import Bundle
from npu.cpu.executor import CpuExecutor
from npu.embeddings import embed
from npu.executor import Batch, ExecutorOptions
from npu.golden import kl_by_row
from npu.intel import steps, system
from npu.intel.experts import HostExperts
from npu.intel.mirror import MirroredStorage
from npu.intel.pieces import StepPiece, cut_batch
from npu.intel.shapes import MOST_PROBE_KL, PHASES, PROBE_TOKENS, PROMPT_TOKENS
from npu.openvino import ports

if TYPE_CHECKING:  # on the CPU alone, OpenVINO is not imported
    from npu.intel.choice import Processor
    from npu.intel.runner import GraphRunner

log = logging.getLogger(__name__)
ROUNDING_ALLOWANCE = 3  # times what rounding the graphs' weights cost on the conversion's short sample


class IntelExecutor(CpuExecutor):
    storage_class = MirroredStorage
    _storage: MirroredStorage

    def __init__(self, bundle: Bundle, options: ExecutorOptions) -> None:
        super().__init__(bundle, replace(options, device=None))
        self.runners: dict[str, GraphRunner] = {}  # by phase; the kernels have any other
        self._least_run = 2
        self._least_batch_on_cpu = self.least_batch
        device = (options.device or system.AUTO).strip().upper()
        if device == system.AUTO and not system.has_accelerator(options.sysfs_root):
            self.fault = system.npu_fault(options.sysfs_root)
            log.log(logging.WARNING if self.fault else logging.INFO, "using the CPU: %s", self.fault or "it is alone")
        elif device != "CPU":
            self._open_graphs(bundle, replace(options, device=device))

    def open_draft_model(self) -> CpuExecutor | None:
        return None if "decode" in self.runners else super().open_draft_model()

    def run(self, batch: Batch) -> Floats:
        count, memory = len(batch.tokens), self.memory
        is_refused = not 0 < count <= min(memory.chunk, memory.context - memory.length)
        if not self.runners or is_refused or not all(0 <= row < count for row in batch.wanted):
            return super().run(batch)
        pieces = cut_batch(batch, self._least_run if "prefill" in self.runners else None, "decode" in self.runners)
        logits: dict[int, Floats] = {}
        for piece in pieces:
            part = _part_of(batch, piece)
            rows = self._run_graph(runner, part) if (runner := self.runners.get(piece.worker)) else None
            rows = super().run(part) if rows is None else rows
            if len(part.wanted) == len(batch.wanted) and piece is pieces[-1]:
                return rows
            logits |= {piece.start + row: each for row, each in zip(part.wanted, rows, strict=True)}
        return np.array([logits[row] for row in batch.wanted], np.float32).reshape(-1, self.spec.vocabulary_size)

    def _open_graphs(self, bundle: Bundle, options: ExecutorOptions) -> None:
        from npu.intel.choice import choose_devices
        from npu.intel.graphs import Graphs

        self._graphs, self._experts = Graphs(bundle, options.kv), HostExperts(self._program.lowering, self._kernels)
        choice = choose_devices(self._graphs, options, self._ready_to_time)
        allowance = ROUNDING_ALLOWANCE * (bundle.manifest.requantisation_kl or 0)
        self._compile(choice.by_phase)
        if choice.uses_npu and not self._graphs_agree(MOST_PROBE_KL + allowance):
            log.warning("the NPU plugin folded this model's layers wrongly, so it compiles each one")
            self._graphs.may_fold = False
            self._compile(choice.by_phase)
        faults = [each for each in (choice.fault, *(runner.fault for runner in self.runners.values())) if each]
        self.device, self.driver, self.fault = choice.name, choice.driver, "; ".join(faults) or None
        self.rounding_kl = allowance if self.runners else 0
        if "prefill" in self.runners:
            self.least_batch, self._least_run = PROMPT_TOKENS, 2 if "decode" in self.runners else choice.least_run
        if "decode" in self.runners:  # it keeps no records, and gives a drafter no hidden state
            self.drafter, self.shortlists, self.memory.max_tentative = None, False, self.memory.rollback
        self._storage.drop_copy()
        if len(self.runners) == len(PHASES):
            self._weights.release()

    def _compile(self, devices: "dict[str, Processor]", size_count: int | None = None) -> None:
        from npu.intel.device import Device
        from npu.intel.runner import GraphRunner

        self.runners, sizes = {}, self._storage.sizes[:size_count]  # the NPU may not have room for the old ones too
        for phase, device in devices.items():
            if isinstance(device, Device):
                self.runners[phase] = GraphRunner(device, self._graphs, PHASES[phase], sizes, self._experts.run)

    def _ready_to_time(self, phase: str, device: "Processor") -> Callable[[], object]:
        self._compile({phase: device}, size_count=1)
        count = min(PHASES[phase], self.memory.chunk)
        batch = Batch(self._sample(count), [0] if phase == "decode" else [])

        def step() -> None:
            self.memory.reset()
            self._step(self.runners[phase], batch) if self.runners else CpuExecutor.run(self, batch)
            self.memory.reset()

        return step

    def _graphs_agree(self, most_kl: float) -> bool:
        """The plugin can wire a folded graph wrongly without an error."""
        tokens = self._sample(min(PROBE_TOKENS, self.memory.chunk))
        last = range(len(tokens) // 2, len(tokens))
        expected = CpuExecutor.run(self, Batch(tokens, last))
        self.memory.reset()
        with self._graphs.weights.being_copied():
            actual = [self._probe("prefill", Batch(tokens[: last.start]))] if last.start else []
            actual += [self._probe("decode", Batch([tokens[at]], [0])) for at in last]
        self.memory.reset()
        return bool(np.median(kl_by_row(expected, np.concatenate(actual))) < most_kl)  # a token may meet another expert

    def _probe(self, phase: str, batch: Batch) -> Floats:
        logits = self._step(self.runners[phase], batch) if phase in self.runners else None
        return CpuExecutor.run(self, batch) if logits is None else logits

    def _sample(self, count: int) -> list[int]:
        return [index * index % self.spec.vocabulary_size for index in range(count)]

    def _run_graph(self, runner: "GraphRunner", batch: Batch) -> Floats | None:
        """None if the kernels must run it."""
        try:
            return self._step(runner, batch)
        except DeviceError as error:
            log.warning("falling back to CPU, because %s", error)
            self.runners, self.least_batch = {}, self._least_batch_on_cpu
            self.device, self.driver, self.fault = "CPU", None, str(error)
            self._storage.drop_copy()
            return None

    def _step(self, runner: "GraphRunner", batch: Batch) -> Floats | None:
        """The memory changes only once the graph has run. None if no graph is large enough."""
        memory, count, embedded = self.memory, len(batch.tokens), embed(self._tables, self.spec, batch)
        states = self.states.read()
        with memory.looking_ahead():
            step = memory.extend(count, batch.rope_offsets, batch.bidirectional)
            slots = self._storage.slots
            if slots.get(None, 0) not in runner.parts:
                return None
            inputs = steps.token_inputs(self.spec, embedded, step, memory.start, slots, runner.tokens)
            inputs |= self._storage.graph_inputs() | steps.state_inputs(states)
            outputs = runner.run(slots.get(None, 0), inputs, count)
        self._storage.take_new_entries(memory.extend(count, batch.rope_offsets, batch.bidirectional), outputs)
        steps.advance_states(states, outputs)
        self.states.write(states)
        if self.drafter:
            self.drafter.follow(step.positions[:0], self._program.hidden)
        shape = len(batch.wanted), self.spec.vocabulary_size
        return np.broadcast_to(outputs[ports.LOGITS], shape).copy() if batch.wanted else np.empty(shape, np.float32)


def _part_of(batch: Batch, piece: StepPiece) -> Batch:
    """With what holds for the whole batch, where it also holds for the piece."""
    count = len(batch.tokens)
    if piece.stop - piece.start == count:
        return batch
    part = batch.part(piece.start, piece.stop)
    top = batch.top if len(part.wanted) == len(batch.wanted) else None
    return replace(part, allowed=batch.allowed, top=top, tentative=max(0, batch.tentative - (count - piece.stop)))
