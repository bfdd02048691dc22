"""Runs the picture encoder on an OpenVINO device. Its IR holds each stage as a graph of its own."""

from collections.abc import Callable

import numpy as np

from common.errors import DeviceError
from npu.arrays import Floats
from npu.bundle.reader import Bundle
from npu.executor import ExecutorOptions
from npu.openvino.compilation import cpu_config
from npu.openvino.mapping import WeightsMapping
from npu.openvino.runtime import ov
from npu.vision.encoder import Steps
from npu.vision.inputs import Inputs
from npu.vision.spec import FILE_PREFIX

MODEL_FILE, WEIGHTS_FILE = FILE_PREFIX + "xml", FILE_PREFIX + "bin"
# A stage's inputs are STAGE.NAME, each with a row for each patch. The mask is added to every query's score for it.
ROWS, POSITIONS, COS_SIN, MASK, RESULT = "rows", "positions", "cos_sin", "mask", "result"
HIDDEN = -30_000  # finite in fp16, with room for a score


def read_stages(core: ov.Core, bundle: Bundle, weights: WeightsMapping) -> list[ov.Model]:
    try:
        whole = core.read_model(bundle.file(MODEL_FILE).read_bytes(), weights.tensor)
        results = {result.output(0).any_name: result for result in whole.get_results()}
        stages = []
        for index in range(len(results)):
            own = [each for each in whole.get_parameters() if each.output(0).any_name.startswith(f"{index}.")]
            stages.append(ov.Model([results[f"{index}.{RESULT}"]], own, f"stage{index}"))
    except (RuntimeError, KeyError) as error:
        raise bundle.damaged(f"OpenVINO cannot read {MODEL_FILE}") from error
    return stages


def run_stages(
    request_for: Callable[[int], ov.InferRequest], count: int, inputs: Inputs, padding: int, device: str
) -> Steps[Floats]:
    """The padding repeats the last patch, and no patch sees it."""
    given = {POSITIONS: inputs.positions, COS_SIN: inputs.cos_sin, ROWS: inputs.pixels}
    given = {name: np.pad(x, ((0, padding), (0, 0)), "edge") if padding and x.size else x for name, x in given.items()}
    given[MASK] = np.repeat(np.array([[0], [HIDDEN]], np.float32), [len(inputs.pixels), padding], axis=0)
    for index in range(count):
        yield
        try:
            request = request_for(index)
            feed = {port.any_name: given[port.any_name.partition(".")[2]] for port in request.model_inputs}
            given[ROWS] = request.infer(feed, share_inputs=True)[0]
        except RuntimeError as error:
            cause = (str(error).strip().splitlines() or ["no cause given"])[-1]
            raise DeviceError(f"{device} failed in the encoder: {cause:.200}; run `edgellm doctor`") from error
    return given[ROWS]


class OpenVinoEncoder:
    """Each stage is compiled when it is first reached, for any number of patches."""

    rounding_error = 0.0

    def __init__(self, bundle: Bundle, options: ExecutorOptions) -> None:
        self.device = (options.device or "CPU").upper()
        self.driver = None if self.device == "CPU" else f"OpenVINO {ov.get_version()}"
        self._core = ov.Core()
        self._config: dict[str, object] = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
        self._config |= cpu_config(options) if self.device == "CPU" else {}
        self._weights = WeightsMapping(bundle.file(WEIGHTS_FILE))
        self._stages = read_stages(self._core, bundle, self._weights)
        self._compiled: dict[int, ov.CompiledModel] = {}

    def use_threads(self, count: int) -> None:
        pass  # they are fixed when a stage is compiled

    def graph_size(self, tokens: int) -> int | None:
        return None

    def encode(self, inputs: Inputs, graph_size: int | None) -> Steps[Floats]:
        return run_stages(self._request, len(self._stages), inputs, 0, self.device)

    def _request(self, index: int) -> ov.InferRequest:
        """A request keeps its buffers, so none outlives its step."""
        if index not in self._compiled:
            self._compiled[index] = self._core.compile_model(self._stages[index], self.device, self._config)
        return self._compiled[index].create_infer_request()
