"""Imports a Llama-architecture safetensors checkpoint to GGUF, without torch."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import gguf
import numpy as np
import safetensors
from gguf import GGMLQuantizationType as Quant
from pydantic import BaseModel, PositiveInt, ValidationError

from common.errors import UserError
from common.validation import describe_faults
from converters.progress import Progress, no_progress
from converters.sources.checkpoint_tokenizer import TOKENIZER_FILES, read_json, write_tokenizer
from npu.arrays import Floats

SIDE_FILES = ("config.json", *TOKENIZER_FILES)
TENSOR_TYPES = {kind.name: kind for kind in (Quant.Q8_0, Quant.Q4_0, Quant.Q5_0, Quant.F16, Quant.BF16, Quant.F32)}
STORED_TYPES = {"F32": Quant.F32, "F16": Quant.F16, "BF16": Quant.BF16}


class RopeParameters(BaseModel):
    rope_type: Literal["default", "llama3"]
    rope_theta: float | None = None
    factor: float = 1.0
    low_freq_factor: float = 1.0
    high_freq_factor: float = 4.0
    original_max_position_embeddings: int = 8192


class LlamaConfig(BaseModel):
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
    def rope(self) -> RopeParameters:
        return self.rope_parameters or self.rope_scaling or RopeParameters(rope_type="default")

    @property
    def theta(self) -> float:
        return self.rope.rope_theta or self.rope_theta


def tensor_type(quant: str | None) -> Quant:
    name = (quant or "Q8_0").upper()
    if name not in TENSOR_TYPES:
        raise UserError(
            f"safetensors cannot be imported as {quant}; use {', '.join(TENSOR_TYPES)} or a GGUF repository"
        )
    return TENSOR_TYPES[name]


def read_config(folder: Path) -> LlamaConfig:
    fields = read_json(folder / "config.json")
    if (kind := fields.get("model_type")) != "llama":
        raise UserError(f"only Llama safetensors can be imported, not {kind!r}; name a GGUF repository of this model")
    try:
        return LlamaConfig.model_validate(fields)
    except ValidationError as error:
        raise UserError(f"config.json is not supported: {describe_faults(error)}; name a GGUF repository") from error


def import_checkpoint(folder: Path, output: Path, name: str, kind: Quant, progress: Progress = no_progress) -> None:
    config = read_config(folder)
    writer = gguf.GGUFWriter(output, "llama")
    writer.add_name(name)
    writer.add_file_type(gguf.LlamaFileType["ALL_F32" if kind == Quant.F32 else f"MOSTLY_{kind.name}"])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    _write_shape(writer, config)
    write_tokenizer(writer, folder, config.vocab_size)
    if config.rope.rope_type == "llama3":
        writer.add_tensor("rope_freqs.weight", _llama3_divisors(config))
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for stored_name, values in _tensors(folder, progress):
        gguf_name = names.get_name(stored_name, try_suffixes=(".weight", ".bias"))
        if gguf_name is None:
            raise UserError(f"the checkpoint's tensor {stored_name} is not a Llama one; name a GGUF repository")
        if re.search(r"\.attn_[qk]\.", gguf_name):  # GGUF interleaves the halves of each head
            values = (
                values.reshape(-1, 2, config.head_size // 2, *values.shape[1:]).swapaxes(1, 2).reshape(values.shape)
            )
        fits = values.shape[-1] % gguf.GGML_QUANT_SIZES[kind][0] == 0
        chosen = Quant.F32 if values.ndim == 1 else kind if fits else Quant.F16
        writer.add_tensor(gguf_name, gguf.quantize(values, chosen), raw_dtype=chosen)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _write_shape(writer: gguf.GGUFWriter, config: LlamaConfig) -> None:
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads or config.num_attention_heads)
    writer.add_key_length(config.head_size)
    writer.add_value_length(config.head_size)
    writer.add_rope_dimension_count(config.head_size)
    writer.add_rope_freq_base(config.theta)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_vocab_size(config.vocab_size)


def _llama3_divisors(config: LlamaConfig) -> Floats:
    """Fast dimensions keep their frequency, slow ones are slowed by the factor, and those between blend."""
    rope = config.rope
    frequencies = config.theta ** (-np.arange(0, config.head_size, 2) / config.head_size)
    turns = rope.original_max_position_embeddings * frequencies / (2 * np.pi)
    kept = np.clip((turns - rope.low_freq_factor) / (rope.high_freq_factor - rope.low_freq_factor), 0, 1)
    return np.asarray(1 / ((1 - kept) / rope.factor + kept), np.float32)


def _tensors(folder: Path, progress: Progress) -> Iterator[tuple[str, Floats]]:
    shards = sorted(folder.glob("model*.safetensors"))
    advance = progress("Importing", sum(shard.stat().st_size for shard in shards))
    for shard in shards:
        try:
            # NumPy has no bfloat16, so the library's typed readers cannot be used.
            entries = safetensors.deserialize(shard.read_bytes())  # type: ignore[no-untyped-call]
        except safetensors.SafetensorError as error:
            raise UserError(f"{shard} is damaged ({error}); delete it and try again") from error
        for name, entry in sorted(entries, key=lambda item: item[0]):
            advance(len(entry["data"]))
            if name.endswith("rotary_emb.inv_freq"):
                continue
            if entry["dtype"] not in STORED_TYPES:
                raise UserError(f"the checkpoint's tensor {name} is {entry['dtype']}; name an unquantised repository")
            values = gguf.dequantize(np.frombuffer(entry["data"], np.uint8), STORED_TYPES[entry["dtype"]])
            yield name, values.reshape(entry["shape"])
