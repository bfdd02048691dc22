"""Runs in the toolkit's own environment, and imports nothing of ours: worker.py REQUESTS_FD REPLIES_FD

Each request and reply is a line of JSON. Arrays travel as .npy files in the working folder.
"""

import ctypes
import json
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from rknn.api import RKNN

ARRAY_FILE = "array.npy"
MODEL_FILE = "graph.onnx"
OPSET = 17
built: dict[str, Any] = {}


def build(name: str, chip: str, sizes: list[int], export: str | None) -> None:
    """A 1x1 convolution over [1, columns, 1, tokens], the form that the NPU runs best."""
    weights = np.load(ARRAY_FILE).astype(np.float32)
    rows, columns = weights.shape
    graph = helper.make_graph(
        [helper.make_node("Conv", ["x", "weights"], ["y"], kernel_shape=[1, 1])],
        "dense",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, columns, 1, "tokens"])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [1, rows, 1, "tokens"])],
        [numpy_helper.from_array(weights[:, :, None, None], "weights")],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=8), MODEL_FILE)
    toolkit = built[name] = RKNN(verbose=False)
    succeed("config", toolkit.config(target_platform=chip, dynamic_input=[[[1, columns, 1, size]] for size in sizes]))
    succeed("load_onnx", toolkit.load_onnx(MODEL_FILE))
    succeed("build", toolkit.build(do_quantization=False))  # its int8 ruins a language model
    if export:
        succeed("export_rknn", toolkit.export_rknn(export))
    succeed("init_runtime", toolkit.init_runtime())
    Path(MODEL_FILE).unlink()


def simulate(name: str) -> None:
    x = np.load(ARRAY_FILE)
    (y,) = built[name].inference([x[None, None]], data_format=["nhwc"])
    np.save(ARRAY_FILE, y[0, :, 0].T)


def release(name: str) -> None:
    built.pop(name).release()


def succeed(step: str, status: int | None) -> None:
    if status:
        raise RuntimeError(f"{step} returned {status}")


def main() -> None:
    commands: dict[str, Any] = {"build": build, "simulate": simulate, "release": release}
    with os.fdopen(int(sys.argv[1])) as requests, os.fdopen(int(sys.argv[2]), "w") as replies:
        for line in requests:
            request, fault = json.loads(line), None
            try:
                commands[request.pop("command")](**request)
            except Exception as error:
                fault = f"{type(error).__name__}: {error}"
            ctypes.CDLL(None).fflush(None)  # the caller reads the compiler's messages next
            print(json.dumps(fault), file=replies, flush=True)


if __name__ == "__main__":
    main()
