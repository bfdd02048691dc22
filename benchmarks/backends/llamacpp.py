"""llama.cpp through llama-cpp-python, which pip compiles for this machine. Its low-level calls add no Python work."""

import re
import time

import llama_cpp
import numpy as np
from llama_cpp import GGML_TYPE_F16, GGML_TYPE_Q4_0, GGML_TYPE_Q8_0

from benchmarks.backends.backend import Setup, random_tokens
from edge.engine.prefix_cache.tree import common_length

KV_TYPES = {"f16": GGML_TYPE_F16, "q8_0": GGML_TYPE_Q8_0, "q4_0": GGML_TYPE_Q4_0}
BATCH = 512


class Runtime:
    def __init__(self, setup: Setup) -> None:
        self._llama = llama_cpp.Llama(
            str(setup.gguf),
            n_ctx=setup.context,
            n_batch=BATCH,
            n_threads=setup.threads,
            n_threads_batch=setup.threads,
            flash_attn=True,
            swa_full=setup.state_dir is not None,
            type_k=KV_TYPES[setup.kv],
            type_v=KV_TYPES[setup.kv],
            verbose=False,
        )
        self._batch = llama_cpp.llama_batch_init(BATCH, 0, 1)
        self._length = 0
        self._last_prompt: list[int] = []

    def features(self) -> str:
        """The instruction sets of this build. LLAMA_CPP_LIB_PATH names the folder of another."""
        return " ".join(re.findall(r"(\w+) = 1", llama_cpp.llama_print_system_info().decode()))

    def prompt(self, count: int) -> float:
        self._cut(0)
        tokens, started = random_tokens(count, self._llama.n_vocab()), time.perf_counter()
        self._feed(tokens).argmax()
        return count / (time.perf_counter() - started)

    def decode(self, count: int, depth: int) -> float:
        if self._length != depth:
            self._cut(0)
            self._feed(random_tokens(depth, self._llama.n_vocab()))
        token, started = 0, time.perf_counter()
        for _ in range(count):
            token = int(self._feed([token]).argmax())
        speed = count / (time.perf_counter() - started)
        self._cut(depth)
        return speed

    def first_token(self, tokens: list[int]) -> tuple[int, float]:
        """Tokens evaluated and seconds, keeping all that the last prompt shares with this one."""
        started = time.perf_counter()
        self._cut(kept := common_length(np.array(self._last_prompt), np.array(tokens[:-1])))
        self._feed(tokens[kept:]).argmax()
        self._last_prompt = tokens
        return len(tokens) - kept, time.perf_counter() - started

    def logits(self, tokens: list[int]) -> np.ndarray:
        """For up to a batch of tokens."""
        self._cut(0)
        return self._feed(tokens, wanted=len(tokens)).copy()

    def _cut(self, length: int) -> None:
        llama_cpp.llama_memory_seq_rm(llama_cpp.llama_get_memory(self._llama.ctx), 0, length, -1)
        self._length = length

    def _feed(self, tokens: list[int], wanted: int = 1) -> np.ndarray:
        batch = self._batch
        for start in range(0, len(tokens), BATCH):
            batch.n_tokens = len(piece := tokens[start : start + BATCH])
            for row, token in enumerate(piece):
                batch.token[row], batch.pos[row], batch.n_seq_id[row] = token, self._length + row, 1
                batch.seq_id[row][0], batch.logits[row] = 0, start + row >= len(tokens) - wanted
            if status := llama_cpp.llama_decode(self._llama.ctx, batch):
                raise RuntimeError(f"llama_decode returned {status}")
            self._length += len(piece)
        if not tokens:
            return np.empty(0)
        return np.ctypeslib.as_array(llama_cpp.llama_get_logits(self._llama.ctx), (wanted, self._llama.n_vocab()))
