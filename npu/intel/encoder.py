"""Runs the picture encoder on Intel's NPU, whose graphs are static: a view is padded to one of a few sizes."""

import logging
from dataclasses import replace

from common.errors import DeviceError
from npu.arrays import Floats
from npu.bundle.reader import Bundle
from npu.cpu.encoder import CpuEncoder
from npu.executor import ExecutorOptions
from npu.intel.device import THROUGH_PLUGIN
from npu.intel.system import AUTO, has_accelerator
from npu.openvino.encoder import WEIGHTS_FILE, OpenVinoEncoder, read_stages, run_stages
from npu.openvino.mapping import WeightsMapping
from npu.openvino.runtime import ov
from npu.vision.encoder import Encoder, Steps
from npu.vision.inputs import Inputs

log = logging.getLogger(__name__)
SMALL_GRAPH, FIRST_DOUBLED = 64, 144  # tokens. Its double, 288, takes Qwen's and Gemma's default budgets
KEPT_SIZES = 2  # each holds the weights again


def open_intel_encoder(bundle: Bundle, options: ExecutorOptions) -> Encoder:
    """On the device that prefills."""
    device = (options.device or AUTO).partition("+")[0].strip().upper()
    device = ("NPU" if has_accelerator(options.sysfs_root) else "CPU") if device == AUTO else device
    if device == "CPU":
        return CpuEncoder(bundle, replace(options, device=None))
    kind = OpenVinoEncoder if device.startswith("GPU") else NpuEncoder
    return kind(bundle, replace(options, device=device))


class NpuEncoder:
    """Each stage is compiled when it is first reached, so that no step takes long."""

    rounding_error = 0.0

    def __init__(self, bundle: Bundle, options: ExecutorOptions) -> None:
        assert bundle.manifest.vision and options.device
        self._spec, self._core = bundle.manifest.vision.spec, ov.Core()
        self.device = self._plugin = options.device
        self.driver: str | None = f"OpenVINO {ov.get_version()}"
        self._config = {"CACHE_DIR": str(options.cache_dir)} if options.cache_dir else {}
        if self.device == THROUGH_PLUGIN.upper():
            self.device, self._plugin = THROUGH_PLUGIN, "NPU"
            self._config |= {"NPU_USE_NPUW": "YES", "NPUW_DEVICES": "CPU", "NPUW_ONLINE_PIPELINE": "NONE"}
            self._core.set_property("CPU", {"INFERENCE_PRECISION_HINT": "f32"})
        else:
            try:
                self._core.set_property("NPU", {"NPU_COMPILER_TYPE": "DRIVER"})  # OpenVINO's wheel has none
                self.driver += f", {self._core.get_property(self._plugin, 'NPU_DRIVER_VERSION')}"
            except RuntimeError as error:
                raise DeviceError(f"OpenVINO finds no {self.device}; run `edgellm doctor`") from error
        self._weights = WeightsMapping(bundle.file(WEIGHTS_FILE))
        self._stages = read_stages(self._core, bundle, self._weights)
        self._compiled: dict[int, dict[int, ov.CompiledModel]] = {}  # by size, the last used last, and by stage

    def use_threads(self, count: int) -> None:
        pass

    def graph_size(self, tokens: int) -> int | None:
        if tile := self._spec.tile_grid:
            return tile.size
        return SMALL_GRAPH if tokens <= SMALL_GRAPH else FIRST_DOUBLED << ((tokens - 1) // FIRST_DOUBLED).bit_length()

    def encode(self, inputs: Inputs, graph_size: int | None) -> Steps[Floats]:
        assert graph_size
        per_token = self._spec.merge**2
        if graph_size not in self._compiled:
            log.info("compiling the encoder for %d tokens on %s, unless it is cached", graph_size, self.device)
        compiled = self._compiled[graph_size] = self._compiled.pop(graph_size, {})
        self._compiled = dict(list(self._compiled.items())[-KEPT_SIZES:])

        def request_for(index: int) -> ov.InferRequest:
            if index not in compiled:
                model = self._stages[index].clone()
                model.reshape({port.any_name: [graph_size * per_token, port.partial_shape[1]] for port in model.inputs})
                compiled[index] = self._core.compile_model(model, self._plugin, self._config)
            return compiled[index].create_infer_request()

        padding = graph_size * per_token - len(inputs.pixels)
        rows = yield from run_stages(request_for, len(self._stages), inputs, padding, self.device)
        return rows[: len(inputs.pixels) // per_token]
