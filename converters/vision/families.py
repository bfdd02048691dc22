"""The supported projectors, by their GGUF names: each is a short function from metadata to an `EncoderSpec`."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from common.errors import UserError
from converters.reading.metadata import Metadata
from converters.reading.model_file import ModelFile
from npu.vision.spec import Clamp, EncoderSpec, Layers

POSITION_TABLE = "v.position_embd.weight"
CLAMPED = ("attn_q", "attn_k", "attn_v", "attn_out", "ffn_gate", "ffn_up", "ffn_down")
USUAL_LONG_SIDE = 4  # tiles, for an idefics3 file that is older than the key
LARGEST = float(np.finfo(np.float32).max)


def idefics3(file: ModelFile, keys: Metadata) -> EncoderSpec:
    tile = keys.count("image_size")
    return _spec(
        keys,
        family="idefics3",
        merge=keys.count("projector.scale_factor"),
        positions="grid",
        position_count=tile // keys.count("patch_size"),
        layers=_layers(file, keys, "plain"),
        projector="linear",
        tile_size=tile,
        long_side=keys.count("preproc_image_size", USUAL_LONG_SIDE * tile),
    )


def qwen3vl_merger(file: ModelFile, keys: Metadata) -> EncoderSpec:
    if any(keys.array("is_deepstack_layers", bool, [])):
        raise UserError(f"{file.paths[0]} has deepstack layers, as Qwen3-VL does; use Qwen3.5 and its own projector")
    return _spec(
        keys,
        family="qwen35",
        merge=keys.count("spatial_merge_size", 2),
        positions="grid",
        position_count=math.isqrt(shape_of(file, POSITION_TABLE)[0]),
        layers=_layers(file, keys, "plain", rope_base=10_000),
        projector="mlp",
    )


def gemma4v(file: ModelFile, keys: Metadata) -> EncoderSpec:
    """It embeds 2 * pixel - 1, which its keys omit."""
    mean, deviation = (np.array(keys.array(key, float)) for key in ("image_mean", "image_std"))
    names = (f"v.blk.{index}.{name}" for index in range(_layer_count(keys)) for name in CLAMPED)
    clamps = {name: clamp for name in names if (clamp := _clamp(file, name))}
    return _spec(
        keys,
        family="gemma4",
        merge=keys.count("projector.scale_factor", 3),
        mean=tuple(mean + deviation / 2) if len(mean) == len(deviation) else (),
        deviation=tuple(deviation / 2),
        positions="axes",
        position_count=shape_of(file, POSITION_TABLE)[-2],
        layers=_layers(file, keys, "gemma", rope_base=100, clamps=clamps),
        projector="pooled",
        is_standardised="v.std_bias" in file.tensors,
    )


def gemma4uv(file: ModelFile, keys: Metadata) -> EncoderSpec:
    """Gemma 4 12B's has no layers. Its patch is a whole token, whatever `patch_size` says."""
    return _spec(
        keys,
        family="gemma4",
        patch_size=math.isqrt(shape_of(file, "v.patch_embd.weight")[-1] // 3),
        merge=1,
        positions="axes",
        position_count=shape_of(file, POSITION_TABLE)[-2],
        normalises_patches=True,
        layers=None,
        projector="pooled",
    )


PROJECTORS: dict[str, Callable[[ModelFile, Metadata], EncoderSpec]] = {
    each.__name__: each for each in (idefics3, qwen3vl_merger, gemma4v, gemma4uv)
}


def shape_of(file: ModelFile, name: str) -> tuple[int, ...]:
    if name not in file.tensors or len(file.tensors[name].shape) < 2:
        raise UserError(f"{file.paths[0]} lacks the matrix {name}; get a complete copy of the projector")
    return file.tensors[name].shape


def has_swapped_names(file: ModelFile, width: int) -> bool:
    """Older files call `ffn_up` `ffn_down`, and the other way about."""
    return shape_of(file, "v.blk.0.ffn_up.weight")[1] != width


def _spec(keys: Metadata, **details: Any) -> EncoderSpec:
    usual = {
        "patch_size": keys.count("patch_size"),
        "mean": tuple(keys.array("image_mean", float)),
        "deviation": tuple(keys.array("image_std", float)),
        "width": keys.count("embedding_length"),
        "output_width": keys.count("projection_dim"),
        "norm_epsilon": keys.positive("attention.layer_norm_epsilon"),
    }
    return EncoderSpec(**usual | details)


def _layer_count(keys: Metadata) -> int:
    return keys.count("block_count", most=1024)


def _layers(file: ModelFile, keys: Metadata, kind: str, **details: Any) -> Layers:
    """The sizes are the tensors', since older files state the wrong feed-forward length."""
    width, heads = keys.count("embedding_length"), keys.count("attention.head_count")
    sizes = {
        "head_size": shape_of(file, "v.blk.0.attn_out.weight")[1] // heads,
        "feed_forward": shape_of(file, "v.blk.0.ffn_up.weight")[has_swapped_names(file, width)],
    }
    return Layers.model_validate({"kind": kind, "count": _layer_count(keys), "heads": heads} | sizes | details)


def _clamp(file: ModelFile, matrix: str) -> Clamp | None:
    """A bound that is missing or infinite is none."""

    def bound(name: str, sign: int) -> float:
        tensor = file.tensors.get(f"{matrix}.{name}")
        if tensor is None:
            return sign * LARGEST
        if tensor.type.name == "F32" and np.isinf(tensor.data.copy().view(np.float32)).all():
            return sign * LARGEST
        return float(file.vector(tensor.name, 1)[0])

    bounds = {side: (bound(f"{side}_min", -1), bound(f"{side}_max", 1)) for side in ("input", "output")}
    return None if set(bounds.values()) == {(-LARGEST, LARGEST)} else Clamp(**bounds)
