"""The compiled graphs, on their devices. All are compiled at the start, since one can take minutes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from common.errors import DeviceError
from npu.executor import ExecutorOptions
from npu.intel.choice import choose_devices
from npu.intel.device import device_failures
from npu.intel.graphs import Graphs, Slots
from npu.openvino import ports
from npu.openvino.runtime import ov

Arrays = dict[str, NDArray[Any]]


class Runner:
    def __init__(self, graphs: Graphs, options: ExecutorOptions, sizes: list[Slots]) -> None:
        """`sizes` rise, and differ only in the slots of the global layers."""
        self._devices = choose_devices(graphs, options, sizes[0])
        self.requests: dict[tuple[int, int], ov.InferRequest] = {}  # by tokens and global slots
        for tokens, device in self._devices.items():
            # The CPU takes any shape, and would hold a copy of the weights for each graph.
            takes_any = device.name == "CPU" and len(sizes) > 1
            shared = device.compile(tokens, sizes[0] | {None: -1}) if takes_any else None
            self.requests |= {(tokens, size.get(None, 0)): shared or device.compile(tokens, size) for size in sizes}
        prefill, decode = devices = self._devices.values()
        # Unless both were named, the NPU stands for any choice in which it has a part.
        names = [device.name for device in devices if device.is_npu] or [prefill.name, decode.name]
        is_named = "+" in (options.device or "")
        self.device = f"{prefill.name}+{decode.name}" if is_named else "+".join(dict.fromkeys(names))
        self.uses_npu = prefill.is_npu or decode.is_npu
        self.driver = prefill.driver
        if prefill.name != decode.name:
            drivers = "; ".join(device.driver for device in devices if device.driver)
            self.driver = f"prefill on {prefill.name}, decode on {decode.name}; {drivers}"

    def run(self, tokens: int, slots: int, inputs: Mapping[str, NDArray[Any]]) -> Arrays:
        """The outputs hold until the next step."""
        device = self._devices[tokens].name
        with device_failures(device):
            results = self.requests[tokens, slots].infer(inputs, share_inputs=True, share_outputs=True)
        outputs = {port.any_name: array[0] for port, array in results.items()}
        if not np.isfinite(outputs[ports.LOGITS]).all():
            raise DeviceError(f"the output of {device} is not finite; run `edgellm check`")
        return outputs
