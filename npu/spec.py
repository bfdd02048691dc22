"""The one description of a model. Nothing after it asks which architecture it came from."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, model_validator

Activation = Literal["gelu", "silu"]
# Far above any model's, and low enough that no product of them overflows.
MAX_FEW = 4096
Few = Annotated[int, Field(gt=0, le=MAX_FEW)]
Size = Annotated[int, Field(gt=0, le=1 << 22)]
Taps = Annotated[int, Field(ge=2, le=16)]  # of a convolution
Positions = Annotated[int, Field(gt=0, le=1 << 32)]


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Growth(Frozen):
    """A factor of 1 + rate * ln(1 + n // period) for the token that has n tokens before it."""

    rate: PositiveFloat
    period: Positions


class Rope(Frozen):
    """Turns dimension m with dimension m + len(frequencies); any further dimensions stay as they are."""

    frequencies: tuple[float, ...]  # radians per position
    magnitude: PositiveFloat = 1.0  # multiplies cos and sin
    growth: Growth | None = None  # multiplies them too; for queries only, since cached keys move
    # M-RoPE: which of a token's three positions each frequency takes. They differ only within a picture.
    axes: tuple[Literal[0, 1, 2], ...] = Field(default=(), exclude_if=lambda axes: not axes)

    @property
    def size(self) -> int:
        return 2 * len(self.frequencies)

    @model_validator(mode="after")
    def _axes_agree(self) -> Self:
        if self.axes and len(self.axes) != len(self.frequencies):
            raise ValueError("it needs one axis for each frequency")
        return self


class Attention(Frozen):
    kind: Literal["attention"] = "attention"
    heads: Few
    kv_heads: Few
    head_size: Few
    window: Positions | None  # positions seen, its own included; None is global
    rope: int  # index into ModelSpec.ropes
    query_rope: int | None = None  # where the queries' differs from the keys'
    kv_layer: int  # the layer whose keys and values it reads
    scale: PositiveFloat
    softcap: PositiveFloat | None = None
    qk_norm: bool = False
    value_norm: bool = False
    value_from_key: bool = False  # one projection serves both
    output_gate: bool = False  # the sigmoid of a further projection multiplies the heads' outputs

    @property
    def cache_form(self) -> tuple[int | None, ...]:
        """What it must have in common with its `kv_layer`."""
        return self.window, self.kv_heads, self.head_size, self.rope


class DeltaRule(Frozen):
    """The gated delta rule (Gated DeltaNet). Value head n uses the query and key of key head n % key_heads."""

    kind: Literal["delta"] = "delta"
    key_heads: Few
    value_heads: Few
    head_size: Annotated[Few, Field(multiple_of=16)]
    taps: Taps

    @property
    def channels(self) -> int:
        """Of its convolution: all the queries, then the keys, then the values."""
        return (2 * self.key_heads + self.value_heads) * self.head_size

    @property
    def state_shapes(self) -> tuple[tuple[int, ...], ...]:
        """The convolution's past inputs, oldest first, and each value head's [key, value] matrix."""
        return (self.taps - 1, self.channels), (self.value_heads, self.head_size, self.head_size)

    @model_validator(mode="after")
    def _heads_agree(self) -> Self:
        if self.value_heads % self.key_heads:
            raise ValueError(f"it cannot spread {self.value_heads} value heads over {self.key_heads}")
        return self


class ShortConvolution(Frozen):
    """LFM2's mixer: a causal convolution between two multiplicative gates."""

    kind: Literal["convolution"] = "convolution"
    channels: Size
    taps: Taps

    @property
    def state_shapes(self) -> tuple[tuple[int, ...], ...]:
        """The convolution's past inputs, oldest first."""
        return ((self.taps - 1, self.channels),)


Recurrent = DeltaRule | ShortConvolution
Mixer = Attention | Recurrent


class Dense(Frozen):
    """A gated MLP."""

    kind: Literal["gated"] = "gated"
    size: Size
    activation: Activation


class Experts(Frozen):
    """Each token takes the `used` best of `count` gated MLPs, with shares that add up to 1."""

    kind: Literal["experts"] = "experts"
    count: Few
    used: Few
    size: Size
    activation: Activation
    routing: Literal["softmax", "sigmoid"] = "softmax"  # what the shares are proportional to
    has_selection_bias: bool = False  # added to the sigmoids for choosing, but not for the shares
    has_scales: bool = False  # each expert's result has its own factor
    scale: float = 1.0  # of the chosen experts' sum
    shared_size: Size | None = None  # of an expert that every token takes, behind a sigmoid gate

    @model_validator(mode="after")
    def _can_route(self) -> Self:
        if self.used > self.count:
            raise ValueError(f"it cannot use {self.used} of {self.count} experts")
        if self.has_selection_bias and self.routing != "sigmoid":
            raise ValueError("a selection bias needs sigmoid routing")
        return self


class DenseAndExperts(Frozen):
    """Gemma 4's mixture: a gated MLP beside experts, each with norms of its own."""

    kind: Literal["gated+experts"] = "gated+experts"
    size: Size
    activation: Activation
    experts: Experts


FeedForward = Dense | Experts | DenseAndExperts


class Layer(Frozen):
    """A mixer, which passes information between tokens, then a feed-forward."""

    mixer: Annotated[Mixer, Field(discriminator="kind")]
    feed_forward: Annotated[FeedForward, Field(discriminator="kind")]
    post_norms: bool = False
    output_scale: float = 1.0

    @property
    def attention(self) -> Attention:
        """The mixer of a layer that is known to attend."""
        assert isinstance(self.mixer, Attention)
        return self.mixer

    @property
    def experts(self) -> Experts | None:
        if isinstance(self.feed_forward, DenseAndExperts):
            return self.feed_forward.experts
        return self.feed_forward if isinstance(self.feed_forward, Experts) else None


class DrafterSpec(Frozen):
    """Layers that guess the next token but one, from the next token and the model's last hidden state.

    An assistant has a head of its own, and reads the model's keys and values. A prediction block is one layer that
    stores its own, and uses the model's head.
    """

    kind: Literal["assistant", "prediction"]
    width: Size
    layers: Annotated[tuple[Layer, ...], Field(min_length=1)]  # numbered on from the model's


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
    # In layers with a window, a picture's rows also see its later ones.
    bidirectional_pictures: bool = Field(default=False, exclude_if=lambda is_so: not is_so)
    drafter: DrafterSpec | None = Field(default=None, exclude_if=lambda drafter: drafter is None)

    @property
    def all_layers(self) -> tuple[Layer, ...]:
        """With the drafter's."""
        return self.layers + (self.drafter.layers if self.drafter else ())

    @property
    def prediction_layer(self) -> int | None:
        """The index of a drafter's layer that stores keys and values for every token."""
        return len(self.layers) if self.drafter and self.drafter.kind == "prediction" else None

    @property
    def attention_layers(self) -> dict[int, Attention]:
        return {i: layer.mixer for i, layer in enumerate(self.all_layers) if isinstance(layer.mixer, Attention)}

    @property
    def kv_owners(self) -> dict[int, Attention]:
        """The layers that store keys and values, by index."""
        return {i: attention for i, attention in self.attention_layers.items() if attention.kv_layer == i}

    @property
    def recurrent_layers(self) -> dict[int, Recurrent]:
        """The layers that keep float32 arrays of their mixer's `state_shapes`, all zero at first, by index."""
        found = {i: layer.mixer for i, layer in enumerate(self.layers) if not isinstance(layer.mixer, Attention)}
        if self.prediction_layer is not None:  # it keeps the last hidden state, as a convolution keeps its last input
            found[self.prediction_layer] = ShortConvolution(channels=self.width, taps=2)
        return found

    @property
    def last_stateful_layer(self) -> int:
        """A token whose logits are not wanted can stop after this layer's mixer."""
        return max([*self.kv_owners, *self.recurrent_layers])

    @property
    def windows(self) -> tuple[int | None, ...]:
        """Each distinct window; layers of one window share their mask and write positions."""
        return tuple(dict.fromkeys(attention.window for attention in self.attention_layers.values()))

    @model_validator(mode="after")
    def _layers_agree(self) -> Self:
        owners = self.kv_owners
        if not owners:
            raise ValueError("no layer owns keys and values")
        for index, attention in self.attention_layers.items():
            if attention.heads % attention.kv_heads:
                raise ValueError(f"layer {index} cannot spread {attention.heads} heads over {attention.kv_heads}")
            if not self._has_ropes_for(attention):
                raise ValueError(f"layer {index} has no RoPE that fits its heads")
            owner = owners.get(attention.kv_layer)
            if owner is None or attention.kv_layer > index or owner.cache_form != attention.cache_form:
                raise ValueError(f"layer {index} cannot read the KV of layer {attention.kv_layer}")
        return self

    @model_validator(mode="after")
    def _drafter_agrees(self) -> Self:
        drafting = range(len(self.layers), len(self.all_layers))
        owners = [] if self.prediction_layer is None else [self.prediction_layer]
        if not self.attention_layers.keys() >= set(drafting) or [i for i in self.kv_owners if i in drafting] != owners:
            raise ValueError("the drafter's layers do not fit its kind")
        return self

    def _has_ropes_for(self, attention: Attention) -> bool:
        ropes = dict(enumerate(self.ropes))
        keys = ropes.get(attention.rope)
        if keys is None or keys.growth or keys.size > attention.head_size:
            return False
        if attention.query_rope is None:
            return True
        queries = ropes.get(attention.query_rope)  # its growth must reach every dimension
        return queries is not None and queries.size == keys.size == attention.head_size
