"""SmolVLM's `config.json`, and how GGUF states its two halves: a Llama, and a projector."""

import re
from typing import Any, ClassVar, Literal

import gguf
from pydantic import BaseModel, PositiveFloat, PositiveInt

from common.errors import UserError
from converters.sources.checkpoint_families import NamedTensors
from npu.arrays import Floats

PROCESSOR_FILE = "preprocessor_config.json"
LAYER = re.compile(r"model\.vision_model\.encoder\.layers\.(\d+)\.(.+)")
NAMES = {
    "model.connector.modality_projection.proj": "mm.model.fc",
    "model.vision_model.embeddings.patch_embedding": "v.patch_embd",
    "model.vision_model.embeddings.position_embedding": "v.position_embd",
    "model.vision_model.post_layernorm": "v.post_ln",
    **{"layer_norm1": "ln1", "layer_norm2": "ln2", "mlp.fc1": "ffn_up", "mlp.fc2": "ffn_down"},
    **{f"self_attn.{part}_proj": f"attn_{part}" for part in ("q", "k", "v", "out")},
}


class _Tower(BaseModel):
    """The defaults are transformers', since SmolVLM2 leaves them out."""

    hidden_act: Literal["gelu_pytorch_tanh"] = "gelu_pytorch_tanh"
    hidden_size: PositiveInt = 1152
    intermediate_size: PositiveInt = 3072
    num_hidden_layers: PositiveInt = 12
    num_attention_heads: PositiveInt = 16
    image_size: PositiveInt = 224
    patch_size: PositiveInt = 32
    layer_norm_eps: PositiveFloat = 1e-6


class _Text(BaseModel):
    hidden_size: PositiveInt


class _Edge(BaseModel):
    longest_edge: PositiveInt


class _Processor(BaseModel):
    image_mean: tuple[float, float, float]
    image_std: tuple[float, float, float]
    size: _Edge


class SmolVlmProjectorConfig(BaseModel):
    architecture: ClassVar[str] = "clip"

    scale_factor: PositiveInt = 2
    text_config: _Text
    vision_config: _Tower
    processor: _Processor

    def write_shape(self, writer: gguf.GGUFWriter) -> None:
        tower, processor = self.vision_config, self.processor
        writer.add_clip_has_vision_encoder(True)
        writer.add_clip_projector_type("idefics3")
        writer.add_vision_use_gelu(True)
        writer.add_vision_projection_dim(self.text_config.hidden_size)
        writer.add_vision_projector_scale_factor(self.scale_factor)
        writer.add_vision_image_size(tower.image_size)
        writer.add_vision_preproc_image_size(processor.size.longest_edge)
        writer.add_vision_patch_size(tower.patch_size)
        writer.add_vision_embedding_length(tower.hidden_size)
        writer.add_vision_feed_forward_length(tower.intermediate_size)
        writer.add_vision_block_count(tower.num_hidden_layers)
        writer.add_vision_head_count(tower.num_attention_heads)
        writer.add_vision_attention_layernorm_eps(tower.layer_norm_eps)
        writer.add_vision_image_mean(processor.image_mean)
        writer.add_vision_image_std(processor.image_std)

    def to_gguf(self, stored_name: str, values: Floats) -> NamedTensors:
        if not stored_name.startswith(("model.vision_model.", "model.connector.")):
            return
        own, _, suffix = stored_name.rpartition(".")
        layer = LAYER.fullmatch(own)
        if (name := NAMES.get(layer[2] if layer else own)) is None:
            raise UserError(f"the tensor {stored_name} is not one of SmolVLM's; name a GGUF repository")
        yield f"v.blk.{layer[1]}.{name}.{suffix}" if layer else f"{name}.{suffix}", values


def has_projector(config: dict[str, Any]) -> bool:
    return config.get("model_type") in ("idefics3", "smolvlm")
