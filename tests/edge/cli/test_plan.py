import json

import gguf
import numpy as np
import pytest

from boards.memory import SYSTEM_BYTES, usable_memory
from tests.support.command import output, refusal, write_tree
from tests.support.models import TinyModel


@pytest.fixture(scope="module")
def gemma3_27b(tmp_path_factory):
    """Its header, and not a byte more."""
    small = TinyModel("gemma3", layers=62, width=5376 // 168, heads=32, kv_heads=16, head_size=2, window=1024)
    sizes = {
        "embedding_length": 5376,
        "feed_forward_length": 21504,
        "attention.key_length": 128,
        "context_length": 131072,
    }
    shapes = {"attn_q": (4096, 5376), "attn_k": (2048, 5376), "attn_v": (2048, 5376), "attn_output": (5376, 4096)}
    shapes |= {"ffn_gate": (21504, 5376), "ffn_up": (21504, 5376), "ffn_down": (5376, 21504)}
    shapes |= {"token_embd": (262144, 5376), "attn_q_norm": (128,), "attn_k_norm": (128,)}
    path = tmp_path_factory.mktemp("plan") / "27b.gguf"
    writer = gguf.GGUFWriter(path, "gemma3")
    for key, value in (small.keys | {f"gemma3.{key}": size for key, size in sizes.items()}).items():
        if key.startswith("gemma3."):
            (writer.add_float32 if isinstance(value, float) else writer.add_uint32)(key, value)
    for name in small.tensors:
        shape = shapes.get(name.split(".")[-2], (5376,))
        kind = gguf.GGMLQuantizationType.Q4_0 if len(shape) == 2 else gguf.GGMLQuantizationType.F32
        writer.add_tensor_info(name, shape, np.dtype(np.float32), 0, kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    return path


def plan(*arguments):
    return json.loads(output("plan", *arguments, "--json"))


def test_rings_keep_gemma3_27b_small(gemma3_27b):
    report = plan(gemma3_27b, "--board", "rk3588", "--target", "cpu", "--context", 131072)
    assert report["kv_bytes"] == (10 * 131072 + 52 * (1024 + 256)) * 16 * 128 * 2 * 2  # 10.5 GiB; full caches take 62
    coarse_head = 262144 * 5376 * 2 / 8
    assert report["weights_bytes"] == pytest.approx(27e9 * 4.5 / 8 + coarse_head, rel=0.01)
    assert [machine["fits"] for machine in report["machines"]] == [False, False, False, True]
    assert plan(gemma3_27b, "--context", 131072, "--kv", "q4_0")["kv_bytes"] == report["kv_bytes"] * 4.5 / 16


def test_the_plan_counts_all_that_the_daemon_holds(gemma3_27b):
    report, token = plan(gemma3_27b, "--memory", 20, "--context", 8192), 16 * 128 * 2 * 2
    assert report["pinned_bytes"] == 10 * 8192 * token
    assert report["checkpoints_bytes"] == 3 * 52 * (1024 + 48) * token and report["grammar_bytes"] > 10**8
    assert report["prefix_cache_bytes"] > report["suspended_bytes"] > report["pinned_bytes"]
    parts = [
        value
        for name, value in report.items()
        if name.endswith("_bytes") and name not in ("total_bytes", "least_bytes")
    ]
    (machine,) = report["machines"]
    assert sum(parts) == report["total_bytes"] > machine["usable_bytes"]
    assert report["least_bytes"] + machine["prefix_cache_bytes"] + machine["suspended_bytes"] == machine["usable_bytes"]


def test_the_largest_context_is_the_last_that_fits(gemma3_27b):
    largest = plan(gemma3_27b, "--memory", 20)["largest_context"]
    assert [plan(gemma3_27b, "--memory", 20, "--context", largest + extra)["fits"] for extra in (0, 1)] == [True, False]
    assert "4 GB: does not fit; largest context none" in output("plan", gemma3_27b, "--board", "rk3588")


def test_the_npu_takes_what_reads_the_prompt_first_and_never_a_router(gemma3_27b, tiny):
    def names(model):
        report = plan(model, "--board", "rk3588")
        assert report["accelerator_bytes"] == report["placement"][0]["npu_bytes"]
        return [set(placed["npu_weights"]) for placed in report["placement"]]

    fast, eco = names(tiny("shared-kv"))
    assert "blk.3.attn_k" in fast and {"blk.3.ffn_up", "blk.5.attn_q", "output"} <= eco - fast
    mixture = names(tiny("experts"))[1]
    assert "blk.0.ffn_up_exps" in mixture and not any("ffn_gate_inp" in name for name in mixture)
    assert 0 < len(names(gemma3_27b)[0]) < 61 * 7


def test_a_bundle_plans_like_its_gguf_and_runs_as_planned(tiny, bundle_of):
    options = "--context", 512, "--kv", "q8_0"
    of_gguf, of_bundle = plan(tiny("experts"), *options), plan(bundle_of(tiny("experts")), *options)
    assert of_gguf["experts_bytes"] == of_bundle["experts_bytes"] > 0
    assert of_gguf["weights_bytes"] == pytest.approx(of_bundle["weights_bytes"], rel=0.1)
    measured = json.loads(output("bench", bundle_of(tiny("experts")), *options, "--json"))
    assert measured["kv_bytes"] == of_gguf["kv_bytes"]
    assert "no q8_0 KV" in refusal("plan", tiny("llama"), "--target", "openvino", *options)


def test_serve_refuses_what_cannot_fit(tmp_path, bundle):
    write_tree(tmp_path, {"proc/meminfo": "MemTotal: 600000 kB", "edgellm.toml": 'sysfs_root = "."'})
    line = refusal("serve", bundle, "--config", tmp_path / "edgellm.toml", "--context", 1_000_000)
    assert "there is 0.21 GB; use --context 2048 or less" in line


def test_a_control_group_limits_the_memory(tmp_path):
    assert usable_memory(tmp_path) is None
    write_tree(tmp_path, {"proc/meminfo": "MemTotal: 8000000 kB", "proc/self/cgroup": "0::/a/b"})
    write_tree(tmp_path, {"sys/fs/cgroup/a/b/memory.max": "max"})
    assert usable_memory(tmp_path) == 8_192_000_000 - SYSTEM_BYTES
    assert usable_memory(write_tree(tmp_path, {"sys/fs/cgroup/a/memory.max": 10**9})) == 10**9


def test_a_control_group_of_version_1_limits_the_memory_too(tmp_path):
    files = {"proc/self/cgroup": "4:memory:/a/b\n0::/", "sys/fs/cgroup/memory/a/memory.limit_in_bytes": 10**9}
    assert usable_memory(write_tree(tmp_path, files)) == 10**9
