"""Simulates the NPU on the CPU: rounds every result of an `intel-npu` prefill graph to fp16, and finds the peak."""

import argparse
import math
from pathlib import Path
from pydoc_data.topics import topics
from unittest import mock

import numpy as np

from converters.targets.openvino.nodes import scalar
from edge.text.tokenizer import Tokenizer
from npu.bundle.reader import open_bundle
from npu.executor import Batch, ExecutorOptions
from npu.golden import kl_by_row
from npu.intel.executor import IntelExecutor
from npu.intel.graphs import Graphs
from npu.intel.parts import Part
from npu.intel.shapes import PROMPT_TOKENS
from npu.openvino.runtime import opset, ov
from tests.support.graphs import requests_of

ARITHMETIC = {"Add", "Subtract", "Multiply", "Divide", "MatMul", "ReduceMean", "ReduceSum", "Sqrt", "Exp"}
ARITHMETIC |= {"Sigmoid", "Tanh", "Softmax", "SoftPlus"}
STEPS = [PROMPT_TOKENS, *[20] * 16]  # the kernels take the last token of each, for a row of logits


def rounded(x: ov.Output) -> ov.Node:
    """By arithmetic, since the CPU plugin takes out a conversion to f16 and back."""
    magnitude = opset.maximum(opset.absolute(x), scalar(2.0**-14))
    exponent = opset.floor(opset.multiply(opset.log(magnitude), scalar(1 / math.log(2))))
    step = opset.exp(opset.multiply(opset.subtract(exponent, scalar(10)), scalar(math.log(2))))
    return opset.multiply(opset.round(opset.divide(x, step), "half_to_even"), step)


def in_fp16(model: ov.Model) -> ov.Model:
    """Weights are f16 already. The output `peaks` has the largest magnitude of each result."""
    peaks = []
    for node in model.get_ordered_ops():
        if node.get_type_name() in ARITHMETIC and node.get_output_element_type(0) == ov.Type.f32:
            readers = node.output(0).get_target_inputs()
            result = rounded(node.output(0))
            for reader in readers:
                reader.replace_source_output(result.output(0))
            peaks.append(opset.reduce_max(opset.reshape(opset.absolute(result), [-1], False), [0], True))
    joined = opset.concat(peaks, 0)
    joined.output(0).set_names({"peaks"})
    model.add_results([opset.result(joined)])
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    bundle = open_bundle(parser.parse_args().bundle)
    tokens = Tokenizer(bundle.vocabulary()).encode_plain(topics["types"][:4000])
    chunks = np.split(np.array(tokens[: sum(STEPS)]), np.cumsum(STEPS)[:-1])
    options, read = ExecutorOptions(device="openvino-cpu+CPU", context=sum(STEPS)), Graphs.read
    exact = IntelExecutor(bundle, options)
    expected = np.concatenate([exact.run(Batch(chunk.tolist(), [len(chunk) - 1])) for chunk in chunks])
    del exact

    def read_rounded(graphs: Graphs, size: int, slots: dict) -> list[Part]:
        return [part._replace(model=in_fp16(part.model)) for part in read(graphs, size, slots)]

    with mock.patch.object(Graphs, "read", read_rounded):
        executor = IntelExecutor(bundle, options)
    logits, peak = [], 0.0
    for chunk in chunks:
        logits.append(executor.run(Batch(chunk.tolist(), [len(chunk) - 1])))
        peak = max(peak, *(float(request.get_tensor("peaks").data.max()) for request in requests_of(executor)))
    print(f"mean KL from float32: {kl_by_row(expected, np.concatenate(logits)).mean():.2g}")
    print(f"largest magnitude: {peak:,.0f} of 65,504 (a masked score is about 30,000)")


if __name__ == "__main__":
    main()
