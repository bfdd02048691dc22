"""Writes the `intel-npu` target's files: the `cpu` target's, and static graphs for the NPU and the GPU.

Those need their matrices in plain rows, and so have a copy. Tables, experts and drafters are on disk once.
"""

import filecmp
import tempfile

from gguf import GGMLQuantizationType as Quant

from boards.profile import Board
from converters.reading.weights import Matrix, Weights
from converters.targets.cpu.writer import CpuWriter
from converters.targets.intel_npu.graph import build_model
from converters.targets.intel_npu.requantise import LARGE_GROUP, group_size, is_float, is_kept, npu_type, requantise
from converters.targets.intel_npu.weights import NpuWeightStore
from converters.targets.openvino.writer import save_model
from converters.targets.writer import Conversion
from npu.bundle.manifest import Offload
from npu.cache.memory import slot_limit
from npu.cpu.formats import BLOCK
from npu.cpu.library import load_library
from npu.executor import DEFAULT_CHUNK
from npu.intel.shapes import GRAPH_FILES, input_shapes
from npu.openvino import ports
from npu.spec import ModelSpec
from npu.trace import trace

BITS = {Quant.F16: 16, Quant.Q8_0: 8, Quant.Q4_0: 4}
DISK_COPIES = 4  # requantised, the scratch file, and each graph's weights


class IntelNpuWriter(CpuWriter):
    def check_ready(self, board: Board) -> None:
        load_library()

    def offloads(self, spec: ModelSpec, weights: Weights) -> tuple[Offload, ...]:
        stacks = {matmul: [weights.matrices[name] for name in matmul.weights] for matmul in trace(spec).matmuls}
        return tuple(
            Offload(
                **matmul._asdict(),
                device_bytes=sum(map(_graph_bytes, stack)),
                host_bytes=sum(map(self.stored_bytes, stack)),
            )
            for matmul, stack in stacks.items()
        )

    def disk_bytes(self, spec: ModelSpec, weights: Weights) -> int:
        """With a second `cpu` copy, from which the cost of requantising is measured."""
        graphs = sum(map(_graph_bytes, _graph_matrices(spec, weights).values()))
        return 2 * super().disk_bytes(spec, weights) + DISK_COPIES * graphs

    def adapt(self, job: Conversion) -> Weights | None:
        matrices = _graph_matrices(job.spec, job.weights)
        advance = job.progress("Requantising", sum(matrix.nbytes for matrix in matrices.values()))
        return requantise(job.weights, matrices, _group(job), job.scratch / "requantised", advance)

    def write(self, job: Conversion) -> None:
        super().write(job)
        slots = {window: slot_limit(window, job.context, DEFAULT_CHUNK) for window in job.spec.windows}
        shared, weights = job.folder / ports.WEIGHTS_FILE, job.device_weights or job.weights
        matrices = _graph_matrices(job.spec, weights).values()
        with tempfile.TemporaryFile(dir=job.scratch) as scratch:
            store = NpuWeightStore(scratch, matrices, job.progress("Writing graphs", sum(m.nbytes for m in matrices)))
            model = build_model(job.spec, weights, store, _group(job))
            for tokens, name in GRAPH_FILES.items():
                model.reshape(input_shapes(job.spec, tokens, slots))
                save_model(model, job.folder / name)
                own = (job.folder / name).with_suffix(".bin")
                if shared.exists() and not filecmp.cmp(own, shared, shallow=False):
                    raise RuntimeError("the graphs do not have the same weights")
                own.replace(shared)


def _graph_matrices(spec: ModelSpec, weights: Weights) -> dict[str, Matrix]:
    return {name: weights.matrices[name] for matmul in trace(spec).matmuls for name in matmul.weights}


def _graph_bytes(matrix: Matrix) -> int:
    (rows, columns), kind = matrix.shape, npu_type(matrix)
    if is_kept(matrix, BLOCK) and not is_float(matrix):  # as the file has it, with any offsets in f16
        return rows * (columns // 2 + (2 if matrix.tensor.type == Quant.Q4_0 else 4) * columns // BLOCK)
    return rows * (columns * BITS[kind] // 8 + 2 * columns // group_size(kind, columns, BLOCK))


def _group(job: Conversion) -> int:
    return LARGE_GROUP if job.regroup else BLOCK


WRITER = IntelNpuWriter()
