"""Writes a projector with the shapes of Qwen3.5-2B's, and random weights."""

import argparse
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Quant

from benchmarks.random_model.blueprint import Blueprint
from benchmarks.random_model.weights import write_tensors

TYPES = ("F16", "BF16", "Q8_0")
PATCH, TABLE_SIDE = 16, 48


def qwen35(
    kind: Quant, layers: int = 24, width: int = 1024, feed_forward: int = 4096, heads: int = 16, output: int = 2048
) -> Blueprint:
    sizes = {
        **{"block_count": layers, "embedding_length": width, "feed_forward_length": feed_forward},
        **{"attention.head_count": heads, "attention.layer_norm_epsilon": 1e-6, "projection_dim": output},
        **{"image_size": PATCH * TABLE_SIDE, "patch_size": PATCH, "spatial_merge_size": 2},
        **{"image_mean": [0.5] * 3, "image_std": [0.5] * 3, "is_deepstack_layers": [False] * layers},
    }
    keys = {"has_vision_encoder": True, "projector_type": "qwen3vl_merger", "use_gelu": True}
    model = Blueprint("clip", keys | {f"vision.{key}": value for key, value in sizes.items()})
    rng = np.random.default_rng(0)

    def linear(name: str, rows: int, columns: int) -> None:
        model.matrix(name, rows, columns, kind=Quant.F16 if columns % gguf.GGML_QUANT_SIZES[kind][0] else kind)
        model.vector(f"{name}.bias", rng.normal(0, 0.1, rows))

    def norm(name: str) -> None:
        model.vector(f"{name}.weight", np.ones(width))
        model.vector(f"{name}.bias", np.zeros(width))

    for name in ("v.patch_embd.weight", "v.patch_embd.weight.1"):
        model.vector(name, rng.normal(0, 0.03, (width, 3, PATCH, PATCH)))
    model.vector("v.patch_embd.bias", np.zeros(width))
    model.vector("v.position_embd.weight", rng.normal(0, 0.3, (TABLE_SIDE**2, width)))
    for block in (f"v.blk.{index}." for index in range(layers)):
        norm(block + "ln1")
        norm(block + "ln2")
        linear(block + "attn_qkv", 3 * width, width)
        linear(block + "attn_out", width, width)
        linear(block + "ffn_up", feed_forward, width)
        linear(block + "ffn_down", width, feed_forward)
    norm("v.post_ln")
    linear("mm.0", 4 * width, 4 * width)
    linear("mm.2", output, 4 * width)
    return model


def write_projector(blueprint: Blueprint, output: Path) -> Path:
    writer = gguf.GGUFWriter(output, blueprint.architecture)
    for key, value in blueprint.keys.items():
        kind = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
        writer.add_key_value(f"clip.{key}", value, kind)
    write_tensors(writer, blueprint, "Q8_0")
    writer.close()
    return output


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.random_model.projector", description=__doc__)
    parser.add_argument("type", choices=TYPES)
    parser.add_argument("output", type=Path)
    options = parser.parse_args()
    write_projector(qwen35(Quant[options.type]), options.output)


if __name__ == "__main__":
    main()
