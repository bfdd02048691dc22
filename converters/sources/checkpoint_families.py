"""The model families that can be imported from safetensors: each one's `config.json`, and how GGUF states it."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import ClassVar, Literal

import gguf
import numpy as np
from pydantic import BaseModel, PositiveFloat, PositiveInt

from common.errors import UserError
from npu.arrays import Floats

NamedTensors = Iterator[tuple[str, Floats]]


class RopeParameters(BaseModel):
    rope_type: Literal["default", "llama3"]
    rope_theta: float | None = None
    factor: float = 1.0
    low_freq_factor: float = 1.0
    high_freq_factor: float = 4.0
    original_max_position_embeddings: int = 8192


class LlamaConfig(BaseModel):
    architecture: ClassVar[str] = "llama"

    hidden_act: Literal["silu"] = "silu"
    hidden_size: PositiveInt
    intermediate_size: PositiveInt
    num_hidden_layers: PositiveInt
    num_attention_heads: PositiveInt
    num_key_value_heads: PositiveInt | None = None
    head_dim: PositiveInt | None = None
    max_position_embeddings: PositiveInt
    vocab_size: PositiveInt
    rms_norm_eps: float
    rope_theta: float = 1e4
    rope_scaling: RopeParameters | None = None
    rope_parameters: RopeParameters | None = None  # its name since transformers 5

    @property
    def head_size(self) -> int:
        return self.head_dim or self.hidden_size // self.num_attention_heads

    @property
    def rotated_size(self) -> int:
        return self.head_size

    @property
    def rope(self) -> RopeParameters:
        return self.rope_parameters or self.rope_scaling or RopeParameters(rope_type="default")

    @property
    def theta(self) -> float:
        return self.rope.rope_theta or self.rope_theta

    def write_shape(self, writer: gguf.GGUFWriter) -> None:
        writer.add_block_count(self.num_hidden_layers)
        writer.add_context_length(self.max_position_embeddings)
        writer.add_embedding_length(self.hidden_size)
        writer.add_feed_forward_length(self.intermediate_size)
        writer.add_head_count(self.num_attention_heads)
        writer.add_head_count_kv(self.num_key_value_heads or self.num_attention_heads)
        writer.add_key_length(self.head_size)
        writer.add_value_length(self.head_size)
        writer.add_rope_dimension_count(self.rotated_size)
        writer.add_rope_freq_base(self.theta)
        writer.add_layer_norm_rms_eps(self.rms_norm_eps)
        writer.add_vocab_size(self.vocab_size)
        if self.rope.rope_type == "llama3":
            writer.add_tensor("rope_freqs.weight", self.llama3_divisors())

    def llama3_divisors(self) -> Floats:
        """Fast dimensions keep their frequency, slow ones are slowed by the factor, and those between blend."""
        rope = self.rope
        frequencies = self.theta ** (-np.arange(0, self.head_size, 2) / self.head_size)
        turns = rope.original_max_position_embeddings * frequencies / (2 * np.pi)
        kept = np.clip((turns - rope.low_freq_factor) / (rope.high_freq_factor - rope.low_freq_factor), 0, 1)
        return np.asarray(1 / ((1 - kept) / rope.factor + kept), np.float32)

    def to_gguf(self, stored_name: str, values: Floats) -> NamedTensors:
        """The GGUF tensors that one of the checkpoint's becomes."""
        name = self.gguf_name(stored_name)
        if re.search(r"\.attn_[qk]\.", name):  # GGUF interleaves the halves of each head
            values = values.reshape(-1, 2, self.head_size // 2, *values.shape[1:]).swapaxes(1, 2).reshape(values.shape)
        yield name, values

    def gguf_name(self, stored_name: str) -> str:
        name = self._names.get_name(stored_name, try_suffixes=(".weight", ".bias"))
        if name is None:
            raise UserError(f"the tensor {stored_name} is not one of {self.architecture}'s; name a GGUF repository")
        return name

    @cached_property
    def _names(self) -> gguf.TensorNameMap:
        return gguf.get_tensor_name_map(gguf.MODEL_ARCH[self.architecture.upper()], self.num_hidden_layers)


class GraniteConfig(LlamaConfig):
    """Granite 3: Llama with four multipliers."""

    architecture = "granite"

    attention_multiplier: PositiveFloat = 1.0
    embedding_multiplier: PositiveFloat = 1.0
    residual_multiplier: PositiveFloat = 1.0
    logits_scaling: PositiveFloat = 1.0

    def write_shape(self, writer: gguf.GGUFWriter) -> None:
        super().write_shape(writer)
        writer.add_attention_scale(self.attention_multiplier)
        writer.add_embedding_scale(self.embedding_multiplier)
        writer.add_residual_scale(self.residual_multiplier)
        writer.add_logit_scale(self.logits_scaling)


class Granite4Config(GraniteConfig):
    """Granite 4 without Mamba layers or experts. Its feed-forward is stored as a "shared" one, gate rows first."""

    layer_types: list[Literal["attention", "full_attention"]]
    num_local_experts: Literal[0]
    position_embedding_type: Literal["rope"]
    shared_intermediate_size: PositiveInt

    def model_post_init(self, context: object) -> None:
        self.intermediate_size = self.shared_intermediate_size

    def to_gguf(self, stored_name: str, values: Floats) -> NamedTensors:
        if "shared_mlp.input_linear" in stored_name:
            for part, rows in zip(("mlp.gate_proj", "mlp.up_proj"), np.split(values, 2), strict=True):
                yield from super().to_gguf(stored_name.replace("shared_mlp.input_linear", part), rows)
        else:
            yield from super().to_gguf(stored_name.replace("shared_mlp.output_linear", "mlp.down_proj"), values)


# By the `model_type` of `config.json`.
FAMILIES: dict[str, type[LlamaConfig]] = {
    "llama": LlamaConfig,
    "granite": GraniteConfig,
    "granitemoehybrid": Granite4Config,
}
