"""Imports a safetensors checkpoint to GGUF, without torch."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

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
from converters.sources.file_names import usual_spelling
from npu.arrays import Floats

WEIGHT_FILES = re.compile(r"model(\.safetensors)?(-\d+-of-\d+)?\.safetensors")
SAMPLING_KEYS = {"temperature": "temp", "top_p": "top_p", "min_p": "min_p", "repetition_penalty": "penalty_repeat"}
SIDE_FILES = ("config.json", *TOKENIZER_FILES)
TENSOR_TYPES = {kind.name: kind for kind in (Quant.Q8_0, Quant.Q4_0, Quant.Q5_0, Quant.F16, Quant.BF16, Quant.F32)}
STORED_TYPES = {"F32": Quant.F32, "F16": Quant.F16, "BF16": Quant.BF16}


def tensor_type(quant: str | None) -> Quant:
    name = usual_spelling(quant or "Q8_0")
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
    writer = _start(config, output, name, kind)
    write_tokenizer(writer, folder, config.vocab_size)
    _write_sampling(writer, read_json(folder / "generation_config.json", required=False))
    for gguf_name, values, chosen in _converted(config, _tensors(folder, progress), kind):
        writer.add_tensor(gguf_name, gguf.quantize(values, chosen), raw_dtype=chosen)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def import_header(
    config: LlamaConfig, shapes: Mapping[str, Sequence[int]], output: Path, name: str, kind: Quant
) -> None:
    """Writes the header that `import_checkpoint` would, less the tokenizer, from the tensors' shapes."""
    writer = _start(config, output, name, kind)
    blanks = ((stored_name, np.broadcast_to(np.float32(0), shape)) for stored_name, shape in shapes.items())
    for gguf_name, values, chosen in _converted(config, blanks, kind):
        size = int(np.prod(gguf.quant_shape_to_byte_shape(values.shape, chosen)))
        writer.add_tensor_info(gguf_name, values.shape, values.dtype, size, chosen)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()


def _start(config: LlamaConfig, output: Path, name: str, kind: Quant) -> gguf.GGUFWriter:
    writer = gguf.GGUFWriter(output, config.architecture)
    writer.add_name(name)
    writer.add_file_type(gguf.LlamaFileType["ALL_F32" if kind == Quant.F32 else f"MOSTLY_{kind.name}"])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    config.write_shape(writer)
    return writer


def _write_sampling(writer: gguf.GGUFWriter, generation: dict[str, Any]) -> None:
    if generation.get("do_sample") is False:
        return
    for field, key in SAMPLING_KEYS.items():
        if isinstance(generation.get(field), int | float):
            writer.add_float32(f"general.sampling.{key}", generation[field])
    if isinstance(generation.get("top_k"), int):
        writer.add_sampling_top_k(generation["top_k"])


def _converted(
    config: LlamaConfig, tensors: Iterable[tuple[str, Floats]], kind: Quant
) -> Iterator[tuple[str, Floats, Quant]]:
    """Each GGUF tensor's name, values and type."""
    for stored_name, stored in tensors:
        if stored_name.endswith("rotary_emb.inv_freq"):
            continue
        try:
            for name, values in config.to_gguf(stored_name, stored):
                fits = values.shape[-1] % gguf.GGML_QUANT_SIZES[kind][0] == 0
                is_exact = values.ndim == 1 or "conv" in name.split(".")[-2]
                yield name, values, Quant.F32 if is_exact else kind if fits else Quant.F16
        except ValueError as error:
            raise UserError(f"the shape of {stored_name} does not fit config.json; get a sound copy") from error


def _tensors(folder: Path, progress: Progress) -> Iterator[tuple[str, Floats]]:
    shards = sorted(path for path in folder.iterdir() if WEIGHT_FILES.fullmatch(path.name))
    advance = progress("Importing", sum(shard.stat().st_size for shard in shards))
    for shard in shards:
        try:
            # NumPy has no bfloat16, so the library's typed readers cannot be used.
            entries = safetensors.deserialize(shard.read_bytes())  # type: ignore[no-untyped-call]
        except safetensors.SafetensorError as error:
            raise UserError(f"{shard} is damaged ({error}); delete it and try again") from error
        for name, entry in sorted(entries, key=lambda item: item[0]):
            advance(len(entry["data"]))
            if entry["dtype"] not in STORED_TYPES:
                raise UserError(f"the checkpoint's tensor {name} is {entry['dtype']}; name an unquantised repository")
            values = gguf.dequantize(np.frombuffer(entry["data"], np.uint8), STORED_TYPES[entry["dtype"]])
            yield name, values.reshape(entry["shape"])
