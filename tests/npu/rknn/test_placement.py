"""The recommended model on an RK3588, from its header."""

import json
import resource

import gguf
import pytest

from benchmarks.random_model.families import MODELS
from benchmarks.random_model.weights import write_tensors
from converters.sizing import size_from_header
from npu.rknn import system
from npu.rknn.placement import DOMAIN_BYTES, place_int8
from npu.sharing import NpuUse
from npu.targets import TARGETS
from tests.support.command import output, write_tree


@pytest.fixture(scope="module")
def header(tmp_path_factory):
    blueprint, path = MODELS["qwen3.5-4B"](), tmp_path_factory.mktemp("header") / "4b.gguf"
    writer = gguf.GGUFWriter(path, blueprint.architecture)
    for key, value in blueprint.keys.items():
        writer.add_key_value(f"{blueprint.architecture}.{key}", value, gguf.GGUFValueType.get_type(value))
    writer.write_tensor_data = lambda data: None
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("benchmarks.random_model.weights.draw", lambda *arguments: None)
        write_tensors(writer, blueprint, "Q4_K_M")
    writer.close()
    return path


def test_8_gb_keep_a_prefix_cache(tmp_path, header):
    def plan(*options):
        return json.loads(output("plan", header, "--board", "rk3588", "--json", *options))

    small, eight, sixteen, _ = plan()["machines"]
    assert eight["fits"] and eight["prefix_cache_bytes"] >= 0.75 * 2**30 and eight["suspended_bytes"] > 0
    assert 0.5 < eight["npu_prefill_share"] < 0.9 < sixteen["npu_prefill_share"] and not small["accelerator_bytes"]
    assert 0 < eight["estimated_prefill_tokens_per_s"] < sixteen["estimated_prefill_tokens_per_s"]
    assert "estimated prefill" in output("plan", header, "--board", "rk3588", "--memory", 8)
    config = write_tree(tmp_path, {"edgellm.toml": "npu_mb = 1000"}) / "edgellm.toml"
    assert 0.9e9 < plan("--config", config)["accelerator_bytes"] <= 1e9


def test_each_domain_gets_neighbouring_layers_within_its_size(header):
    size = size_from_header(header, TARGETS["rknn"])
    placed = sorted(place_int8(size.spec, size.offloads, NpuUse()), key=lambda each: size.offloads.index(each.offload))
    domains = [each.domain for each in placed]
    assert domains == sorted(domains) and set(domains) == {0, 1}
    assert all(sum(each.device_bytes for each in placed if each.domain == at) < DOMAIN_BYTES for at in (0, 1))


def test_the_descriptors_are_worked_out_from_the_model(tmp_path, header, monkeypatch):
    def remedy(memory):
        size = size_from_header(header, TARGETS["rknn"]).with_npu_memory(memory)
        return next(each.remedy for each in system.findings(tmp_path, size) if each.name == "Open-file limit")

    monkeypatch.setattr(resource, "getrlimit", lambda kind: (8192, 8192))
    assert 8192 < int(remedy(None).split()[3]) < system.USUAL_DESCRIPTORS and remedy(10**9) is None
