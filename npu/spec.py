"""The one description of a model. Nothing after it asks which architecture it came from."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, model_validator

Activation = Literal["gelu", "silu"]
# Far above any model's, and low enough that no product of them overflows.
MAX_FEW = 4096
Few = Annotated[int, Field(gt=0, le=MAX_FEW)]
Size = Annotated[int, Field(gt=0, le=1 << 22)]
Positions = Annotated[int, Field(gt=0, le=1 << 32)]


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Rope(Frozen):
    """Turns dimension m with dimension m + len(frequencies); any further dimensions stay as they are."""

    frequencies: tuple[float, ...]  # radians per position
    magnitude: PositiveFloat = 1.0  # multiplies cos and sin

    @property
    def size(self) -> int:
        return 2 * len(self.frequencies)


class Attention(Frozen):
    kind: Literal["attention"] = "attention"
    heads: Few
    kv_heads: Few
    head_size: Few
    window: Positions | None  # positions seen, its own included; None is global
    rope: int  # index into ModelSpec.ropes
    kv_layer: int  # the layer whose keys and values it reads
    scale: PositiveFloat
    softcap: PositiveFloat | None = None
    qk_norm: bool = False
    value_norm: bool = False
    value_from_key: bool = False  # one projection serves both


class FeedForward(Frozen):
    kind: Literal["gated"] = "gated"
    size: Size
    activation: Activation


class Experts(Frozen):
    """A second feed-forward beside the dense one: each token takes the `used` best of `count` small ones."""

    count: Few
    used: Few
    size: Size
    activation: Activation

    @model_validator(mode="after")
    def _has_enough(self) -> Self:
        if self.used > self.count:
            raise ValueError(f"it cannot use {self.used} of {self.count} experts")
        return self


class Layer(Frozen):
    attention: Attention
    feed_forward: FeedForward
    experts: Experts | None = None
    post_norms: bool = False
    output_scale: float = 1.0


class ModelSpec(Frozen):
    architecture: str  # for people to read
    vocabulary_size: Size
    width: Size
    trained_context: Positions
    norm_epsilon: PositiveFloat
    embedding_scale: float = 1.0
    residual_scale: float = 1.0  # multiplies each mixer's and feed-forward's result
    logit_scale: float = 1.0  # multiplies the logits
    per_layer_width: Annotated[int, Field(ge=0, le=MAX_FEW)] = 0
    logit_softcap: PositiveFloat | None = None
    ropes: tuple[Rope, ...]
    layers: tuple[Layer, ...]

    @property
    def kv_owners(self) -> dict[int, Attention]:
        """The layers that store keys and values, by index."""
        return {i: layer.attention for i, layer in enumerate(self.layers) if layer.attention.kv_layer == i}

    @property
    def has_experts(self) -> bool:
        return any(layer.experts for layer in self.layers)

    @property
    def windows(self) -> tuple[int | None, ...]:
        """Each distinct window; layers of one window share their mask and write positions."""
        return tuple(dict.fromkeys(layer.attention.window for layer in self.layers))

    @model_validator(mode="after")
    def _layers_agree(self) -> Self:
        owners = self.kv_owners
        if not owners:
            raise ValueError("no layer owns keys and values")
        for index, layer in enumerate(self.layers):
            attention = layer.attention
            if attention.heads % attention.kv_heads:
                raise ValueError(f"layer {index} cannot spread {attention.heads} heads over {attention.kv_heads}")
            if not 0 <= attention.rope < len(self.ropes) or self.ropes[attention.rope].size > attention.head_size:
                raise ValueError(f"layer {index} has no RoPE that fits its heads")
            owner = owners.get(attention.kv_layer)
            if owner is None or attention.kv_layer > index or _cache_form(owner) != _cache_form(attention):
                raise ValueError(f"layer {index} cannot read the KV of layer {attention.kv_layer}")
        return self


def _cache_form(attention: Attention) -> tuple[int | None, ...]:
    return attention.window, attention.kv_heads, attention.head_size, attention.rope
