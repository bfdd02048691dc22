"""Saves a bundle's logits on both Rockchip paths: rockchip_replay BUNDLE STAND_IN OUT.npz"""

import sys
from pathlib import Path

import numpy as np

from npu.bundle.reader import open_bundle
from npu.cpu.accelerator import AcceleratedExecutor
from npu.executor import Batch, ExecutorOptions
from npu.rknn.accelerator import GraphAccelerator
from npu.rknn.graphs import DenseLayer, Graph, scaled_rows
from npu.targets import open_executor
from npu.trace import trace
from tests.support.builds import use_named_build

TOKENS = list(range(20, 160))
OPTIONS = {"context": len(TOKENS), "kv": "f32", "cores": (0, 0, 0), "mode": "eco"}


def graphs_in_numpy(bundle, kernels, weights):
    """Each layer is two graphs, which meet inside a matrix."""
    shapes, layers, matrices = trace(bundle.manifest.spec).matrices, [], {}
    for names in (offload.weights for offload in bundle.manifest.offloads):
        columns, rows, graphs = shapes[names[0]].columns, sum(shapes[name].rows for name in names), []
        for start, stop in (0, 21), (21, rows):
            halves, factor = scaled_rows(kernels, weights, names, columns, start, stop)
            graphs.append(Graph(file=f"{names[0]}.{start}", start=start, stop=stop, factor=factor))
            matrices[graphs[-1]] = halves.astype(np.float32)
        layers.append(DenseLayer(weights=names, columns=columns, graphs=graphs))
    return GraphAccelerator(layers, weights, lambda _, graph: lambda x: x @ matrices[graph].T, 1)


def logits_of(executor):
    logits = [
        executor.run(Batch(tokens, range(len(tokens)))) for tokens in (TOKENS[:133], TOKENS[133:134], TOKENS[134:])
    ]
    assert executor.fault is None and executor.table.nanoseconds
    return np.concatenate(logits)


if __name__ == "__main__":
    use_named_build()
    bundle = open_bundle(Path(sys.argv[1]))
    int8 = open_executor(bundle, ExecutorOptions(device="matmul", rknn_library=Path(sys.argv[2]), **OPTIONS))
    fp16 = AcceleratedExecutor(bundle, ExecutorOptions(**OPTIONS))
    fp16.accelerate("graphs", lambda kernels, weights: graphs_in_numpy(bundle, kernels, weights))
    np.savez(sys.argv[3], matmul=logits_of(int8), graphs=logits_of(fp16))
