"""Llama, and the families that differ from it in a detail."""

from converters.architectures.common import NO_ROPE, Shape
from npu.spec import Attention, Layer, ModelSpec


def llama(shape: Shape) -> ModelSpec:
    """Qwen 2 as well: its biases come with its weights."""
    return shape.spec(_layers(shape), [shape.rope(shape.head_size(), divisors="rope_freqs.weight")])


def qwen3(shape: Shape) -> ModelSpec:
    return shape.spec(_layers(shape, qk_norm=True), [shape.rope(shape.head_size())])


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
    keys = shape.keys
    rope = shape.rope(shape.head_size()) if keys.get("rope.scaling.finetuned", bool, True) else NO_ROPE
    return shape.spec(
        _layers(shape, scale=shape.optional("attention.scale")),
        [rope],
        embedding_scale=shape.optional("embedding_scale") or 1.0,
        residual_scale=shape.optional("residual_scale") or 1.0,
        logit_scale=1 / keys.positive("logit_scale"),
    )


def _layers(
    shape: Shape, *, qk_norm: bool = False, window: int | None = None, scale: float | None = None
) -> list[Layer]:
    head_size = shape.head_size()
    return [
        Layer(
            attention=Attention(
                heads=shape.heads[index],
                kv_heads=shape.kv_heads[index],
                head_size=head_size,
                window=window,
                rope=0,
                kv_layer=index,
                scale=scale or head_size**-0.5,
                qk_norm=qk_norm,
            ),
            feed_forward=shape.feed_forward(index, "silu"),
        )
        for index in range(shape.layer_count)
    ]
