"""Chooses each matrix's type, and draws its weights already quantised."""

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Quant

from benchmarks.random_model.blueprint import Blueprint, RandomMatrix
from npu.arrays import Bytes

RECIPES = ("Q4_K_M", "Q4_0", "Q8_0", "IQ4_NL", "IQ4_XS")
POOL_BLOCKS = 1 << 14
# The byte offset of each f16 scale in a block, and its share. A second one centres the codes.
SCALE_FIELDS = {Quant.Q4_K: {0: 1.0, 2: 7.5}, Quant.Q5_K: {0: 1.0, 2: 15.5}, Quant.Q6_K: {208: 1.0}}
WITHOUT_K_BLOCKS = {Quant.Q4_K: Quant.Q5_0, Quant.Q6_K: Quant.Q8_0, Quant.IQ4_XS: Quant.IQ4_NL}


def write_tensors(writer: gguf.GGUFWriter, blueprint: Blueprint, recipe: str) -> None:
    """Writes the header too. One tensor is in memory at a time."""
    layers = sum(name.endswith(".attn_norm.weight") for name in blueprint.tensors)
    layers -= sum(name.endswith(".eh_proj.weight") for name in blueprint.tensors)  # a prediction block changes no type
    types = {
        name: recipe_type(recipe, name, tensor, layers) if isinstance(tensor, RandomMatrix) else Quant.F32
        for name, tensor in blueprint.tensors.items()
    }
    for name, tensor in blueprint.tensors.items():
        size = int(np.prod(gguf.quant_shape_to_byte_shape(tensor.shape, types[name])))
        writer.add_tensor_info(name, tensor.shape, np.dtype(np.float32), size, types[name])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    rng = np.random.default_rng(0)
    for name, tensor in blueprint.tensors.items():
        writer.write_tensor_data(draw(rng, tensor.shape, types[name]) if isinstance(tensor, RandomMatrix) else tensor)


def recipe_type(recipe: str, name: str, matrix: RandomMatrix, layers: int) -> Quant:
    """As llama-quantize chooses. Q4_K_M has more bits in the outer eighths of the layers, and each third between."""
    if recipe == "Q8_0" and matrix.type == Quant.Q6_K:
        return Quant.Q8_0
    if recipe == "Q4_K_M" and matrix.published is not None:
        return matrix.published
    if matrix.type is not None or recipe != "Q4_K_M":
        return _fitting(Quant[recipe], matrix) if matrix.type is None else matrix.type
    has_more_bits = True
    if name.startswith("blk."):
        _, number, role, *_ = name.split(".")
        layer, first, last = int(number), layers // 8, 7 * layers // 8
        is_chosen = layer not in range(first, last) or layer in range(first + 2, last, 3)
        has_more_bits = is_chosen and role in ("attn_v", "attn_qkv", "ffn_down", "ffn_down_exps")
    return _fitting(Quant.Q6_K if has_more_bits else Quant.Q4_K, matrix)


def _fitting(kind: Quant, matrix: RandomMatrix) -> Quant:
    return WITHOUT_K_BLOCKS.get(kind, kind) if matrix.shape[-1] % gguf.QK_K else kind


def draw(rng: np.random.Generator, shape: tuple[int, ...], kind: Quant) -> Bytes:
    """Weights of mean 0 and deviation 1/sqrt(row length), which keep the activations' size from layer to layer."""
    deviation, (block_size, block_bytes) = shape[-1] ** -0.5, gguf.GGML_QUANT_SIZES[kind]
    if block_size == 1:
        # Published checkpoints are in BF16, so the F32 matrices made from them have no more bits than that.
        trained = gguf.quantize(rng.standard_normal(shape, np.float32) * np.float32(deviation), Quant.BF16)
        return gguf.quantize(gguf.dequantize(trained, Quant.BF16), kind).view(np.uint8)
    pool = rng.integers(0, 256, (POOL_BLOCKS // 2, block_bytes), np.uint8)
    measured = np.sqrt(np.mean(gguf.dequantize(_with_scale(pool, kind, 1.0), kind) ** 2))
    # Each block comes with its negative. With any bias a model repeats one token, which flatters speculative decoding.
    pool = np.concatenate([_with_scale(pool, kind, sign * deviation / measured) for sign in (1, -1)])
    return pool[rng.integers(0, POOL_BLOCKS, int(np.prod(shape)) // block_size)]


def _with_scale(blocks: Bytes, kind: Quant, scale: float) -> Bytes:
    scaled = blocks.copy()
    for offset, share in SCALE_FIELDS.get(kind, {0: 1.0}).items():
        scaled[:, offset : offset + 2] = np.array([scale * share], np.float16).view(np.uint8)
    return scaled
