import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Quant

from converters.reading import blocks
from converters.reading.header import Tensor
from npu.openvino.runtime import ov
from tests.support.models import TinyModel, random_blocks
from tests.support.reference import Reference, all_logits, mean_kl

DECODABLE = [*gguf.quants._type_traits, Quant.F16, Quant.F32]
QUANTISED = [kind for kind in DECODABLE if gguf.GGML_QUANT_SIZES[kind][0] > 1]
TOKENS = list(range(10, 74))


def wide_model(*types, layers=1):
    return TinyModel(width=256, head_size=64, layers=layers, types=types)


@pytest.mark.parametrize("kind", QUANTISED, ids=lambda kind: kind.name)
def test_unpacking_loses_nothing(kind):
    data = random_blocks(np.random.default_rng(0), (16, 512), kind)
    data[3] = 0
    codes, scales, offsets = blocks.unpack(Tensor("weight", kind, (16, 512), data), data)
    values = codes * scales[:, None] + (0 if offsets is None else offsets[:, None])
    np.testing.assert_allclose(values.reshape(16, 512), gguf.dequantize(data, kind), rtol=1e-5, atol=1e-7)
    limit = 2 ** (blocks.layout_of(kind).bits - 1)
    assert -limit <= codes.min() <= codes.max() < limit


@pytest.mark.parametrize(("kv", "tolerance"), [("f32", 1e-5), ("f16", 5e-3)])
def test_every_type_in_one_file(tmp_path, executor_of, target, kv, tolerance):
    if target == "cpu":
        tolerance = max(tolerance, 5e-4)  # for the types that it rounds
    model = wide_model(*DECODABLE, layers=4)
    assert {kind for _, kind in model.tensors.values()} == set(DECODABLE)
    path = model.write(tmp_path / "mixed.gguf")
    assert mean_kl(Reference(path).run(TOKENS), all_logits(executor_of(path, target, kv=kv), TOKENS)) < tolerance


def test_the_cpu_target_rounds_only_five_types(tmp_path, executor_of):
    rounded = {Quant.Q2_K, Quant.IQ1_M, Quant.IQ2_XS, Quant.IQ2_S, Quant.NVFP4}
    path = wide_model(*(kind for kind in DECODABLE if kind not in rounded), layers=4).write(tmp_path / "mixed.gguf")
    assert mean_kl(Reference(path).run(TOKENS), all_logits(executor_of(path, kv="f32"), TOKENS)) < 1e-5


@pytest.mark.parametrize("kind", [Quant.Q4_0, Quant.Q8_0], ids=lambda kind: kind.name)
def test_lossless_types_under_a_q6_k_head(tmp_path, executor_of, target, kind):
    model = wide_model(kind)
    model.types = (Quant.Q6_K,)
    model.matrix("output", len(model.tensors["token_embd.weight"][0]), 256)
    path = model.write(tmp_path / "model.gguf")
    assert mean_kl(Reference(path).run(TOKENS), all_logits(executor_of(path, target, kv="f32"), TOKENS)) < 1e-6


def test_q4_k_blocks_with_zero_scales(tmp_path, executor_of, target):
    model = wide_model(Quant.Q4_K)
    for data, kind in model.tensors.values():
        if kind == Quant.Q4_K:
            data[0::4] = 0
            data[1::4, :2] = 0  # no scale, but an offset
            data[2::4, 4:6] = 0  # the same in two of the eight groups
    path = model.write(tmp_path / "model.gguf")
    assert mean_kl(Reference(path).run(TOKENS), all_logits(executor_of(path, target, kv="f32"), TOKENS)) < 1e-5


@pytest.mark.parametrize(("kind", "element"), [(Quant.Q4_0, "i4"), (Quant.Q4_K, "i4"), (Quant.Q8_0, "i8")])
def test_weights_stay_compressed(tmp_path, bundle_of, executor_of, kind, element):
    path = wide_model(kind).write(tmp_path / "model.gguf")
    stored = ov.Core().read_model(bundle_of(path, "openvino") / "model.xml")
    large = [op for op in stored.get_ops() if op.get_type_name() == "Constant" and np.prod(op.shape) >= 256 * 256]
    assert {op.get_element_type().get_type_name() for op in large} == {element}
    running = executor_of(path, "openvino").request.get_compiled_model().get_runtime_model()
    products = [op for op in running.get_ops() if op.get_rt_info()["layerType"].astype(str) == "FullyConnected"]
    assert [op.get_input_element_type(1).get_type_name() for op in products].count(element) == len(large)
