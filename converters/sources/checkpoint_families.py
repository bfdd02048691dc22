"""The model families that can be imported from safetensors: each one's `config.json`, and how GGUF states it."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any, ClassVar, Literal, Self

import gguf
import numpy as np
from pydantic import BaseModel, PositiveFloat, PositiveInt, model_validator

from common.errors import UserError
from npu.arrays import Floats

NamedTensors = Iterator[tuple[str, Floats]]


class RopeParameters(BaseModel):
    rope_type: Literal["default", "llama3"]
    rope_theta: float | None = None
    partial_rotary_factor: float | None = None
    mrope_section: tuple[int, int, int] | None = None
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


class SmolLm3Config(LlamaConfig):
    """Llama with some layers that have no RoPE."""

    architecture = "smollm3"

    no_rope_layers: list[bool]  # despite its name, true for a layer that has RoPE
    use_sliding_window: Literal[False] = False

    def write_shape(self, writer: gguf.GGUFWriter) -> None:
        super().write_shape(writer)
        writer.add_array("smollm3.attention.rope_pattern", self.no_rope_layers)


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


class Qwen35Config(LlamaConfig):
    """The language model of a dense Qwen3.5 or 3.6, without its vision tower and its drafting block."""

    architecture = "qwen35"

    layer_types: list[Literal["linear_attention", "full_attention"]]
    partial_rotary_factor: float = 0.25
    linear_conv_kernel_dim: PositiveInt
    linear_key_head_dim: PositiveInt
    linear_value_head_dim: PositiveInt
    linear_num_key_heads: PositiveInt
    linear_num_value_heads: PositiveInt

    @model_validator(mode="before")
    @classmethod
    def _text_part(cls, fields: dict[str, Any]) -> Any:
        return fields.get("text_config", fields)

    @model_validator(mode="after")
    def _heads_agree(self) -> Self:
        if self.linear_key_head_dim != self.linear_value_head_dim:
            raise ValueError("the delta layers' keys and values differ in size")
        return self

    @property
    def rotated_size(self) -> int:
        return int(self.head_size * (self.rope.partial_rotary_factor or self.partial_rotary_factor))

    def write_shape(self, writer: gguf.GGUFWriter) -> None:
        super().write_shape(writer)
        writer.add_array("qwen35.attention.recurrent_layers", [kind == "linear_attention" for kind in self.layer_types])
        writer.add_rope_dimension_sections([*(self.rope.mrope_section or (self.rotated_size // 2, 0, 0)), 0])
        writer.add_ssm_conv_kernel(self.linear_conv_kernel_dim)
        writer.add_ssm_state_size(self.linear_key_head_dim)
        writer.add_ssm_group_count(self.linear_num_key_heads)
        writer.add_ssm_time_step_rank(self.linear_num_value_heads)
        writer.add_ssm_inner_size(self.linear_num_value_heads * self.linear_value_head_dim)

    def to_gguf(self, stored_name: str, values: Floats) -> NamedTensors:
        if stored_name.startswith(("model.visual.", "mtp.")):
            return
        name = self.gguf_name(stored_name.replace("language_model.", "").replace(".dt_bias", ".dt_proj.bias"))
        role = name.split(".")[2] if name.startswith("blk.") else name.split(".")[0]
        if role.endswith("norm") and role != "ssm_norm":
            values = values + 1  # a checkpoint stores these gains less one
        elif role == "ssm_a":
            values = -np.exp(values)
        elif role == "ssm_conv1d":
            values = values.reshape(len(values), -1)
        if role in ("attn_qkv", "ssm_conv1d"):
            keys, rest = np.split(values, [2 * self.linear_num_key_heads * self.linear_key_head_dim])
            values = np.concatenate([keys, self._in_gguf_order(rest)])
        elif role in ("attn_gate", "ssm_alpha", "ssm_beta", "ssm_a", "ssm_dt"):
            values = self._in_gguf_order(values)
        elif role == "ssm_out":
            values = np.ascontiguousarray(self._in_gguf_order(values.T).T)
        yield name, values

    def _in_gguf_order(self, rows: Floats) -> Floats:
        """A checkpoint keeps a key head's value heads together. GGUF gives each key head one in turn."""
        key_heads = self.linear_num_key_heads
        return rows.reshape(key_heads, self.linear_num_value_heads // key_heads, -1).swapaxes(0, 1).reshape(rows.shape)


class SmolVlmConfig(LlamaConfig):
    """The language model of SmolVLM. `checkpoint_vision` has its projector."""

    @model_validator(mode="before")
    @classmethod
    def _text_part(cls, fields: dict[str, Any]) -> Any:
        text = fields.get("text_config")
        return {"num_attention_heads": 32} | text if isinstance(text, dict) else text  # transformers' default

    def to_gguf(self, stored_name: str, values: Floats) -> NamedTensors:
        if not stored_name.startswith(("model.vision_model.", "model.connector.")):
            yield from super().to_gguf(stored_name.replace("text_model.", ""), values)


# By the `model_type` of `config.json`.
FAMILIES: dict[str, type[LlamaConfig]] = {
    "llama": LlamaConfig,
    "smollm3": SmolLm3Config,
    "granite": GraniteConfig,
    "granitemoehybrid": Granite4Config,
    **dict.fromkeys(("qwen3_5", "qwen3_5_text"), Qwen35Config),
    **dict.fromkeys(("idefics3", "smolvlm"), SmolVlmConfig),
}
