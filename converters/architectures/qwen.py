"""Qwen3, and Qwen3.5 with its delta-rule layers; each dense or as a mixture of experts."""

from converters.architectures.common import Shape
from npu.spec import DeltaRule, FeedForward, Layer, ModelSpec


def qwen3(shape: Shape) -> ModelSpec:
    layers = [
        Layer(mixer=shape.attention(index, qk_norm=True), feed_forward=_feed_forward(shape, index))
        for index in range(shape.layer_count)
    ]
    return shape.spec(layers, [shape.rope(shape.head_size())])


def qwen35(shape: Shape) -> ModelSpec:
    """Qwen3.6 as well. For text, its M-RoPE is plain RoPE over a part of each head."""
    keys = shape.keys.under("ssm")
    rule = DeltaRule(
        key_heads=keys.count("group_count"),
        value_heads=keys.count("time_step_rank"),
        head_size=keys.count("state_size"),
        taps=keys.count("conv_kernel"),
    )
    if keys.count("inner_size") != rule.value_heads * rule.head_size:
        raise keys.invalid("inner_size", "gives the value heads another size than the key heads")
    layers = [
        Layer(
            mixer=rule if is_recurrent else shape.attention(index, qk_norm=True, output_gate=True),
            feed_forward=_feed_forward(shape, index),
        )
        for index, is_recurrent in enumerate(_recurrent_layers(shape))
    ]
    return shape.spec(layers, [shape.rope(shape.head_size())])


def _recurrent_layers(shape: Shape) -> list[int]:
    if (key := "attention.recurrent_layers") in shape.keys:
        return shape.per_layer(key, least=0)
    interval = shape.keys.count("full_attention_interval", 4)
    return [(index + 1) % interval for index in range(shape.layer_count)]


def _feed_forward(shape: Shape, layer: int) -> FeedForward:
    if not shape.expert_count:
        return shape.dense(layer)
    return shape.experts(shared_size=shape.keys.count("expert_shared_feed_forward_length", 0, least=0) or None)
