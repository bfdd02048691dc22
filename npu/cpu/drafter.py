"""Runs a model's own drafter on the kernels, over the model's own memory."""

import numpy as np

from npu.arrays import Floats, Indices
from npu.cache.memory import Memory
from npu.cpu import abi
from npu.cpu.library import Kernels
from npu.cpu.lowering import Lowering
from npu.cpu.program import Program
from npu.embeddings import EmbeddingTable
from npu.executor import Choose, TopTokens
from npu.forward import HIDDEN_INPUT, TOKEN_TABLE, draft

ONLY_ROW = np.zeros(1, np.int64)
ONE_TOKEN = abi.KernelStep(ONLY_ROW.ctypes.data, 1, 1)
BEST_TOKEN = TopTokens(1, is_for_draft=True)


class CpuDraftHead:
    def __init__(self, lowering: Lowering, kernels: Kernels, memory: Memory, table: EmbeddingTable) -> None:
        self.program = Program(lowering, 1, draft)
        self._kernels, self._memory, self._table = kernels, memory, table
        self._positions: list[int] = []
        self._hidden: Floats = np.empty((0, 0), np.float32)

    def follow(self, positions: Indices, hidden: Floats) -> None:
        """Takes the hidden states of a step's wanted tokens, which must stay as they are until the next step."""
        self._positions, self._hidden = positions.tolist(), hidden

    def draft(self, token: int, choose: Choose) -> None:
        memory, program, lowering = self._memory, self.program, self.program.lowering
        if memory.end - 1 not in self._positions:
            return
        hidden = self._hidden[self._positions.index(memory.end - 1)]
        has_own_kv = lowering.spec.prediction_layer is not None
        chosen: int | None = token
        step = None
        with memory.looking_ahead():
            while chosen is not None:
                if has_own_kv or step is None:  # without keys, every draft stands where the first does
                    step = memory.extend(1)
                    # The first token has no hidden state before it, and so no sound keys in a prediction layer.
                    lowering.storage.show(step, sees_first=not has_own_kv, sees_itself=has_own_kv)
                program.fill({TOKEN_TABLE: self._table.gather([chosen]), HIDDEN_INPUT: hidden}, step, memory.start)
                chosen = choose(program.run(self._kernels, ONE_TOKEN, top=BEST_TOKEN)[0])
                hidden = program.hidden[0]
