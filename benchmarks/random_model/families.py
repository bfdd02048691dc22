"""The shapes of the published models. Every head is tied to the embeddings."""

import re
from collections.abc import Callable
from functools import partial

import numpy as np
from gguf import GGMLQuantizationType as Quant

from benchmarks.random_model.blueprint import Blueprint

QWEN35_TYPES = {"attn_qkv": Quant.Q5_K, "ssm_alpha": Quant.Q8_0, "ssm_beta": Quant.Q8_0}


def llama(*, layers: int, width: int, feed_forward: int, heads: int, kv_heads: int, tokens: int = 128256) -> Blueprint:
    head_size = width // heads
    model = Blueprint("llama", _common_keys(layers, width, heads, context=8192, theta=5e5))
    model.keys |= {
        "feed_forward_length": feed_forward,
        "attention.head_count_kv": kv_heads,
        "rope.dimension_count": head_size,
    }
    model.matrix("token_embd", tokens, width)
    model.norms("", width, "output_norm")
    for block in (f"blk.{index}." for index in range(layers)):
        model.norms(block, width, "attn_norm", "ffn_norm")
        for name, count in (("attn_q", heads), ("attn_k", kv_heads), ("attn_v", kv_heads), ("attn_output", heads)):
            model.matrix(block + name, count * head_size, width)
        model.feed_forward(block, width, feed_forward)
    return model


def gemma4(
    *,
    layers: int,
    width: int,
    feed_forward: int,
    heads: int,
    local_kv_heads: int,
    global_kv_heads: int,
    window: int,
    period: int,
    shared: int = 0,
    per_layer: int = 0,
    experts: int = 0,
    tokens: int = 262144,
) -> Blueprint:
    """The last `shared` layers own no KV, and have a feed-forward of twice the size."""
    local_size, global_size, expert_size, owners = 256, 512, 704, layers - shared
    if owners < period:
        raise ValueError(f"this model needs at least {shared + period} layers")
    is_local = [(index + 1) % period != 0 for index in range(layers)]
    kv_heads = [local_kv_heads if local else global_kv_heads for local in is_local]
    sizes = [feed_forward] * owners + [2 * feed_forward] * shared
    model = Blueprint("gemma4", _common_keys(layers, width, heads, context=131072, theta=1e6))
    model.keys |= {
        "feed_forward_length": sizes,
        "attention.head_count_kv": kv_heads,
        "attention.sliding_window": window,
        "attention.sliding_window_pattern": is_local,
        "attention.shared_kv_layers": shared,
        "embedding_length_per_layer_input": per_layer,
        "final_logit_softcapping": 30.0,
        "rope.freq_base_swa": 1e4,
    }
    for key in ("attention.key_length", "attention.value_length", "rope.dimension_count"):
        model.keys |= {key: global_size, f"{key}_swa": local_size}
    if experts:
        model.keys |= {"expert_count": experts, "expert_used_count": 8, "expert_feed_forward_length": expert_size}
    model.matrix("token_embd", tokens, width, kind=Quant.Q6_K, published=Quant.Q4_K if per_layer else None)
    model.norms("", width, "output_norm")
    model.vector("rope_freqs.weight", np.where(np.arange(global_size // 2) < global_size // 8, 1, 1e30))
    if per_layer:
        model.matrix("per_layer_token_embd", tokens, layers * per_layer, kind=Quant.Q6_K, published=Quant.Q5_K)
        model.matrix("per_layer_model_proj", layers * per_layer, width, kind=Quant.F16, published=Quant.BF16)
        model.norms("", per_layer, "per_layer_proj_norm")
    for index, local in enumerate(is_local):
        block, size = f"blk.{index}.", local_size if local else global_size
        gain = size**-0.25  # the scores are not scaled, so the norms must keep them near 1
        model.norms(block, width, "attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm")
        model.norms(block, 1, "layer_output_scale")
        model.matrix(block + "attn_q", heads * size, width)
        model.norms(block, size, "attn_q_norm", gain=gain)
        if index < owners:
            model.matrix(block + "attn_k", kv_heads[index] * size, width)
            model.norms(block, size, "attn_k_norm", gain=gain)
            if local or per_layer:  # the larger models' global layers take their keys as values
                model.matrix(block + "attn_v", kv_heads[index] * size, width)
        model.matrix(block + "attn_output", width, heads * size)
        model.feed_forward(block, width, sizes[index])
        if per_layer:
            model.matrix(block + "inp_gate", per_layer, width, published=Quant.F32)
            model.matrix(block + "proj", width, per_layer, published=Quant.F32)
            model.norms(block, width, "post_norm")
        if experts:
            model.matrix(block + "ffn_gate_inp", experts, width, kind=Quant.F32)
            model.matrix(block + "ffn_gate_up_exps", experts, 2 * expert_size, width)
            model.matrix(block + "ffn_down_exps", experts, width, expert_size)
            model.vector(block + "ffn_gate_inp.scale", np.full(width, width**0.5))
            model.vector(block + "ffn_down_exps.scale", np.ones(experts))
            model.norms(block, width, "pre_ffw_norm_2", "post_ffw_norm_1", "post_ffw_norm_2")
    return model


def gemma4_assistant(*, layers: int, model_width: int) -> Blueprint:
    """For a model with one KV head and a window of 512."""
    width = 256
    model = gemma4(
        layers=layers, width=width, feed_forward=2048, heads=4, local_kv_heads=1, global_kv_heads=1,
        window=512, period=layers,
    )  # fmt: skip
    model.architecture = "gemma4-assistant"
    model.keys |= {"attention.shared_kv_layers": layers, "nextn_predict_layers": layers}
    model.keys["embedding_length_out"] = model_width
    model.tensors = {name: each for name, each in model.tensors.items() if not re.search(r"attn_[kv]", name)}
    model.matrix("nextn.pre_projection", width, 2 * model_width)
    model.matrix("nextn.post_projection", model_width, width)
    return model


def qwen35(
    *, layers: int, width: int, feed_forward: int, heads: int, kv_heads: int, value_heads: int, tokens: int = 248320,
    predicts: bool = False,
) -> Blueprint:  # fmt: skip
    """Three gated delta layers to each attention layer, and perhaps a multi-token prediction block."""
    period, head_size, key_heads, state_size, taps = 4, 256, 16, 128, 4
    if layers < period:
        raise ValueError(f"this model needs at least {period} layers")
    inner = value_heads * state_size
    channels = inner + 2 * key_heads * state_size
    model = Blueprint("qwen35", _common_keys(layers, width, heads, context=262144, theta=1e7))
    model.keys |= {
        "feed_forward_length": feed_forward,
        "full_attention_interval": period,
        "attention.head_count_kv": kv_heads,
        "attention.key_length": head_size,
        "attention.value_length": head_size,
        "rope.dimension_count": 64,
        "rope.dimension_sections": [11, 11, 10, 0],
        "ssm.group_count": key_heads,
        "ssm.time_step_rank": value_heads,
        "ssm.state_size": state_size,
        "ssm.inner_size": inner,
        "ssm.conv_kernel": taps,
    }
    model.matrix("token_embd", tokens, width, kind=Quant.Q6_K)
    model.norms("", width, "output_norm")
    if predicts:
        model.keys |= {"block_count": layers + 1, "nextn_predict_layers": 1}
        model.matrix(f"blk.{layers}.nextn.eh_proj", width, 2 * width)
        model.norms(f"blk.{layers}.nextn.", width, "enorm", "hnorm", "shared_head_norm")
    for index in range(layers + predicts):
        block = f"blk.{index}."
        model.norms(block, width, "attn_norm", "post_attention_norm")
        if (index + 1) % period and index < layers:
            rows = {"attn_qkv": channels, "attn_gate": inner, "ssm_alpha": value_heads, "ssm_beta": value_heads}
            model.matrix(block + "ssm_conv1d", channels, taps, kind=Quant.F32)
            model.vector(block + "ssm_a", -np.logspace(0, -3, value_heads))  # memories of 1 to 1,000 tokens
            model.vector(block + "ssm_dt.bias", np.zeros(value_heads))
            model.norms(block, state_size, "ssm_norm")
            model.matrix(block + "ssm_out", width, inner, published=Quant.Q5_K)
        else:
            rows = {"attn_q": 2 * heads * head_size, "attn_k": kv_heads * head_size, "attn_v": kv_heads * head_size}
            model.norms(block, head_size, "attn_q_norm", "attn_k_norm")
            model.matrix(block + "attn_output", width, heads * head_size)
        for name, count in rows.items():
            model.matrix(block + name, count, width, published=QWEN35_TYPES.get(name))
        model.feed_forward(block, width, feed_forward)
    return model


def _common_keys(
    layers: int, width: int, heads: int, context: int, theta: float
) -> dict[str, int | float | list[int] | list[bool]]:
    return {
        "block_count": layers,
        "embedding_length": width,
        "context_length": context,
        "attention.head_count": heads,
        "attention.layer_norm_rms_epsilon": 1e-6,
        "rope.freq_base": theta,
    }


MODELS: dict[str, Callable[..., Blueprint]] = {
    "gemma-4-E2B": partial(
        gemma4, layers=35, width=1536, feed_forward=6144, heads=8, local_kv_heads=1, global_kv_heads=1,
        window=512, period=5, shared=20, per_layer=256,
    ),
    "gemma-4-E2B-assistant": partial(gemma4_assistant, layers=4, model_width=1536),
    "gemma-4-26B-A4B": partial(
        gemma4, layers=30, width=2816, feed_forward=2112, heads=16, local_kv_heads=8, global_kv_heads=2,
        window=1024, period=6, experts=128,
    ),
    "qwen3.5-0.8B": partial(qwen35, layers=24, width=1024, feed_forward=3584, heads=8, kv_heads=2, value_heads=16),
    "qwen3.5-2B": partial(qwen35, layers=24, width=2048, feed_forward=6144, heads=8, kv_heads=2, value_heads=16),
    "qwen3.5-2B-mtp": partial(
        qwen35, layers=24, width=2048, feed_forward=6144, heads=8, kv_heads=2, value_heads=16, predicts=True
    ),
    "qwen3.5-4B": partial(qwen35, layers=32, width=2560, feed_forward=9216, heads=16, kv_heads=4, value_heads=32),
    "llama-3.2-1B": partial(llama, layers=16, width=2048, feed_forward=8192, heads=32, kv_heads=8),
}  # fmt: skip
