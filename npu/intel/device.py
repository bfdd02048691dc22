"""Finds the device, and compiles static graphs for it."""

import contextlib
import hashlib
import logging
from collections.abc import Iterator

from boards.findings import refuse_faults
from common.errors import DeviceError, UserError
from npu.executor import ExecutorOptions
from npu.intel import system
from npu.intel.graphs import Graphs
from npu.intel.plugin import npu_config, partitioner_config
from npu.openvino.compilation import GPU_RUNTIME, cpu_config
from npu.openvino.rewriting import fuse_attention
from npu.openvino.runtime import ov

log = logging.getLogger(__name__)
THROUGH_PLUGIN, OPENVINOS_CPU = "npuw-cpu", "openvino-cpu"
IN_F32 = {"INFERENCE_PRECISION_HINT": "f32"}  # a CPU with bf16 would choose that, which is far coarser than fp16


@contextlib.contextmanager
def device_failures(device: str, what: str = "failed") -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        cause = (str(error).strip().splitlines() or ["no cause given"])[-1]
        raise DeviceError(f"{device} {what}: {cause:.200}; run `edgellm doctor`") from error


class Device:
    def __init__(self, name: str, graphs: Graphs, options: ExecutorOptions) -> None:
        self._graphs = graphs
        self._options = options
        self._core = ov.Core()
        self._config: dict[str, object]
        self.name = self._plugin = name.upper()
        self.driver: str | None = f"OpenVINO {ov.get_version()}"
        if self.name == OPENVINOS_CPU.upper():
            self.name, self._plugin, self._config = OPENVINOS_CPU, "CPU", cpu_config(options) | IN_F32
        elif self.name == "CPU":
            self._config, self.driver = cpu_config(options) | IN_F32, None
        elif self.name == THROUGH_PLUGIN.upper():
            self.name, self._plugin, self._config = THROUGH_PLUGIN, "NPU", partitioner_config("CPU")
            self._core.set_property("CPU", IN_F32)
        elif self.name.partition(".")[0] in ("NPU", "GPU"):
            self._find_accelerator()
        else:
            raise UserError(f"the intel-npu target has no device {name!r}; use auto, NPU, GPU, CPU or npuw-cpu")
        if self.is_npu:
            # A bank holds the weights once for all the graphs, and no other model may share it. Its name is part of
            # the key of a cached graph, so it must be the same at every start. Such a graph has no weights of its own.
            self._config["NPUW_WEIGHTS_BANK"] = f"edgellm-{graphs.bundle.identity}"
            self._config["WEIGHTS_PATH"] = str(graphs.weights_path)
        if options.cache_dir:
            self._config["CACHE_DIR"] = str(options.cache_dir)

    @property
    def is_npu(self) -> bool:
        return self._plugin.startswith("NPU")

    def compile(self, model: ov.Model, tokens: int, name: str) -> ov.InferRequest:
        with device_failures(self.name, f"cannot compile {name}"):
            if self._plugin.startswith("GPU"):
                fuse_attention(model)
            compiled = self._compile_for_npu(model, tokens, name) if self.is_npu else self._compile(model)
            return compiled.create_infer_request()

    def _compile(self, model: ov.Model, **config: str) -> ov.CompiledModel:
        return self._core.compile_model(model, self._plugin, self._config | config)

    def _compile_for_npu(self, model: ov.Model, tokens: int, name: str) -> ov.CompiledModel:
        """The partitioner cannot fold some graphs' layers. The cache keeps no failure, so a file marks it."""
        key = hashlib.sha256(repr((self._graphs.bundle.identity, self._graphs.kv, name, self.driver)).encode())
        marker = self._options.cache_dir and self._options.cache_dir / f"unfolded-{key.hexdigest()[:16]}"
        config = {"NPUW_UNFOLD_IREQS": "YES"} if tokens == 1 else {}  # each layer keeps a request, which saves time
        if self._graphs.may_fold and not (marker and marker.exists()):
            with contextlib.suppress(RuntimeError):
                return self._compile(model.clone(), **config)
            log.info("the NPU plugin cannot fold this graph's layers, so it compiles each one")
        compiled = self._compile(model, NPUW_FOLD="NO", **config)
        if marker:
            with contextlib.suppress(OSError):
                marker.touch()
        return compiled

    def _find_accelerator(self) -> None:
        if not any(self.name in (name, name.partition(".")[0]) for name in self._core.available_devices):
            refuse_faults(system.npu_findings(self._options.sysfs_root) if self.is_npu else ())
            remedy = "; install its driver (`edgellm doctor`)" if self.is_npu else GPU_RUNTIME
            raise DeviceError(f"OpenVINO finds no {self.name}{remedy}, or use --device CPU")
        with device_failures(self.name, "cannot be asked for its version"):
            self._config = npu_config(self._core, self.name) if self.is_npu else {"INFERENCE_PRECISION_HINT": "f16"}
            version = self._core.get_property(self.name, "NPU_DRIVER_VERSION" if self.is_npu else "FULL_DEVICE_NAME")
        self.driver = f"{self.driver}, {version}"


def gpu_names() -> list[str]:
    return [name for name in ov.Core().available_devices if name.startswith("GPU")]
