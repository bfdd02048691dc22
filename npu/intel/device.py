"""Finds the device, and compiles static graphs for it."""

import contextlib
import itertools
import logging

import numpy as np

from boards.findings import refuse_faults
from common.errors import DeviceError, UserError
from npu.bundle.reader import Bundle
from npu.executor import ExecutorOptions
from npu.intel import system
from npu.intel.shapes import GRAPH_FILES, input_shapes, new_entries
from npu.openvino import ports
from npu.openvino.compilation import cpu_config
from npu.openvino.runtime import ov
from npu.spec import ModelSpec

log = logging.getLogger(__name__)
_bank_numbers = itertools.count()
THROUGH_PLUGIN = "npuw-cpu"
IN_F32 = {"INFERENCE_PRECISION_HINT": "f32"}  # a CPU with bf16 would choose that, which is far coarser than fp16
# The plugin's partitioner compiles a repeated layer once.
PARTITIONED = {"NPU_USE_NPUW": "YES", "NPUW_FOLD": "YES"}
# As llama.cpp's OpenVINO back end sets them, which is validated on Panther Lake.
ON_THE_CHIP = {
    "NPUW_DEVICES": "NPU",
    "NPUW_FUNCALL_FOR_ALL": "YES",
    "NPUW_FUNCALL_ASYNC": "YES",
    "NPUW_DQ": "YES",
    "NPUW_DQ_FULL": "NO",
    "NPU_COMPILER_DYNAMIC_QUANTIZATION": "YES",
    "NPU_COMPILER_TYPE": "DRIVER",
}


class Device:
    def __init__(self, bundle: Bundle, options: ExecutorOptions) -> None:
        self._bundle = bundle
        self._core = ov.Core()
        self._is_cache_f16 = options.kv == "f16"
        self._config: dict[str, object]
        self.name = self._plugin = (options.device or "NPU").upper()
        self.driver: str | None = f"OpenVINO {ov.get_version()}"
        if self.name == "CPU":
            self._config, self.driver = cpu_config(options) | IN_F32, None
        elif self.name == THROUGH_PLUGIN.upper():
            self.name, self._plugin, self._config = THROUGH_PLUGIN, "NPU", {**PARTITIONED, "NPUW_DEVICES": "CPU"}
            self._core.set_property("CPU", IN_F32)
        elif self.name.partition(".")[0] in ("NPU", "GPU"):
            self._find_accelerator(options)
        else:
            raise UserError(f"the intel-npu target has no device {options.device!r}; use NPU, GPU, CPU or npuw-cpu")
        # A bank holds the weights once for all the graphs. It knows them by their addresses, so all must come from one
        # mapping that stays, and no other model may share the bank.
        self._weights = ov.Tensor(np.memmap(bundle.file(ports.WEIGHTS_FILE), np.uint8, "c"), shared_memory=True)
        if self._plugin.startswith("NPU"):
            self._config["NPUW_WEIGHTS_BANK"] = f"edgellm-{next(_bank_numbers)}"
        if options.cache_dir and self.name != THROUGH_PLUGIN:
            self._config["CACHE_DIR"] = str(options.cache_dir)

    def compile(self, tokens: int, slots: dict[int | None, int]) -> ov.InferRequest:
        bundle, name = self._bundle, GRAPH_FILES[tokens]
        try:
            model = self._core.read_model(bundle.file(name).read_bytes(), self._weights)
            model.reshape(input_shapes(bundle.manifest.spec, tokens, slots))
            model = _with_f16_cache(model, bundle.manifest.spec) if self._is_cache_f16 else model
        except RuntimeError as error:
            raise bundle.damaged(f"OpenVINO cannot read {name}") from error
        log.info("compiling %s for %s slots on %s", name, max(slots.values()), self.name)
        try:
            return self._compile(model).create_infer_request()
        except RuntimeError as error:
            cause = str(error).strip().splitlines()[-1]
            raise DeviceError(f"{self.name} cannot compile {name}: {cause:.200}; run `edgellm doctor`") from error

    def _compile(self, model: ov.Model) -> ov.CompiledModel:
        if self._config.get("NPUW_FOLD") == "YES":
            # The partitioner fails on some layers that differ only in who reads their KV.
            with contextlib.suppress(RuntimeError):
                return self._core.compile_model(model.clone(), self._plugin, self._config)
            log.info("the NPU plugin cannot fold this graph's layers, so it compiles each one")
            return self._core.compile_model(model, self._plugin, self._config | {"NPUW_FOLD": "NO"})
        return self._core.compile_model(model, self._plugin, self._config)

    def _find_accelerator(self, options: ExecutorOptions) -> None:
        is_npu = self.name.startswith("NPU")
        if not any(self.name in (name, name.partition(".")[0]) for name in self._core.available_devices):
            refuse_faults(system.findings(options.sysfs_root) if is_npu else ())
            raise DeviceError(
                f"OpenVINO finds no {self.name}; install its driver (`edgellm doctor`), or use --device CPU"
            )
        self._config = {**PARTITIONED, **ON_THE_CHIP} if is_npu else {}
        version = self._core.get_property(self.name, "NPU_DRIVER_VERSION" if is_npu else "FULL_DEVICE_NAME")
        self.driver = f"{self.driver}, {version}"


def _with_f16_cache(model: ov.Model, spec: ModelSpec) -> ov.Model:
    edges = ov.preprocess.PrePostProcessor(model)
    for name in (name for layer in spec.kv_owners for name in ports.states(layer)):
        edges.input(name).tensor().set_element_type(ov.Type.f16)
        edges.output(new_entries(name)).tensor().set_element_type(ov.Type.f16)
    return edges.build()
