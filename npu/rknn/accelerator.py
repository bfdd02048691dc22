"""Runs dense layers through their graphs, on the NPU or in the simulator."""

from collections.abc import Callable, Iterable

import numpy as np

from common.errors import DeviceError
from npu.arrays import Floats
from npu.cpu.weights import MappedWeights
from npu.rknn.graphs import PROMPT_TOKENS, DenseLayer, Graph, Runner, fitting_factors

MOST_SINGLE_CALLS = 2  # for more tokens than this, a padded call is quicker


class GraphAccelerator:
    batch = PROMPT_TOKENS

    def __init__(
        self,
        layers: Iterable[DenseLayer],
        weights: MappedWeights,
        load: Callable[[DenseLayer, Graph], Runner],
        least_tokens: int,
    ) -> None:
        self.least_tokens = least_tokens
        self._weights = weights
        self._layers = {layer.weights: layer for layer in layers}
        self._rows = {
            names: [weights.matrix(name, layer.columns).rows for name in names] for names, layer in self._layers.items()
        }
        for names, layer in self._layers.items():
            edges = [0, *(graph.stop for graph in layer.graphs)]
            is_rising = all(graph.start < graph.stop for graph in layer.graphs)
            if not is_rising or edges != [*(graph.start for graph in layer.graphs), sum(self._rows[names])]:
                raise weights.damaged(f"the graphs of {names[0]} do not cover its rows")
        self._runners = {graph: load(layer, graph) for layer in self._layers.values() for graph in layer.graphs}

    def takes(self, weights: tuple[str, ...]) -> bool:
        return weights in self._layers

    def multiply(self, weights: tuple[str, ...], x: Floats) -> list[Floats]:
        factors, sizes = fitting_factors(x), self._rows[weights]
        scaled, y = x * factors, np.empty((len(x), sum(sizes)), np.float32)
        step = 1 if len(x) <= MOST_SINGLE_CALLS else PROMPT_TOKENS
        for start in range(0, len(x), step):
            tokens = scaled[start : start + step]
            padded = np.pad(tokens, ((0, step - len(tokens)), (0, 0))) if len(tokens) < step else tokens
            for graph in self._layers[weights].graphs:
                product = self._runners[graph](padded)
                if product.shape != (step, graph.stop - graph.start) or not np.isfinite(product).all():
                    raise DeviceError(
                        f"the output of {graph.file} is not finite or has the wrong shape; run `edgellm check`"
                    )
                y[start : start + step, graph.start : graph.stop] = product[: len(tokens)] / graph.factor
        y /= factors
        products = np.split(y, np.cumsum(sizes)[:-1], axis=1)
        return [product + self._weights.bias(name) for name, product in zip(weights, products, strict=True)]
