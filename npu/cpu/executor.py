"""Runs a bundle on our own kernels."""

import numpy as np

from common.errors import UserError
from npu.arrays import Floats
from npu.bundle.reader import Bundle
from npu.cache.memory import Memory
from npu.cpu.drafter import CpuDrafter
from npu.cpu.library import Kernels, instruction_sets
from npu.cpu.lowering import Lowering
from npu.cpu.program import Program
from npu.cpu.states import HostStates
from npu.cpu.storage import HostStorage
from npu.cpu.weights import MappedWeights
from npu.embeddings import embed, open_tables
from npu.executor import Batch, ExecutorOptions
from npu.forward import TOKEN_TABLE


class CpuExecutor:
    def __init__(self, bundle: Bundle, options: ExecutorOptions) -> None:
        self.spec = spec = bundle.manifest.spec
        self.device = "CPU"
        self.driver: str | None = None
        self.fault: str | None = None
        self.rounding_kl = 0.0
        # Tokens share the reading of the weights, but seldom that of their experts.
        self.extra_token_cost = 0.6 if spec.has_experts else 0.35
        self.least_batch = 16
        self._kernels = open_kernels(options)
        context = options.context or bundle.manifest.context
        self._storage = HostStorage(spec, self._kernels, options.kv, context, options.chunk)
        self.states = states = HostStates(spec)
        self.cache = Memory(spec, self._storage, context, options.chunk, states if spec.recurrent_layers else None)
        self._tables = open_tables(bundle)
        self._weights = weights = MappedWeights(bundle)
        self._program = Program(Lowering(spec, weights, self._storage, states), self.cache.chunk)
        self.drafter: CpuDrafter | None = None
        if spec.drafter:
            lowering, table = Lowering(spec, weights, self._storage, states), self._tables[TOKEN_TABLE]
            self.drafter = CpuDrafter(lowering, self._program.lowering, self._kernels, self.cache, table)

    def use_threads(self, count: int) -> int:
        return self._kernels.use_workers(count)

    def run(self, batch: Batch) -> Floats:
        wanted, count = batch.wanted, len(batch.tokens)
        program = self._program
        if len(wanted) > count or not all(0 <= row < count for row in wanted):
            raise ValueError(f"a step of {count} tokens has no rows {wanted}")
        embedded = embed(self._tables, self.spec, batch)
        step = self.cache.extend(count, batch.rope_offsets, batch.bidirectional)
        self._storage.show(step)
        program.fill(embedded, step, self.cache.start)
        if self.drafter:
            self.drafter.follow(step.positions[list(wanted)], program.hidden)
        return program.run(self._kernels, count, np.array(wanted, np.int64), batch.allowed)


def open_kernels(options: ExecutorOptions) -> Kernels:
    return Kernels(_instruction_set(options.device), options.worker_cores, is_exact=options.kv == "f32")


def _instruction_set(device: str | None) -> str:
    usable, name = instruction_sets(), (device or "CPU").lower()
    if name != "cpu" and name not in usable:
        raise UserError(f"the cpu target cannot use device {device!r} here; choose from CPU, {', '.join(usable)}")
    return usable[0] if name == "cpu" else name
