"""Runs the picture encoder on the kernels, with its matmuls on Rockchip's NPU, by the path that the text takes."""

from dataclasses import replace

from common.errors import DeviceError
from npu.arrays import Floats
from npu.bundle.reader import Bundle
from npu.cpu.accelerator import Accelerator, install_hooks
from npu.cpu.encoder import CpuEncoder
from npu.executor import ExecutorOptions
from npu.rknn.accelerator import GraphAccelerator
from npu.rknn.executor import graph_loader, matmul_accelerator, read_index
from npu.rknn.matmul import abi
from npu.rknn.matmul.layers import ProjectionGroup
from npu.rknn.placement import SMALL_BATCH
from npu.vision.encoder import Encoder, Steps
from npu.vision.forward import PATCH_EMBEDDING
from npu.vision.inputs import Inputs
from npu.vision.spec import FILE_PREFIX, EncoderSpec
from npu.vision.trace import trace_encoder

INT8_ERROR = 0.2  # what rounding whole rows to int8 may add in the golden check


def offloaded_matmuls(spec: EncoderSpec) -> dict[tuple[str, ...], int]:
    """Each one's weights and their columns. The pixels' own matrix is small, and stays exact."""
    found = trace_encoder(spec)
    stacks = (matmul.weights for matmul in found.matmuls if matmul.weights != (PATCH_EMBEDDING,))
    return {names: found.matrices[names[0]].columns for names in stacks}


def open_rknn_encoder(bundle: Bundle, options: ExecutorOptions) -> Encoder:
    path = (options.device or "NPU").lower()
    if path == "cpu":
        return CpuEncoder(bundle, replace(options, device=None))
    return RknnEncoder(bundle, options, "matmul" if path == "npu" else path)


class RknnEncoder(CpuEncoder):
    def __init__(self, bundle: Bundle, options: ExecutorOptions, path: str) -> None:
        super().__init__(bundle, replace(options, device=None))
        self._accelerator = self._open(bundle, replace(options, mode="fast"), path)
        self._table = install_hooks(self._kernels, self._accelerator)
        self.device, self.driver = path, self._accelerator.driver
        self.rounding_error = INT8_ERROR if path == "matmul" else 0.0

    def encode(self, inputs: Inputs, graph_size: int | None) -> Steps[Floats]:
        rows = yield from super().encode(inputs, graph_size)
        if self._table.has_failed:
            raise DeviceError(self._accelerator.explain_failure())
        return rows

    def _open(self, bundle: Bundle, options: ExecutorOptions, path: str) -> Accelerator:
        assert bundle.manifest.vision
        spec, weights = bundle.manifest.vision.spec, self._weights

        def int8_layers() -> list[ProjectionGroup]:
            """In the last domain, which the text needs least."""
            batches, domain = (SMALL_BATCH, abi.MAX_BATCH), options.npu_domains - 1
            return [
                ProjectionGroup(names[0], [weights.matrix(name, columns) for name in names], batches, 1, domain)
                for names, columns in offloaded_matmuls(spec).items()
            ]

        if path == "matmul":
            return matmul_accelerator(bundle, options, self._kernels, int8_layers)
        index = read_index(bundle, FILE_PREFIX)
        load, versions = graph_loader(path, bundle, options, self._kernels, weights, index)
        accelerator = GraphAccelerator(index.layers, weights, load, least_tokens=1)
        accelerator.driver = versions()
        return accelerator
