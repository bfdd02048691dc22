"""Seeded weights for a case's checkpoint. It needs only NumPy, so both environments make the same ones."""

import json
import re
import zlib
from pathlib import Path

import numpy as np
import safetensors.numpy

RECORDS = Path(__file__).with_name("records")
# Logits are random projections of the last hidden state, so a few show an error at any position.
RECORDED_LOGITS = 16
POSITION_TABLE = re.compile("pos(ition)?_embed")


def layout_in(folder):
    """transformers' `config`, and the shape and initial mean of each of its `tensors`."""
    tensors = safetensors.numpy.load_file(folder / "model.safetensors")
    means = {name: round(float(array.mean().clip(-2, 2))) for name, array in tensors.items()}  # a clamp is infinite
    return {
        "config": json.loads((folder / "config.json").read_text()),
        "tensors": {name: (array.shape, means[name]) for name, array in tensors.items()},
    }


def write_checkpoint(folder, layout):
    """If the layout gives a number of `loud_tokens`, no later token is ever the likeliest."""
    folder.mkdir(parents=True, exist_ok=True)
    model_type = layout["config"]["model_type"]
    tensors = {name: _weights(model_type, name, *form) for name, form in layout["tensors"].items()}
    if loud := layout.get("loud_tokens"):
        next(values for name, values in tensors.items() if "lm_head" in name)[loud:] = 0
    safetensors.numpy.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(json.dumps(layout["config"]))
    vocabulary = {f"<0x{byte:02X}>": byte for byte in range(256)}
    tokenizer = {"model": {"vocab": vocabulary, "merges": [], "byte_fallback": True}}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))


def _weights(model_type, name, shape, mean):
    """As initialised, a model hardly depends on its context, and its gains are all alike."""
    rng = np.random.RandomState(zlib.crc32(name.encode()))  # unlike a Generator's, its numbers never change
    if POSITION_TABLE.search(name):
        values = rng.normal(0, 0.5, shape)
    elif len(shape) > 3:  # a patch's kernel
        values = rng.normal(0, np.prod(shape[1:]) ** -0.5, shape)
    elif len(shape) > 1:
        values = rng.normal(0, shape[-1] ** -0.5 * (3 if "lm_head" in name else 1), shape)
    elif name.endswith("A_log"):
        values = rng.uniform(-5, 0, shape)
    else:
        values = rng.normal(mean, 0.2, shape)
    if model_type.startswith("gemma4") and name.endswith("q_norm.weight"):
        values *= 0.25  # its scores are not scaled
    return values.astype(np.float16).astype(np.float32)  # so that a target with fp16 weights loses nothing
