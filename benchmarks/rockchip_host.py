"""The host's work around a Rockchip NPU's calls, for 128 tokens of prefill, beside the same for graphs in NumPy.

Without --library the NPU is the tests' stand-in, and only the host's figures mean anything.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

from npu.bundle.reader import Bundle, open_bundle
from npu.cpu.accelerator import AcceleratedExecutor
from npu.executor import Batch, ExecutorOptions
from npu.rknn.accelerator import GraphAccelerator
from npu.rknn.graphs import DenseLayer, Graph, fitting_factors, slices
from npu.targets import open_executor
from npu.trace import trace
from tests.support.rknnrt import build_stand_in

TOKENS = 128


def prefill_layers(bundle: Bundle) -> list[DenseLayer]:
    shapes, layers = trace(bundle.manifest.spec).matrices, []
    for names in (each.weights for each in bundle.manifest.offloads if each.is_for_prompt):
        if not shapes[names[0]].experts:
            spans = slices(sum(shapes[name].rows for name in names))
            graphs = tuple(Graph(file="free", start=start, stop=stop, factor=2) for start, stop in spans)
            layers.append(DenseLayer(weights=names, columns=shapes[names[0]].columns, graphs=graphs))
    return layers


def in_c(executor: AcceleratedExecutor, repeats: int) -> tuple[float, float, float]:
    """Milliseconds of the best step: around the calls, in them, and in the rest of the step."""
    steps = []
    for _ in range(repeats):
        executor.memory.reset()
        executor.table.nanoseconds = executor.table.device_nanoseconds = 0
        start = time.perf_counter_ns()
        executor.run(Batch(range(100, 100 + TOKENS), []))
        whole, matmuls, device = (
            time.perf_counter_ns() - start,
            executor.table.nanoseconds,
            executor.table.device_nanoseconds,
        )
        steps.append(((matmuls - device) / 1e6, device / 1e6, (whole - matmuls) / 1e6))
    if executor.fault:
        raise SystemExit(executor.fault)
    return min(steps)


def in_numpy(layers: list[DenseLayer], outputs: np.ndarray, repeats: int) -> float:
    """Milliseconds to scale, check, transpose and copy as the graphs need."""
    inputs = {layer.columns: np.ones((TOKENS, layer.columns), np.float32) for layer in layers}
    results = {layer.graphs[-1].stop: np.empty((TOKENS, layer.graphs[-1].stop), np.float32) for layer in layers}
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        for layer in layers:
            x, result = inputs[layer.columns], results[layer.graphs[-1].stop]
            factors, y = fitting_factors(x), np.empty_like(result)
            np.multiply(x, factors)
            for graph in layer.graphs:
                product = outputs[: graph.stop - graph.start].T
                np.isfinite(product).all()
                y[:, graph.start : graph.stop] = product / graph.factor
            y /= factors
            result[:] = y + np.zeros(1, np.float32)
        times.append(1e3 * (time.perf_counter() - start))
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path, help="for the rknn target; --no-graphs will do")
    parser.add_argument("--library", type=Path, help="a board's librknnrt.so")
    parser.add_argument("--cores", type=int, nargs="+", default=[0], help="of the CPU")
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    bundle, cores = open_bundle(arguments.bundle), tuple(arguments.cores)
    layers = prefill_layers(bundle)
    outputs = np.full(
        (max(graph.stop - graph.start for each in layers for graph in each.graphs), TOKENS), 1, np.float32
    )
    peer = in_numpy(layers, outputs, arguments.repeats)
    print(f"graphs, in NumPy: {peer:.0f} ms", flush=True)

    graphs = AcceleratedExecutor(bundle, ExecutorOptions(context=TOKENS, cores=cores))
    graphs.accelerate(
        "graphs",
        lambda _, weights: GraphAccelerator(
            layers, weights, lambda _, g: lambda x: outputs[: g.stop - g.start].T, TOKENS
        ),
    )
    around = in_c(graphs, arguments.repeats)[0]
    print(f"graphs, in C: {around:.0f} ms, {around / peer:.2f}x", flush=True)

    with tempfile.TemporaryDirectory() as folder:
        library, start = arguments.library or build_stand_in(Path(folder)), time.perf_counter()
        options = ExecutorOptions(context=TOKENS, cores=cores, device="matmul", rknn_library=library)
        int8 = open_executor(bundle, options)
    loading = time.perf_counter() - start
    around, device, rest = in_c(int8, arguments.repeats)
    print(f"int8 matmul, in C: {around:.0f} ms, {around / peer:.2f}x")
    print(f"the rest of its step: {rest:.0f} ms; in the library: {device:.0f} ms; loading: {loading:.1f} s")


if __name__ == "__main__":
    main()
