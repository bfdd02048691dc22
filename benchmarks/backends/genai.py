"""OpenVINO GenAI, reading the GGUF itself, with its own defaults."""

import importlib

import numpy as np

from benchmarks.backends.backend import Setup, random_tokens
from npu.bundle.reader import open_bundle
from npu.openvino.runtime import ov


class Runtime:
    def __init__(self, setup: Setup) -> None:
        genai = importlib.import_module("openvino_genai")  # after `ov`, whose import turns the analytics off
        scheduler = genai.SchedulerConfig()
        scheduler.enable_prefix_caching = False  # or a repeated prompt would not be read
        scheduler.max_num_batched_tokens = setup.context
        self._pipeline = genai.LLMPipeline(
            str(setup.gguf), "CPU", INFERENCE_NUM_THREADS=setup.threads, scheduler_config=scheduler
        )
        self._vocabulary_size = open_bundle(setup.bundle).manifest.spec.vocabulary_size

    def prompt(self, count: int) -> float:
        return 1000 * count / self._generate(count, 1).get_ttft().mean

    def decode(self, count: int, depth: int) -> float:
        return 1000 / self._generate(max(depth, 1), count + 1).get_tpot().mean

    def _generate(self, prompt: int, count: int):
        tokens = ov.Tensor(np.array([random_tokens(prompt, self._vocabulary_size)], np.int64))
        return self._pipeline.generate(tokens, max_new_tokens=count, ignore_eos=True, do_sample=False).perf_metrics
