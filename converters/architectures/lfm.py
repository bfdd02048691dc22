"""LFM2 and LFM2.5, dense or as a mixture of experts: short convolutions between attention layers."""

from common.errors import UserError
from converters.architectures.common import Shape
from npu.forward import EXPERT_SELECTION_BIAS
from npu.spec import FeedForward, Layer, ModelSpec, ShortConvolution

ROUTINGS = {1: "softmax", 2: "sigmoid"}  # by expert_gating_func


def lfm2(shape: Shape) -> ModelSpec:
    if not shape.keys.get("attention.causal", bool, True):
        raise UserError(f"{shape.model.paths[0]} is an encoder, which cannot generate text; use a chat model")
    convolution = ShortConvolution(channels=shape.width, taps=shape.keys.count("shortconv.l_cache"))
    window = shape.keys.count("attention.sliding_window", 0, least=0) or None
    layers = [
        Layer(
            mixer=shape.attention(index, qk_norm=True, window=window) if kv_heads else convolution,
            feed_forward=_feed_forward(shape, index),
        )
        for index, kv_heads in enumerate(shape.kv_heads)
    ]
    return shape.spec(layers, [shape.rope(shape.head_size())])


def _feed_forward(shape: Shape, layer: int) -> FeedForward:
    if not shape.expert_count or layer < shape.keys.count("leading_dense_block_count", 0, least=0):
        return shape.dense(layer)
    return shape.experts(
        routing=ROUTINGS[shape.keys.count("expert_gating_func", most=len(ROUTINGS))],
        has_selection_bias=f"blk.{layer}.{EXPERT_SELECTION_BIAS}" in shape.model.tensors,
    )
