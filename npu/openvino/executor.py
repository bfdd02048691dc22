"""Runs a stateful IR on OpenVINO's CPU or GPU device."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from npu.arrays import Floats
from npu.bundle.reader import Bundle
from npu.cache.memory import Memory
from npu.embeddings import embed, open_tables
from npu.executor import Batch, ExecutorOptions
from npu.openvino import ports
from npu.openvino.compilation import compile_bundle
from npu.openvino.mapping import WeightsMapping
from npu.openvino.runtime import ov
from npu.openvino.storage.placement import InState, KvPlacement, OnHost
from npu.openvino.storage.recurrent import RecurrentVariables
from npu.openvino.storage.variables import KV_TYPES, VariableStorage
from npu.rope import cos_and_sin

SEEN, HIDDEN = np.float32(0), np.float32(-np.inf)


class OpenVinoExecutor:
    fault: str | None = None
    rounding_kl = 0.0
    drafter = None
    least_batch = 32

    def __init__(self, bundle: Bundle, options: ExecutorOptions) -> None:
        self.spec = bundle.manifest.spec
        self.device = (options.device or "CPU").upper()
        self.driver = None if self.device == "CPU" else f"OpenVINO {ov.get_version()}"
        self._threads = len(options.worker_cores)
        self._tables = open_tables(bundle)
        context, dtype = options.context or bundle.manifest.context, KV_TYPES[options.kv]
        is_on_host = (self.device, options.kv) == ("CPU", "f16")
        self._placement: KvPlacement = OnHost(self.spec, context) if is_on_host else InState(dtype)
        self._weights = WeightsMapping(bundle.file(ports.WEIGHTS_FILE))
        with self._weights.being_copied():
            compiled = compile_bundle(bundle, self._weights, self.device, options, self._placement)
        self.request = compiled.create_infer_request()
        storage = VariableStorage(self.spec, dtype, self._placement.attach(self.request))
        states = RecurrentVariables(self.spec, self.request) if self.spec.recurrent_layers else None
        self.memory = Memory(self.spec, storage, context, options.chunk, states)
        with self._weights.being_copied():  # the CPU plugin copies a matrix when it first uses it
            self.run(Batch([0], [0]))
        self.memory.reset()

    def open_draft_model(self) -> None:
        return None

    def use_threads(self, count: int) -> int:
        return self._threads  # they are fixed when the model is compiled

    def run(self, batch: Batch) -> Floats:
        inputs: dict[str, NDArray[Any]] = embed(self._tables, self.spec, batch)
        inputs[ports.WANTED_ROWS] = np.array(batch.wanted, np.int32)
        step = self.memory.extend(len(batch.tokens), batch.rope_offsets, batch.bidirectional)
        for index, rope in ports.turning_ropes(self.spec).items():
            angles = cos_and_sin(rope, step.rope_positions, self.memory.start)
            inputs[ports.cos(index)], inputs[ports.sin(index)] = angles
        for window, placement in step.placements.items():
            inputs[ports.slots(window)] = placement.slots.astype(np.int32)
            inputs[ports.mask(window)] = np.where(placement.visible(), SEEN, HIDDEN)
        inputs |= self._placement.inputs(step)
        logits, *new_entries = self.request.infer(inputs, share_inputs=True, share_outputs=True).to_tuple()
        self._placement.commit(step, new_entries)
        return np.array(logits, np.float32)
