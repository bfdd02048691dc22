"""Runs a bundle on our own kernels."""

import logging
from dataclasses import replace

import numpy as np

from common.errors import UserError
from npu.arrays import Floats
from npu.bundle.reader import Bundle
from npu.cache.memory import Memory
from npu.cpu import abi
from npu.cpu.drafter import CpuDraftHead
from npu.cpu.library import Kernels, instruction_sets
from npu.cpu.lowering import Lowering
from npu.cpu.program import Program
from npu.cpu.shortlist import MAX_TOP
from npu.cpu.states import HostStates
from npu.cpu.storage import HostStorage
from npu.cpu.weights import MappedWeights
from npu.embeddings import embed, open_tables
from npu.executor import Batch, ExecutorOptions
from npu.forward import TOKEN_TABLE

log = logging.getLogger(__name__)


class CpuExecutor:
    storage_class = HostStorage

    def __init__(self, bundle: Bundle, options: ExecutorOptions, kernels: Kernels | None = None) -> None:
        self.spec = spec = bundle.manifest.spec
        self.device = "CPU"
        self.driver: str | None = None
        self.fault: str | None = None
        self.rounding_kl = 0.0
        self.least_batch = 16
        self._bundle, self._options = bundle, options
        self._kernels = kernels or open_kernels(options)
        context = options.context or bundle.manifest.context
        self._storage = self.storage_class(spec, self._kernels, options.kv, context, options.chunk)
        self.states = states = HostStates(spec, self._kernels)
        self.memory = Memory(spec, self._storage, context, options.chunk, states if spec.recurrent_layers else None)
        self._tables = open_tables(bundle)
        self._weights = weights = MappedWeights(bundle)
        self._program = Program(Lowering(spec, weights, self._storage, states), self.memory.chunk)
        self.drafter: CpuDraftHead | None = None
        if spec.drafter:
            lowering, table = Lowering(spec, weights, self._storage, states), self._tables[TOKEN_TABLE]
            self.drafter = CpuDraftHead(lowering, self._kernels, self.memory, table)
        self.shortlists = bool(self._program.shortlist) and _may_shortlist(bundle, options)
        if options.head == "shortlist" and not self.shortlists:
            log.warning("%s has no coarse copy of its head, so all of it is read; convert it again", bundle.folder)
        if self._program.shortlist and self.shortlists:
            self._program.shortlist.read_ahead()

    def open_draft_model(self) -> "CpuExecutor | None":
        options = replace(self._options, context=self.memory.context, kv="f16", head="auto")
        bundle = self._bundle.draft_model()
        return CpuExecutor(bundle, options, self._kernels) if bundle else None

    def use_threads(self, count: int) -> int:
        return self._kernels.use_workers(count)

    def run(self, batch: Batch) -> Floats:
        top = batch.top
        is_shortlisted = top and (top.is_for_draft or self.shortlists) and top.count <= MAX_TOP
        return self._program.run(self._kernels, self._prepare(batch), batch.allowed, top if is_shortlisted else None)

    def _prepare(self, batch: Batch) -> abi.KernelStep:
        wanted, count = batch.wanted, len(batch.tokens)
        program = self._program
        if len(wanted) > count or not all(0 <= row < count for row in wanted):
            raise ValueError(f"a step of {count} tokens has no rows {wanted}")
        embedded = embed(self._tables, self.spec, batch)
        step = self.memory.extend(count, batch.rope_offsets, batch.bidirectional)
        self._storage.show(step)
        program.fill(embedded, step, self.memory.start)
        if shortlist := (self.drafter.program if self.drafter else program).shortlist:
            shortlist.note(batch.tokens)
        if self.drafter:
            self.drafter.follow(step.positions[list(wanted)], program.hidden)
        self._wanted = np.array(wanted, np.int64)  # the step points to it
        return abi.KernelStep(self._wanted.ctypes.data, count, len(wanted), *self.memory.record(count, batch.tentative))


def _may_shortlist(bundle: Bundle, options: ExecutorOptions) -> bool:
    check = bundle.manifest.shortlist
    if options.head == "auto":
        return options.kv != "f32" and check is not None and check.is_safe and check.saves_time
    return options.head == "shortlist"


def open_kernels(options: ExecutorOptions) -> Kernels:
    return Kernels(_instruction_set(options.device), options.worker_cores, is_exact=options.kv == "f32")


def _instruction_set(device: str | None) -> str:
    usable, name = instruction_sets(), (device or "CPU").lower()
    if name != "cpu" and name not in usable:
        raise UserError(f"the cpu target cannot use device {device!r} here; choose from CPU, {', '.join(usable)}")
    return usable[0] if name == "cpu" else name
