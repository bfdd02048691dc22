"""Imports a safetensors checkpoint to GGUF, without torch."""

from collections.abc import Iterator
from pathlib import Path

import gguf
import numpy as np
import safetensors
from gguf import GGMLQuantizationType as Quant
from pydantic import ValidationError

from common.errors import UserError
from common.validation import describe_faults
from converters.progress import Progress, no_progress
from converters.sources.checkpoint_families import FAMILIES, LlamaConfig
from converters.sources.checkpoint_tokenizer import TOKENIZER_FILES, read_json, write_tokenizer
from npu.arrays import Floats

SIDE_FILES = ("config.json", *TOKENIZER_FILES)
TENSOR_TYPES = {kind.name: kind for kind in (Quant.Q8_0, Quant.Q4_0, Quant.Q5_0, Quant.F16, Quant.BF16, Quant.F32)}
STORED_TYPES = {"F32": Quant.F32, "F16": Quant.F16, "BF16": Quant.BF16}


def tensor_type(quant: str | None) -> Quant:
    name = (quant or "Q8_0").upper()
    if name not in TENSOR_TYPES:
        raise UserError(
            f"safetensors cannot be imported as {quant}; use {', '.join(TENSOR_TYPES)} or a GGUF repository"
        )
    return TENSOR_TYPES[name]


def read_config(folder: Path) -> LlamaConfig:
    fields = read_json(folder / "config.json")
    if (kind := str(fields.get("model_type"))) not in FAMILIES:
        raise UserError(
            f"safetensors of the type {kind!r:.60} cannot be imported, only {', '.join(FAMILIES)}; "
            "name a GGUF repository of this model"
        )
    try:
        return FAMILIES[kind].model_validate(fields)
    except ValidationError as error:
        raise UserError(f"config.json is not supported: {describe_faults(error)}; name a GGUF repository") from error


def import_checkpoint(folder: Path, output: Path, name: str, kind: Quant, progress: Progress = no_progress) -> None:
    config = read_config(folder)
    writer = gguf.GGUFWriter(output, config.architecture)
    writer.add_name(name)
    writer.add_file_type(gguf.LlamaFileType["ALL_F32" if kind == Quant.F32 else f"MOSTLY_{kind.name}"])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    config.write_shape(writer)
    write_tokenizer(writer, folder, config.vocab_size)
    for stored_name, stored in _tensors(folder, progress):
        for gguf_name, values in config.to_gguf(stored_name, stored):
            fits = values.shape[-1] % gguf.GGML_QUANT_SIZES[kind][0] == 0
            chosen = Quant.F32 if values.ndim == 1 else kind if fits else Quant.F16
            writer.add_tensor(gguf_name, gguf.quantize(values, chosen), raw_dtype=chosen)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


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
