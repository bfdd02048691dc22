"""Importers for the small models that see: Gemma's language models, and each projector that edgellm takes as GGUF."""

import re
from typing import ClassVar

from pydantic import model_validator

from converters.sources.checkpoint_vision import SmolVlmProjectorConfig
from tests.oracles.families import Gemma4
from tests.oracles.picture_cases import HALVES, TILED_SIDE

PATCH = 16
NO_EXPERTS = dict.fromkeys(("num_experts", "top_k_experts", "moe_intermediate_size"))


class SeeingGemma4(Gemma4):
    @model_validator(mode="before")
    @classmethod
    def _as_llamas(cls, fields):
        return super()._as_llamas(NO_EXPERTS | fields["text_config"])

    def to_gguf(self, stored_name, values):
        if "vision" not in stored_name:
            yield from super().to_gguf(stored_name.replace("language_model.", ""), values)


class Projector:
    """`names` has, for a pattern in the checkpoint's names, what GGUF writes for it."""

    architecture, mean, deviation = "clip", [0.0] * 3, [1.0] * 3

    def __init__(self, config):
        self.tower, self.output_width = config["vision_config"], config["text_config"]["hidden_size"]

    def write_shape(self, writer):
        width, layers, heads = self.sizes()
        writer.add_clip_projector_type(self.kind)
        writer.add_vision_projection_dim(self.output_width)
        writer.add_vision_patch_size(PATCH)
        writer.add_vision_embedding_length(width)
        writer.add_vision_block_count(layers)
        writer.add_vision_head_count(heads)
        writer.add_vision_attention_layernorm_eps(1e-6)
        writer.add_vision_image_mean(self.mean)
        writer.add_vision_image_std(self.deviation)

    def to_gguf(self, stored_name, values):
        if re.search("visual|vision", name := stored_name):
            for pattern, spelling in self.names.items():
                name = re.sub(pattern, spelling, name)
            yield from self.arranged(name, values)


class Qwen35Projector(Projector):
    kind, mean, deviation = "qwen3vl_merger", HALVES["image_mean"], HALVES["image_std"]
    names: ClassVar = {
        **{"model.visual": "v", "blocks": "blk", "attn.proj": "attn_out", "attn.qkv": "attn_qkv", r"norm(\d)": r"ln\1"},
        **{"mlp.linear_fc1": "ffn_up", "mlp.linear_fc2": "ffn_down", "merger.norm": "post_ln"},
        **{"v.merger.linear_fc1": "mm.0", "v.merger.linear_fc2": "mm.2"},
        **{"patch_embed.proj": "patch_embd", "pos_embed": "position_embd"},
    }

    def sizes(self):
        return self.tower["hidden_size"], self.tower["depth"], self.tower["num_heads"]

    def write_shape(self, writer):
        super().write_shape(writer)
        writer.add_vision_is_deepstack_layers([False] * self.tower["depth"])

    def arranged(self, name, values):
        if name == "v.patch_embd.weight":  # a kernel for each of two frames
            return [(name, values[:, :, 0]), (f"{name}.1", values[:, :, 1])]
        return [(name, values)]


class Gemma4Projector(Projector):
    kind = "gemma4v"
    names: ClassVar = {
        **{"model.embed_vision.embedding_projection": "mm.input_projection", "model.vision_tower": "v"},
        **{"encoder.layers": "blk", r"\.linear": "", "self_attn.o_proj": "attn_out", r"mlp.(\w+)_proj": r"ffn_\1"},
        **{"self_attn.(.)_proj": r"attn_\1", "self_attn.(.)_norm": r"attn_\1_norm", "input_layernorm": "ln1"},
        **{"pre_feedforward_layernorm": "ln2", "post_attention_layernorm": "attn_post_norm"},
        **{"post_feedforward_layernorm": "ffn_post_norm", "patch_embedder.input_proj": "patch_embd"},
        "patch_embedder.position_embedding_table": "position_embd.weight",
    }

    def sizes(self):
        return self.tower["hidden_size"], self.tower["num_hidden_layers"], self.tower["num_attention_heads"]

    def arranged(self, name, values):
        if name == "v.patch_embd.weight":
            values = colour_first(values, PATCH)
        return [(name, values.reshape(values.shape or 1))]


class UnifiedProjector(Projector):
    kind = "gemma4uv"
    names: ClassVar = {
        **{"model.embed_vision.embedding_projection": "mm.input_projection", "model.vision_embedder": "v"},
        **{"patch_dense": "patch_embd", "patch_ln": "patch_norm.", "pos_norm": "patch_norm.3"},
        "pos_embedding": "position_embd.weight",
    }

    def sizes(self):
        return self.tower["mm_embed_dim"], 0, 0

    def arranged(self, name, values):
        if name.startswith(("v.patch_embd.weight", "v.patch_norm.1")):
            values = colour_first(values, 3 * PATCH).reshape(values.shape)
        return [(name, values.swapaxes(0, 1) if "position" in name else values)]


def colour_first(values, side):
    return values.reshape(-1, side, side, 3).transpose(0, 3, 1, 2)


def smolvlm_projector(config):
    processor = HALVES | {"size": {"longest_edge": TILED_SIDE}}
    return SmolVlmProjectorConfig.model_validate(config | {"processor": processor})


SEEING_FAMILIES = dict.fromkeys(("gemma4", "gemma4_unified"), SeeingGemma4)
PROJECTORS = {
    "idefics3": smolvlm_projector,
    "qwen3_5": Qwen35Projector,
    "gemma4": Gemma4Projector,
    "gemma4_unified": UnifiedProjector,
}
