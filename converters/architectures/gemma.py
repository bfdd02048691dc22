"""Gemma 2, 3 and 4: window layers between global ones."""

from converters.architectures.common import Shape
from npu.spec import DenseAndExperts, FeedForward, Layer, ModelSpec, Rope

GLOBAL_ROPE, LOCAL_ROPE = 0, 1
# The 27B models scale scores by width / heads, which no key records. Their depth gives them away.
GEMMA2_27B_LAYERS, GEMMA3_27B_LAYERS = 46, 62


def gemma2(shape: Shape) -> ModelSpec:
    size, base = shape.head_size(), shape.keys.positive("rope.freq_base", 1e4)
    ropes = [shape.rope(size), shape.rope(size, "_swa", base=base)]
    windows = _windows(shape, period=2, default_window=4096)
    return _classic(shape, windows, ropes, qk_norm=False, is_27b=shape.layer_count == GEMMA2_27B_LAYERS)


def gemma3(shape: Shape) -> ModelSpec:
    ropes = [shape.rope(shape.head_size()), shape.rope(shape.head_size(), "_swa", scaled=False)]
    return _classic(
        shape, _windows(shape, period=6), ropes, qk_norm=True, is_27b=shape.layer_count == GEMMA3_27B_LAYERS
    )


def gemma4(shape: Shape) -> ModelSpec:
    return gemma4_alone(shape, shape.keys.count("attention.shared_kv_layers", 0, least=0, most=shape.layer_count - 1))


def gemma4_alone(shape: Shape, shared: int = 0) -> ModelSpec:
    """All but the last `shared` layers own their KV, whatever the file says."""
    windows, tensors, owners = _windows(shape, period=6), shape.model.tensors, shape.layer_count - shared
    last_owner = {window: index for index, window in enumerate(windows[:owners])}
    global_size, local_size = shape.head_size(), shape.head_size("_swa")
    layers = []
    for index, window in enumerate(windows):
        if window not in last_owner:
            raise shape.keys.invalid("attention.shared_kv_layers", f"leaves layer {index} no KV to read")
        has_values = any(f"blk.{index}.{name}.weight" in tensors for name in ("attn_v", "attn_qkv"))
        scale = f"blk.{index}.layer_output_scale.weight"
        attention = shape.attention(
            index,
            head_size=local_size if window else global_size,
            window=window,
            rope=LOCAL_ROPE if window else GLOBAL_ROPE,
            kv_layer=index if index < owners else last_owner[window],
            scale=1.0,
            qk_norm=True,
            value_norm=True,
            value_from_key=index < owners and not window and not has_values,  # a window layer always has its own
        )
        layers.append(
            Layer(
                mixer=attention,
                feed_forward=_gemma4_feed_forward(shape, index),
                post_norms=True,
                output_scale=float(shape.model.vector(scale, 1)[0]) if scale in tensors else 1.0,
            )
        )
    ropes = [
        shape.rope(global_size, base=1e6, divisors="rope_freqs.weight"),
        shape.rope(local_size, "_swa", scaled=False),
    ]
    per_layer_width = shape.keys.count("embedding_length_per_layer_input", 0, least=0)
    return shape.spec(layers, ropes, embedding_scale=shape.width**0.5, per_layer_width=per_layer_width)


def _gemma4_feed_forward(shape: Shape, layer: int) -> FeedForward:
    dense = shape.dense(layer, "gelu")
    if not shape.expert_count or f"blk.{layer}.ffn_gate_inp.weight" not in shape.model.tensors:
        return dense
    return DenseAndExperts(size=dense.size, activation="gelu", experts=shape.experts("gelu", has_scales=True))


def _windows(shape: Shape, period: int, default_window: int = 0) -> list[int | None]:
    key = "attention.sliding_window_pattern"
    window = shape.keys.count("attention.sliding_window", default_window, least=0) or None
    if shape.keys.is_array(key):
        return [window if is_local else None for is_local in shape.per_layer(key, least=0)]
    period = shape.keys.count(key, period)
    return [window if (index + 1) % period else None for index in range(shape.layer_count)]


def _classic(shape: Shape, windows: list[int | None], ropes: list[Rope], *, qk_norm: bool, is_27b: bool) -> ModelSpec:
    head_size = shape.head_size()
    layers = [
        Layer(
            mixer=shape.attention(
                index,
                window=window,
                rope=LOCAL_ROPE if window else GLOBAL_ROPE,
                scale=(shape.width / shape.heads[index] if is_27b else head_size) ** -0.5,
                softcap=shape.optional("attn_logit_softcapping"),
                qk_norm=qk_norm,
            ),
            feed_forward=shape.dense(index, "gelu"),
            post_norms=True,
        )
        for index, window in enumerate(windows)
    ]
    return shape.spec(layers, ropes, embedding_scale=shape.width**0.5)
