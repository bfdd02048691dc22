"""Importers for the families that edgellm takes only as GGUF. They serve the small cases and no others."""

import re

import numpy as np
from pydantic import ConfigDict, model_validator

from converters.sources.checkpoint_families import LlamaConfig, Qwen35Config


def set_keys(writer, keys):
    adders = {int: writer.add_uint32, float: writer.add_float32, str: writer.add_string, list: writer.add_array}
    for key, value in keys.items():
        writer.kv_data[0].pop(f"{writer.arch}.{key}", None)
        adders[type(value)](f"{writer.arch}.{key}", value)


def expert_keys(count, used, size):
    return {"expert_count": count, "expert_used_count": used, "expert_feed_forward_length": size}


def expert_tensors(stored_name, values):
    """The GGUF tensors of a layer's experts, with gate and up apart. None for any other tensor."""
    if not (parts := re.search(r"layers\.(\d+)\..*\.experts\.(gate_up|down)_proj", stored_name)):
        return None
    roles = parts[2].split("_")
    halves = zip(roles, np.split(values, len(roles), axis=1), strict=True)
    return [(f"blk.{parts[1]}.ffn_{role}_exps.weight", np.ascontiguousarray(half)) for role, half in halves]


class Unpermuted(LlamaConfig):
    """Query and key rows stay in the checkpoint's order."""

    model_config = ConfigDict(extra="allow")

    @model_validator(mode="before")
    @classmethod
    def _as_llamas(cls, fields):
        rope = fields["rope_parameters"].get("full_attention", fields["rope_parameters"])
        plain = {"rope_type": "default", "rope_theta": rope["rope_theta"]}
        return {"rms_norm_eps": fields.get("norm_eps"), **fields, "rope_parameters": plain, "whole_rope": rope}

    def write_shape(self, writer):
        super().write_shape(writer)
        set_keys(writer, self.keys())

    def keys(self):
        return {}

    def to_gguf(self, stored_name, values):
        yield self.gguf_name(stored_name), values


class Qwen2(Unpermuted):
    architecture = "qwen2"


class Qwen3(Unpermuted):
    architecture = "qwen3"


class Qwen3Moe(Unpermuted):
    architecture = "qwen3moe"

    def keys(self):
        return expert_keys(self.num_local_experts, self.num_experts_per_tok, self.moe_intermediate_size)

    def to_gguf(self, stored_name, values):
        return expert_tensors(stored_name, values) or super().to_gguf(stored_name, values)


class Qwen35Moe(Qwen35Config):
    architecture = "qwen35moe"
    model_config = ConfigDict(extra="allow")

    def write_shape(self, writer):
        super().write_shape(writer)
        keys = expert_keys(self.num_experts, self.num_experts_per_tok, self.moe_intermediate_size) | {
            "expert_shared_feed_forward_length": self.shared_expert_intermediate_size,
            "attention.recurrent_layers": [kind == "linear_attention" for kind in self.layer_types],
        }
        set_keys(writer, keys)

    def to_gguf(self, stored_name, values):
        return expert_tensors(stored_name, values) or super().to_gguf(stored_name, values)


class Phi3(Unpermuted):
    architecture = "phi3"

    def keys(self):
        original = self.original_max_position_embeddings
        magnitude = np.sqrt(1 + np.log(self.max_position_embeddings / original) / np.log(original))
        return {"rope.scaling.original_context_length": original, "rope.scaling.attn_factor": float(magnitude)}

    def write_shape(self, writer):
        super().write_shape(writer)
        for reach in ("short", "long"):
            writer.add_tensor(f"rope_factors_{reach}.weight", np.array(self.whole_rope[f"{reach}_factor"], np.float32))


class Lfm2(Unpermuted):
    architecture = "lfm2"

    def keys(self):
        kv_heads = [self.num_key_value_heads * (kind != "conv") for kind in self.layer_types]
        return {"attention.head_count_kv": kv_heads, "shortconv.l_cache": self.conv_L_cache}

    def to_gguf(self, stored_name, values):
        yield self.gguf_name(stored_name), values.squeeze()


class Lfm2Moe(Lfm2):
    architecture = "lfm2moe"

    def keys(self):
        keys = super().keys() | expert_keys(self.num_experts, self.num_experts_per_tok, self.moe_intermediate_size)
        return keys | {"leading_dense_block_count": self.num_dense_layers, "expert_gating_func": 2}

    def to_gguf(self, stored_name, values):
        return expert_tensors(stored_name, values) or super().to_gguf(
            stored_name.replace(".expert_bias", ".expert_bias.bias"), values
        )


class Mistral3(Unpermuted):
    architecture = "mistral3"
    to_gguf = LlamaConfig.to_gguf

    def keys(self):
        rope = self.whole_rope
        return {
            "rope.scaling.type": "yarn",
            "rope.scaling.factor": rope["factor"],
            "rope.scaling.original_context_length": rope["original_max_position_embeddings"],
            "rope.scaling.yarn_beta_fast": rope["beta_fast"],
            "rope.scaling.yarn_beta_slow": rope["beta_slow"],
            "rope.scaling.yarn_log_multiplier": rope["mscale_all_dim"],
            "attention.temperature_scale": rope["llama_4_scaling_beta"],
        }


class Gemma3(Unpermuted):
    architecture = "gemma3"

    def keys(self):
        return {
            "attention.sliding_window": self.sliding_window,
            "attention.sliding_window_pattern": [kind == "sliding_attention" for kind in self.layer_types],
            "attn_logit_softcapping": getattr(self, "attn_logit_softcapping", None) or 0.0,
            "final_logit_softcapping": self.final_logit_softcapping or 0.0,
        }

    def to_gguf(self, stored_name, values):
        yield self.gguf_name(stored_name), values + 1 if stored_name.endswith("norm.weight") else values


class Gemma2(Gemma3):
    architecture = "gemma2"


class Gemma4(Gemma3):
    architecture = "gemma4"

    def keys(self):
        keys = super().keys() | {
            "attention.shared_kv_layers": self.num_kv_shared_layers,
            "embedding_length_per_layer_input": self.hidden_size_per_layer_input,
            **expert_keys(self.num_experts or 0, self.top_k_experts or 0, self.moe_intermediate_size or 0),
        }
        for key in ("attention.key_length", "attention.value_length", "rope.dimension_count"):
            keys |= {key: self.per_layer_config["1"]["head_dim"], f"{key}_swa": self.head_size}
        return keys

    def write_shape(self, writer):
        super().write_shape(writer)
        pairs = self.keys()["rope.dimension_count"] // 2
        turns = np.arange(pairs) < pairs * self.whole_rope["partial_rotary_factor"]
        writer.add_tensor("rope_freqs.weight", np.where(turns, 1, 1e30).astype(np.float32))

    def to_gguf(self, stored_name, values):
        scales = {"router.scale": "ffn_gate_inp.scale", "router.per_expert_scale": "ffn_down_exps.scale"}
        *_, layer, role = stored_name.split(".", 3)
        name = f"blk.{layer}.{scales[role]}" if role in scales else self.gguf_name(stored_name)
        yield name if name.endswith((".weight", ".scale")) else f"{name}.weight", values


MORE_FAMILIES = {
    "qwen2": Qwen2,
    "qwen3": Qwen3,
    "qwen3_moe": Qwen3Moe,
    "qwen3_5_moe_text": Qwen35Moe,
    "phi3": Phi3,
    "lfm2": Lfm2,
    "lfm2_moe": Lfm2Moe,
    "ministral3": Mistral3,
    "gemma2": Gemma2,
    "gemma3_text": Gemma3,
    "gemma4_text": Gemma4,
}
