"""The metadata that all architectures state in the same way."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from common.errors import UserError
from converters.architectures.unread import refuse_unread
from converters.reading.model_file import ModelFile
from npu.forward import TOKEN_TABLE
from npu.spec import Activation, Attention, Dense, Experts, Layer, ModelSpec, Rope

MAX_LAYERS = 1024
MAX_HEAD_SIZE = 4096
MAX_EXPERTS = 4096
NO_ROPE = Rope(frequencies=(0.0,))  # it turns nothing, so no target needs a special case


class Shape:
    """A file's metadata, read as the parts of a `ModelSpec`."""

    def __init__(self, model: ModelFile, is_drafter: bool = False) -> None:
        self.model = model
        self._is_drafter = is_drafter
        self.architecture = model.metadata.get("general.architecture", str)
        self.keys = keys = model.metadata.under(self.architecture)
        self.expert_count = keys.count("expert_count", 0, least=0, most=MAX_EXPERTS)
        self.block_count = keys.count("block_count", most=MAX_LAYERS)  # the layers, then any drafting blocks
        self.layer_count = self.block_count
        if not is_drafter:  # whose file counts all its layers as drafting blocks
            self.layer_count -= keys.count("nextn_predict_layers", 0, least=0, most=self.block_count - 1)
        self.width = keys.count("embedding_length")
        self.heads = self.per_layer("attention.head_count")
        self.kv_heads = self.per_layer("attention.head_count_kv", self.heads[0], least=0)  # 0: it does not attend

    def per_layer(self, key: str, default: int | None = None, *, least: int = 1) -> list[int]:
        return self.keys.per_layer(key, self.block_count, default, least=least)[: self.layer_count]

    def head_size(self, suffix: str = "") -> int:
        size = self.keys.count(f"attention.key_length{suffix}", self.width // self.heads[0], most=MAX_HEAD_SIZE)
        if self.keys.count(f"attention.value_length{suffix}", size) != size:
            raise self.keys.invalid(f"attention.value_length{suffix}", "differs from the key length")
        return size

    def attention(self, layer: int, **details: Any) -> Attention:
        """Global attention over the layer's own keys and values, except as `details` say."""
        size = self.head_size()
        usual = {"head_size": size, "window": None, "rope": 0, "kv_layer": layer, "scale": size**-0.5}
        return Attention(heads=self.heads[layer], kv_heads=self.kv_heads[layer], **usual | details)

    def dense(self, layer: int, activation: Activation = "silu") -> Dense:
        return Dense(size=self.per_layer("feed_forward_length")[layer], activation=activation)

    def experts(self, activation: Activation = "silu", **details: Any) -> Experts:
        used, size = self.keys.count("expert_used_count"), self.keys.count("expert_feed_forward_length")
        scale = self.optional("expert_weights_scale") or 1.0
        return Experts(count=self.expert_count, used=used, size=size, activation=activation, scale=scale, **details)

    def optional(self, key: str) -> float | None:
        """A limit that is off when absent or zero."""
        return self.keys.get(key, float, 0.0) or None

    def rope(
        self, head_size: int, suffix: str = "", *, base: float = 1e4, divisors: str | None = None, scaled: bool = True
    ) -> Rope:
        size = self.keys.count(f"rope.dimension_count{suffix}", head_size, least=2, most=head_size)
        if size % 2:
            raise self.keys.invalid(f"rope.dimension_count{suffix}", "is odd")
        theta = self.keys.positive(f"rope.freq_base{suffix}", base)
        with np.errstate(all="ignore"):  # Rope refuses what is not finite
            frequencies = theta ** (-np.arange(0, size, 2) / size)
            if divisors in self.model.tensors:
                frequencies /= self.model.vector(divisors, size // 2)
        if not scaled:
            return Rope(frequencies=tuple(frequencies))
        magnitude = self.keys.positive("rope.scaling.attn_factor", 1.0)
        kind = self.keys.get("rope.scaling.type", str, "linear")
        factor = self.optional("rope.scaling.factor") or self.optional("rope.scale_linear") or 1.0
        if kind == "yarn":
            factor = self.keys.positive("rope.scaling.factor")
            ramp = self._yarn_ramp(size, theta)
            frequencies = frequencies * (1 - ramp + ramp / factor)
            growth = 0.1 * math.log(max(factor, 1))
            magnitude *= (1 + growth) / (1 + growth * abs(self.optional("rope.scaling.yarn_log_multiplier") or 0))
        elif kind == "linear":
            frequencies = frequencies / factor
        elif kind not in ("none", "longrope"):
            raise UserError(
                f"RoPE scaling {kind!r:.40} is not supported; use the model's file without extended context"
            )
        return Rope(frequencies=tuple(frequencies), magnitude=magnitude)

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
                "use a dense model, or a mixture of Gemma 4, Qwen or LFM2"
            )
        table = self.model.tensors.get(f"{TOKEN_TABLE}.weight")
        if table is None:
            raise UserError(f"{self.model.paths[0]} lacks the tensor {TOKEN_TABLE}.weight; get the complete model")
        spec = ModelSpec(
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
        if not self._is_drafter:  # no draft can change an answer
            refuse_unread(self.keys)
        return spec

    def _yarn_ramp(self, size: int, theta: float) -> NDArray[np.float64]:
        """0 for the pairs that turn often within the original context, rising to 1 for those that hardly do."""
        if theta <= 1:
            raise self.keys.invalid("rope.freq_base", f"is {theta}, not above 1")
        keys = self.keys.under("rope.scaling")
        context = keys.count("original_context_length", self.keys.count("context_length"))
        fast, slow = (
            size * (math.log(context / (2 * math.pi)) - math.log(turns)) / (2 * math.log(theta))
            for turns in (keys.positive("yarn_beta_fast", 32.0), keys.positive("yarn_beta_slow", 1.0))
        )
        low, high = float(max(math.floor(fast), 0)), float(min(math.ceil(slow), size - 1))
        return np.clip((np.arange(size // 2) - low) / max(high - low, 1e-3), 0, 1)
