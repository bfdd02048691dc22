"""Llama, and the families that differ from it in a detail."""

from typing import Any

from converters.architectures.common import NO_ROPE, Shape
from npu.spec import Growth, Layer, ModelSpec


def llama(shape: Shape) -> ModelSpec:
    """Qwen 2 as well: its biases come with its weights."""
    return shape.spec(_layers(shape), [shape.rope(shape.head_size(), divisors="rope_freqs.weight")])


def phi3(shape: Shape) -> ModelSpec:
    """LongRoPE keeps to its short factors, which hold for the original context."""
    original = "rope.scaling.original_context_length"
    context_key = original if original in shape.keys else "context_length"
    window = shape.keys.count("attention.sliding_window", 0, least=0)
    is_bounded = 0 < window < shape.keys.count("context_length")
    rope = shape.rope(shape.head_size(), divisors="rope_factors_short.weight")
    return shape.spec(_layers(shape, window=window if is_bounded else None), [rope], context_key=context_key)


def granite(shape: Shape) -> ModelSpec:
    """Granite 3, and the Granite 4 models that have no Mamba layers."""
    keys, rope = shape.keys, shape.rope(shape.head_size())
    return shape.spec(
        _layers(shape, scale=shape.optional("attention.scale") or shape.head_size() ** -0.5),
        [rope if keys.get("rope.scaling.finetuned", bool, True) else NO_ROPE],
        embedding_scale=shape.optional("embedding_scale") or 1.0,
        residual_scale=shape.optional("residual_scale") or 1.0,
        logit_scale=1 / keys.positive("logit_scale"),
    )


def smollm3(shape: Shape) -> ModelSpec:
    """Every fourth layer has no RoPE, unless the file has a pattern."""
    key = "attention.rope_pattern"
    rotates = shape.per_layer(key, least=0) if key in shape.keys else [(i + 1) % 4 for i in range(shape.layer_count)]
    layers = [
        Layer(mixer=shape.attention(index, rope=0 if has_rope else 1), feed_forward=shape.dense(index))
        for index, has_rope in enumerate(rotates)
    ]
    return shape.spec(layers, [shape.rope(shape.head_size()), *([] if all(rotates) else [NO_ROPE])])


def mistral3(shape: Shape) -> ModelSpec:
    """Its queries grow with each original context's worth of tokens."""
    rope, rate = (
        shape.rope(shape.head_size(), divisors="rope_freqs.weight"),
        shape.optional("attention.temperature_scale"),
    )
    if not rate:
        return shape.spec(_layers(shape), [rope])
    period = shape.keys.count("rope.scaling.original_context_length", shape.keys.count("context_length"))
    growing = rope.model_copy(update={"growth": Growth(rate=rate, period=period)})
    return shape.spec(_layers(shape, query_rope=1), [rope, growing])


def _layers(shape: Shape, **attention: Any) -> list[Layer]:
    return [
        Layer(mixer=shape.attention(index, **attention), feed_forward=shape.dense(index))
        for index in range(shape.layer_count)
    ]
