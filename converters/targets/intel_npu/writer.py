"""Writes the `intel-npu` target's files."""

import filecmp
import tempfile

from gguf import GGMLQuantizationType as Quant

from boards.profile import Board
from converters.reading.weights import Matrix, Weights
from converters.targets.intel_npu.graph import build_model
from converters.targets.intel_npu.requantise import LARGE_GROUP, group_size, is_float, is_kept, npu_type, requantise
from converters.targets.intel_npu.weights import NpuWeightStore
from converters.targets.openvino.writer import save_model
from converters.targets.writer import Job, Writer
from npu.cache.memory import slot_limit
from npu.cpu.formats import BLOCK
from npu.cpu.library import load_library
from npu.executor import DEFAULT_CHUNK
from npu.intel.shapes import GRAPH_FILES, input_shapes
from npu.openvino import ports
from npu.spec import ModelSpec

BITS = {Quant.F16: 16, Quant.Q8_0: 8, Quant.Q4_0: 4}
DISK_COPIES = 5  # requantised, the scratch file, each graph's weights, and the original for comparing


class IntelNpuWriter(Writer):
    def check_ready(self, board: Board) -> None:
        load_library()  # for the golden vectors, without which no NPU may serve

    def stored_bytes(self, matrix: Matrix) -> int:
        (rows, columns), kind = matrix.shape, npu_type(matrix)
        if is_kept(matrix, BLOCK) and not is_float(matrix):  # as the file has it, with any offsets in f16
            return rows * (columns // 2 + (2 if matrix.tensor.type == Quant.Q4_0 else 4) * columns // BLOCK)
        return rows * (columns * BITS[kind] // 8 + 2 * columns // group_size(kind, columns, BLOCK))

    def disk_bytes(self, spec: ModelSpec, weights: Weights) -> int:
        return DISK_COPIES * sum(map(self.stored_bytes, weights.matrices.values()))

    def adapt(self, job: Job) -> Weights:
        return requantise(job.weights, _group(job), job.scratch / "requantised", job.stage("Requantising"))

    def write(self, job: Job) -> None:
        slots = {window: slot_limit(window, job.context, DEFAULT_CHUNK) for window in job.spec.windows}
        shared = job.folder / ports.WEIGHTS_FILE
        with tempfile.TemporaryFile(dir=job.scratch) as scratch:
            store = NpuWeightStore(scratch, job.weights.matrices.values(), job.stage("Converting"))
            model = build_model(job.spec, job.weights, store, _group(job))
            for tokens, name in GRAPH_FILES.items():
                model.reshape(input_shapes(job.spec, tokens, slots))
                save_model(model, job.folder / name)
                own = (job.folder / name).with_suffix(".bin")
                if shared.exists() and not filecmp.cmp(own, shared, shallow=False):
                    raise RuntimeError("the graphs do not have the same weights")
                own.replace(shared)


def _group(job: Job) -> int:
    return LARGE_GROUP if job.regroup else BLOCK


WRITER = IntelNpuWriter()
