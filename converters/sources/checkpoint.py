"""Imports a safetensors checkpoint to GGUF, without torch."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import safetensors
from gguf import GGMLQuantizationType as Quant
from numpy.typing import NDArray
from pydantic import ValidationError

from common.errors import UserError
from common.validation import describe_faults
from converters.parallel import in_parallel
from converters.progress import Progress, no_progress
from converters.sources.checkpoint_families import FAMILIES, LlamaConfig
from converters.sources.checkpoint_tokenizer import TOKENIZER_FILES, read_json, write_tokenizer
from converters.sources.checkpoint_vision import PROCESSOR_FILE, SmolVlmProjectorConfig
from converters.sources.file_names import usual_spelling
from converters.sources.quantising import quantise
from npu.arrays import Bytes, Floats

WEIGHT_FILES = re.compile(r"model(\.safetensors)?(-\d+-of-\d+)?\.safetensors")
SAMPLING_KEYS = {"temperature": "temp", "top_p": "top_p", "min_p": "min_p", "repetition_penalty": "penalty_repeat"}
SIDE_FILES = ("config.json", *TOKENIZER_FILES)
TENSOR_TYPES = {kind.name: kind for kind in (Quant.Q8_0, Quant.Q4_0, Quant.Q5_0, Quant.F16, Quant.BF16, Quant.F32)}
BFLOAT = np.dtype("V2")  # NumPy has no such type, and refuses any arithmetic on this one
STORED_TYPES: dict[str, np.dtype[Any]] = {"F32": np.dtype("<f4"), "F16": np.dtype("<f2"), "BF16": BFLOAT}
BATCH_WEIGHTS = 1 << 18
EXACT_TENSORS = re.compile(r".*(conv[^.]*|patch_embd|position_embd)\.\w+")

Config = LlamaConfig | SmolVlmProjectorConfig


def tensor_type(quant: str | None) -> Quant:
    name = usual_spelling(quant or "Q8_0")
    if name not in TENSOR_TYPES:
        raise UserError(
            f"safetensors cannot be imported as {quant}; use {', '.join(TENSOR_TYPES)} or a GGUF repository"
        )
    return TENSOR_TYPES[name]


def projector_type(quant: str | None, is_exact: bool = False) -> Quant:
    """An encoder bears no fewer than 8 bits."""
    kind = tensor_type(quant)
    return kind if kind.name in STORED_TYPES else Quant.F16 if is_exact else Quant.Q8_0


def read_projector_config(folder: Path) -> SmolVlmProjectorConfig:
    fields = read_json(folder / "config.json") | {"processor": read_json(folder / PROCESSOR_FILE)}
    try:
        return SmolVlmProjectorConfig.model_validate(fields)
    except ValidationError as error:
        raise UserError(f"its vision tower is not supported: {describe_faults(error)}") from error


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
    _write_tensors(writer, config, folder, kind, progress)


def import_projector(folder: Path, output: Path, name: str, kind: Quant, progress: Progress = no_progress) -> None:
    config = read_projector_config(folder)
    _write_tensors(_start(config, output, name, kind), config, folder, kind, progress)


def _write_tensors(writer: gguf.GGUFWriter, config: Config, folder: Path, kind: Quant, progress: Progress) -> None:
    tensors = dict(
        each for path in sorted(folder.iterdir()) if WEIGHT_FILES.fullmatch(path.name) for each in _mapped(path)
    )
    _write_header(writer, config, {stored_name: values.shape for stored_name, values in tensors.items()}, kind)
    for made in [each.tensor for each in writer.tensors[0].values() if each.tensor is not None]:  # by the config
        writer.write_tensor_data(made)
    advance = progress("Importing", sum(values.size for values in tensors.values()))
    # A matrix is only rearranged, so it can stay in its own type until a batch of it is quantised.
    stored = (
        (stored_name, values if values.ndim == 2 else _widened(values)) for stored_name, values in tensors.items()
    )
    for _, values, chosen in _converted(config, stored, kind):
        rows = values.reshape(-1, values.shape[-1])
        batches = np.array_split(rows, min(len(rows), -(-rows.size // BATCH_WEIGHTS)))
        writer.write_tensor_data(np.concatenate(list(in_parallel(partial(_quantised, chosen), batches))))
        advance(values.size)
    writer.close()


def import_header(config: Config, shapes: Mapping[str, Sequence[int]], output: Path, name: str, kind: Quant) -> None:
    """Writes the header that `import_checkpoint` would, less the tokenizer, from the tensors' shapes."""
    writer = _start(config, output, name, kind)
    _write_header(writer, config, shapes, kind)
    writer.close()


def _write_header(writer: gguf.GGUFWriter, config: Config, shapes: Mapping[str, Sequence[int]], kind: Quant) -> None:
    blanks = ((stored_name, np.broadcast_to(np.float32(0), shape)) for stored_name, shape in shapes.items())
    for gguf_name, values, chosen in _converted(config, blanks, kind):
        size = int(np.prod(gguf.quant_shape_to_byte_shape(values.shape, chosen)))
        writer.add_tensor_info(gguf_name, values.shape, values.dtype, size, chosen)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()


def _start(config: Config, output: Path, name: str, kind: Quant) -> gguf.GGUFWriter:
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
    config: Config, tensors: Iterable[tuple[str, Floats]], kind: Quant
) -> Iterator[tuple[str, Floats, Quant]]:
    """Each GGUF tensor's name, values and type."""
    for stored_name, stored in tensors:
        if stored_name.endswith("rotary_emb.inv_freq"):
            continue
        try:
            for name, values in config.to_gguf(stored_name, stored):
                fits = values.shape[-1] % gguf.GGML_QUANT_SIZES[kind][0] == 0
                is_exact = values.ndim == 1 or EXACT_TENSORS.fullmatch(name)
                yield name, values, Quant.F32 if is_exact else kind if fits else Quant.F16
        except ValueError as error:
            raise UserError(f"the shape of {stored_name} does not fit config.json; get a sound copy") from error


def _mapped(shard: Path) -> list[tuple[str, NDArray[Any]]]:
    """Its tensors, by name. The library checks that they lie end to end, but cannot hand out BF16 to NumPy."""
    try:
        with safetensors.safe_open(shard, "numpy") as file:
            slices = {name: file.get_slice(name) for name in file.offset_keys()}
            entries = {name: (each.get_dtype(), each.get_shape()) for name, each in slices.items()}
    except safetensors.SafetensorError as error:
        raise UserError(f"{shard} is damaged ({error}); delete it and try again") from error
    data, tensors = np.asarray(np.memmap(shard, mode="r")), {}
    at = 8 + int.from_bytes(data[:8].tobytes(), "little")
    for name, (kind, shape) in entries.items():
        if kind not in STORED_TYPES:
            raise UserError(f"the checkpoint's tensor {name} is {kind}; name an unquantised repository")
        size = math.prod(shape) * STORED_TYPES[kind].itemsize
        tensors[name] = data[at : at + size].view(STORED_TYPES[kind]).reshape(shape)
        at += size
    return [(name, tensors[name]) for name in sorted(tensors)]


def _widened(values: NDArray[Any]) -> Floats:
    if values.dtype != BFLOAT:
        return values.astype(np.float32, order="C")
    bits = values.view(np.uint16).astype(np.uint32, order="C")
    bits <<= 16
    return bits.view(np.float32)


def _quantised(kind: Quant, rows: NDArray[Any]) -> Bytes:
    return quantise(_widened(rows), kind)
