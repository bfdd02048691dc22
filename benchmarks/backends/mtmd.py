"""llama.cpp's `mtmd` library, from the same build as `llamacpp`."""

import ctypes
import time
from pathlib import Path

import llama_cpp
import numpy as np
from llama_cpp import mtmd_cpp as mtmd

from benchmarks.backends import llamacpp
from benchmarks.backends.backend import Setup


class Runtime(llamacpp.Runtime):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._threads = setup.threads

    def open(self, mmproj: Path, image_tokens: int) -> None:
        options = mtmd.mtmd_context_params_default()
        options.use_gpu, options.print_timings, options.n_threads = False, False, self._threads
        options.image_max_tokens = image_tokens
        self._mtmd = mtmd.mtmd_init_from_file(bytes(mmproj), self._llama.model, options)
        if not self._mtmd:
            raise RuntimeError(f"llama.cpp cannot load {mmproj}")

    def first_token_of(self, picture: bytes, before: str, after: str) -> tuple[int, float]:
        """Tokens evaluated and seconds, from the file's bytes on."""
        self._cut(0)
        started, text = time.perf_counter(), before.encode() + mtmd.mtmd_default_marker() + after.encode()
        data = (ctypes.c_uint8 * len(picture)).from_buffer_copy(picture)
        bitmap = mtmd.mtmd_helper_bitmap_init_from_buf(self._mtmd, data, len(picture), False)
        chunks, prompt = mtmd.mtmd_input_chunks_init(), mtmd.mtmd_input_text(text, len(text), False, True)
        bitmaps, end = (mtmd.mtmd_bitmap_p_ctypes * 1)(bitmap), llama_cpp.llama_pos()
        if mtmd.mtmd_tokenize(self._mtmd, chunks, ctypes.byref(prompt), bitmaps, 1):
            raise RuntimeError("llama.cpp cannot read the picture")
        context, count, tokens = self._llama.ctx, mtmd.mtmd_input_chunks_size(chunks), 0
        # It gives SmolVLM a tile beside an overview of the same pixels. For equal work, only the last view counts.
        for index in (0, count - 2, count - 1):
            chunk, is_last = mtmd.mtmd_input_chunks_get(chunks, index), index == count - 1
            tokens += mtmd.mtmd_input_chunk_get_n_tokens(chunk)
            if mtmd.mtmd_helper_eval_chunk_single(
                self._mtmd, context, chunk, end.value, 0, llamacpp.BATCH, is_last, ctypes.byref(end)
            ):
                raise RuntimeError("llama.cpp cannot evaluate the picture")
        np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(context, -1), (self._llama.n_vocab(),)).argmax()
        result = tokens, time.perf_counter() - started
        mtmd.mtmd_input_chunks_free(chunks)
        mtmd.mtmd_bitmap_free(bitmap)
        return result
