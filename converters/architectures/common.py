"""The metadata that all architectures state in the same way."""

from collections.abc import Sequence

import numpy as np

from common.errors import UserError
from converters.reading.model_file import ModelFile
from npu.forward import TOKEN_TABLE
from npu.spec import Activation, Experts, FeedForward, Layer, ModelSpec, Rope

MAX_LAYERS = 1024
MAX_HEAD_SIZE = 4096
MAX_EXPERTS = 4096
NO_ROPE = Rope(frequencies=(0.0,))  # it turns nothing, so no target needs a special case


class Shape:
    def __init__(self, model: ModelFile) -> None:
        self.model = model
        self.architecture = model.metadata.get("general.architecture", str)
        self.keys = keys = model.metadata.under(self.architecture)
        self.expert_count = keys.count("expert_count", 0, least=0, most=MAX_EXPERTS)
        self.layer_count = keys.count("block_count", most=MAX_LAYERS)
        self.width = keys.count("embedding_length")
        self.heads = keys.per_layer("attention.head_count", self.layer_count)
        self.kv_heads = keys.per_layer("attention.head_count_kv", self.layer_count, self.heads[0])
        self._feed_forward_sizes = keys.per_layer("feed_forward_length", self.layer_count)

    def head_size(self, suffix: str = "") -> int:
        size = self.keys.count(f"attention.key_length{suffix}", self.width // self.heads[0], most=MAX_HEAD_SIZE)
        if self.keys.count(f"attention.value_length{suffix}", size) != size:
            raise self.keys.invalid(f"attention.value_length{suffix}", "differs from the key length")
        return size

    def feed_forward(self, layer: int, activation: Activation) -> FeedForward:
        return FeedForward(size=self._feed_forward_sizes[layer], activation=activation)

    def experts(self, activation: Activation) -> Experts:
        used, size = self.keys.count("expert_used_count"), self.keys.count("expert_feed_forward_length")
        return Experts(count=self.expert_count, used=used, size=size, activation=activation)

    def optional(self, key: str) -> float | None:
        """A limit that is off when absent or zero."""
        return self.keys.get(key, float, 0.0) or None

    def rope(
        self, head_size: int, suffix: str = "", *, base: float = 1e4, divisors: str | None = None, scaled: bool = True
    ) -> Rope:
        size = self.keys.count(f"rope.dimension_count{suffix}", head_size, least=2, most=head_size)
        if size % 2:
            raise self.keys.invalid(f"rope.dimension_count{suffix}", "is odd")
        with np.errstate(all="ignore"):  # Rope refuses what is not finite
            frequencies = self.keys.positive(f"rope.freq_base{suffix}", base) ** (-np.arange(0, size, 2) / size)
            if divisors in self.model.tensors:
                frequencies /= self.model.vector(divisors, size // 2)
        if not scaled:
            return Rope(frequencies=tuple(frequencies))
        magnitude = self.keys.positive("rope.scaling.attn_factor", 1.0)
        return Rope(frequencies=tuple(frequencies / self._linear_scaling()), magnitude=magnitude)

    def spec(
        self,
        layers: Sequence[Layer],
        ropes: Sequence[Rope],
        *,
        embedding_scale: float = 1.0,
        residual_scale: float = 1.0,
        logit_scale: float = 1.0,
        per_layer_width: int = 0,
        context_key: str = "context_length",
    ) -> ModelSpec:
        if self.expert_count and not any(layer.experts for layer in layers):
            raise UserError(
                f"this {self.architecture} model is a mixture of {self.expert_count} experts; "
                "use a dense model, or Gemma 4's mixture"
            )
        table = self.model.tensors.get(f"{TOKEN_TABLE}.weight")
        if table is None:
            raise UserError(f"{self.model.paths[0]} lacks the tensor {TOKEN_TABLE}.weight; get the complete model")
        return ModelSpec(
            architecture=self.architecture,
            vocabulary_size=table.shape[0],
            width=self.width,
            trained_context=self.keys.count(context_key),
            norm_epsilon=self.keys.positive("attention.layer_norm_rms_epsilon"),
            embedding_scale=embedding_scale,
            residual_scale=residual_scale,
            logit_scale=logit_scale,
            per_layer_width=per_layer_width,
            logit_softcap=self.optional("final_logit_softcapping"),
            ropes=tuple(ropes),
            layers=tuple(layers),
        )

    def _linear_scaling(self) -> float:
        kind = self.keys.get("rope.scaling.type", str, "linear")
        if kind in ("none", "longrope"):
            return 1.0
        if kind != "linear":
            raise UserError(
                f"RoPE scaling {kind!r:.40} is not supported; use the model's file without extended context"
            )
        return self.optional("rope.scaling.factor") or self.optional("rope.scale_linear") or 1.0
